import asyncio
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import candidate_data as api
from candidate_data.fake_flickr import Catalogue, Faults, Sandbox
from candidate_data.fake_flickr.catalogue import FIRST_ID, encode_jpeg
from candidate_data.services.licenses import FLICKR_LICENSES
from tests.commands.crawl.crawls import (
    DAY,
    START,
    get_crawl_flags,
    get_photo_indices,
    get_search_queries,
    make_crawl_command,
    run_crawl,
    start_sandbox,
)

pytestmark = pytest.mark.usefixtures("short_backoffs")


def test_bare_crawl_follows_the_settings_file(cli):
    with api.sandbox(photos=200) as sandbox:
        settings = f'[crawl]\nendpoint = "{sandbox.endpoint}"\ncalls_per_hour = 1e9'
        Path("candidate-data.toml").write_text(settings)
        assert "200 rows: 200 kept" in cli("crawl").stdout
        rerun = cli("crawl", "--json").json
    assert (rerun["kept"], rerun["calls"], rerun["up_to_date"]) == (200, 0, True)
    rows = api.Dataset().to_pandas()
    assert set(rows["width"]) == set(rows["height"]) == {32}
    assert rows["label"].value_counts().tolist() == [20] * 10
    query = get_search_queries(sandbox.server)[0]
    assert (query["min_upload_date"], query["max_upload_date"]) == ("1405123200", "1562975999")


def test_keywords_are_sent_as_tags_and_merged_in_one_row():
    tags = [("German Shepherd",), ("alsatian",), ("German Shepherd", "alsatian")]
    with start_sandbox(3, tags) as sandbox:
        run_crawl(sandbox, classes={"dog": ["German shepherd", "alsatian"]})
    assert {query["tags"] for query in get_search_queries(sandbox)} == {
        "germanshepherd",
        "alsatian",
    }
    rows = api.Dataset("data").to_pandas()
    assert [len(keywords) for keywords in rows["keywords"]] == [1, 1, 2]
    assert set(sandbox.state.downloads.values()) == {1}
    last = rows.iloc[2]
    assert last["license"] == FLICKR_LICENSES[sandbox.state.catalogue.licenses[2]]
    assert last["page_url"] == f"https://www.flickr.com/photos/{last['owner']}/{FIRST_ID + 2}"
    assert last["uploaded_at"].timestamp() == START + 2 * DAY
    assert all(agent.startswith("candidate-data/") for agent in sandbox.state.user_agents)


def test_a_shared_keyword_is_logged_and_its_rows_conflict(caplog):
    with start_sandbox(3, [("cruiser",), ("car",), ("boat",)]) as sandbox:
        run_crawl(sandbox, classes={"car": ["car", "Cruiser"], "ship": ["boat", "cruiser"]})
    assert "'cruiser' is shared by car and ship" in caplog.text
    assert api.Dataset("data").to_pandas()["label_conflict"].tolist() == [True, True, False, False]


def test_both_days_are_included_and_a_later_run_fetches_only_what_is_new():
    upload_times = [START - 1, START, START + 2 * DAY - 1, START + 2 * DAY, START]
    with start_sandbox(upload_times, [("cat",)] * 4 + [("tabby",)]) as sandbox:
        run_crawl(sandbox, since="2015-01-01", until="2 January 2015")
        assert get_photo_indices() == [1, 2]
        sandbox.state.calls.clear()
        run_crawl(sandbox, classes={"cat": ["cat", "tabby"]}, until="2015/01/03")
    assert get_photo_indices() == [1, 2, 3, 4]
    assert set(sandbox.state.downloads.values()) == {1}
    requested = {
        (query["tags"], int(query["min_upload_date"])) for query in get_search_queries(sandbox)
    }
    assert requested == {("cat", START + 2 * DAY), ("tabby", START)}


@pytest.mark.parametrize(
    ("size", "suffix", "stored"),
    [
        (32, "_t", (32, 32)),
        (128, "_m", (171, 128)),
        (256, "", (341, 256)),
        (900, "_b", (1024, 768)),
    ],
)
def test_the_smallest_sufficient_rendition_is_selected(size, suffix, stored):
    photo = encode_jpeg(Image.linear_gradient("L").resize((1024, 768)))
    with Sandbox(Catalogue([("cat",)], lambda _: photo)) as sandbox:
        run_crawl(sandbox, size=size)
        with pytest.raises(api.InputError, match=f"crawled with --size {size}"):
            run_crawl(sandbox, size=64)
    row = api.Dataset("data").to_pandas().iloc[0]
    assert (row["url"], (row["width"], row["height"])) == (
        sandbox.state.get_image_url(0, suffix),
        stored,
    )


def test_license_filter_applies_until_it_is_reset():
    with start_sandbox(100) as sandbox:
        run_crawl(sandbox, licenses="CC-BY, cc0")
        assert (
            get_photo_indices()
            == np.flatnonzero(np.isin(sandbox.state.catalogue.licenses, [4, 9, 11])).tolist()
        )
        run_crawl(sandbox, licenses="all")
    assert get_photo_indices() == list(range(100))
    assert set(sandbox.state.downloads.values()) == {1}


def test_permanent_failures_are_not_retried_and_transient_ones_are(cli):
    with start_sandbox(60, gone=0.1, placeholder=0.1, reset=0.1) as sandbox:
        command = make_crawl_command(sandbox, "--json")
        faults_by_photo = [sandbox.state.faults.get_download_fault(photo) for photo in range(60)]
        first = cli(*command, expect=1)
        assert f"{faults_by_photo.count('reset')} connection" in first.stderr
        sandbox.state.faults = Faults()
        sandbox.state.downloads.clear()
        assert cli(*command).json["rejected"] == {
            reason: faults_by_photo.count(reason) for reason in ("gone", "placeholder")
        }
        assert sandbox.state.downloads == Counter(
            p for p in range(60) if faults_by_photo[p] == "reset"
        )
        assert cli(*command, "--retry-rejected").json["kept"] == len(get_photo_indices()) == 60


def test_a_slow_download_times_out():
    with start_sandbox(20, drip=0.1) as sandbox:
        result = run_crawl(sandbox, timeout_s=0.5)
    slow_photos = [
        photo for photo in range(20) if sandbox.state.faults.get_download_fault(photo) == "drip"
    ]
    assert (
        get_photo_indices(reason="timeout")
        == get_photo_indices(state="pending")
        == slow_photos
        != []
    )
    assert result.kept == 20 - len(slow_photos)


def test_requests_to_a_throttling_host_share_one_backoff():
    with start_sandbox(200, throttle_after=120, throttle_s=0.3) as sandbox:
        assert run_crawl(sandbox).kept == 200
    assert 0 < sandbox.state.throttled_count <= 16 + 8  # Those in flight, then one per backoff.


def test_a_high_failure_rate_is_reported_with_its_reasons(cli):
    with start_sandbox(900, gone=1) as sandbox:
        failed = cli(*make_crawl_command(sandbox), expect=1)
    assert "Nearly everything failed: 0 kept, 5" in failed.stderr
    assert (
        250
        < len(get_photo_indices(state="pending"))
        == 900 - len(get_photo_indices(reason="gone"))
        <= 400
    )


def test_an_unreachable_service_is_an_expected_error(cli):
    with start_sandbox(1, api_errors=1) as sandbox:
        failed = cli(*make_crawl_command(sandbox), expect=1)
    assert "The search at 127.0.0.1 failed" in failed.stderr


def test_the_rate_limit_holds_across_restarts():
    with start_sandbox(1, quota=10) as sandbox:
        for path in ("first", "second", "third"):
            run_crawl(sandbox, path, calls_per_hour=3600 / 0.15)
    times = [call_time for call_time, _ in sandbox.state.calls]
    assert len(times) == 6
    assert times[-1] - times[0] > 4 * 0.15
    assert np.median([later - earlier for earlier, later in pairwise(times)]) > 0.14


def test_dry_run_estimates_and_stores_nothing(cli):
    with start_sandbox(START + np.arange(9000)) as sandbox:
        command = make_crawl_command(sandbox, "--dry-run")
        assert "About 9,000 photos, 21 API calls" in cli(*command).stdout
        assert cli(*command, "--per-class", 100, "--json").json["photos"] == 100
    assert len(sandbox.state.calls) == 2
    assert not Path("data").exists()


def test_removed_photos_are_not_collected_again():
    with start_sandbox(6, [("cat", "tabby")] * 6) as sandbox:
        run_crawl(sandbox, until="2015-01-04")
        owners = ["10000001@N00", "10000005@N00"]
        api.remove(api.Dataset("data"), owners=owners[:1])
        Path("data/crawl.sqlite").unlink()
        run_crawl(sandbox, classes={"cat": ["cat", "tabby"]})
    assert get_photo_indices() == [0, 2, 3, 4, 5]
    assert get_photo_indices(reason="removed") == [1]
    assert set(sandbox.state.downloads.values()) == {1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--since", "03/04/2015"], "YYYY-MM-DD"),
        (["--since", "2015"], "YYYY-MM-DD"),
        (["--since", "2016-01-01", "--until", "2015-01-01"], "is after until"),
        (["--since", "2020-01-01"], "is after until"),
        (["--license", "free"], "no licence 'free'"),
        (["--classes", "cifar11"], "no class list 'cifar11'"),
        (["--source", "commons"], "--contact"),
        (["--size", "0"], "size cannot be 0"),
    ],
)
def test_bad_usage_is_explained_before_anything_is_written(cli, arguments, message):
    with start_sandbox(1) as sandbox:
        assert message in cli("crawl", *get_crawl_flags(sandbox), *arguments, expect=2).stderr
    assert not sandbox.state.calls
    assert not Path("data").exists()


def test_crawl_runs_inside_a_running_event_loop():
    async def run_notebook_cell(sandbox):
        return run_crawl(sandbox)

    with start_sandbox(5) as sandbox:
        assert asyncio.run(run_notebook_cell(sandbox)).kept == 5
