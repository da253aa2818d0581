"""Every reachable photo is found once, and the rest is reported, under any faults."""

import os
from collections import Counter

import numpy as np
import pytest

import candidate_data as api
from candidate_data.fake_flickr import Faults
from tests.commands.crawl.crawls import DAY, START, get_photo_indices, run_crawl, start_sandbox

pytestmark = pytest.mark.usefixtures("short_backoffs")
SMALL_LIMITS = {"cap": 40, "page_size": 10}


@pytest.mark.parametrize("past_cap", ["first", "last", "empty"])
@pytest.mark.parametrize("past_end", ["first", "empty"])
def test_pages_past_the_cap_lose_no_photo(past_cap, past_end):
    with start_sandbox(100, past_cap=past_cap, past_end=past_end, **SMALL_LIMITS) as sandbox:
        result = run_crawl(sandbox)
    assert get_photo_indices() == list(range(100))
    assert (result.unreachable, result.incomplete) == (0, None)


@pytest.mark.parametrize("widen_s", [0, 300])
def test_one_second_over_the_cap_is_read_in_both_orders(widen_s):
    upload_times = [START + 50 * DAY] * 50 + [START + DAY * day for day in range(0, 100, 3)]
    with start_sandbox(upload_times, widen_s=widen_s, **SMALL_LIMITS) as sandbox:
        result = run_crawl(sandbox)
    assert get_photo_indices() == list(range(len(upload_times)))
    assert result.unreachable == 0
    assert result.calls < 150


@pytest.mark.parametrize("widen_s", [0, 300])
def test_one_second_over_the_cap_of_every_query_is_reported(widen_s):
    with start_sandbox([START] * 600, widen_s=widen_s, cap=10, page_size=5) as sandbox:
        result = run_crawl(sandbox)
    kept_photos = get_photo_indices()
    assert 300 < len(kept_photos) == len(set(kept_photos)) < 600
    assert result.unreachable == result.keywords[0].unreachable == 600 - len(kept_photos)


def test_a_short_page_is_not_the_end():
    with start_sandbox(30, page_size=10, hidden=0.1) as sandbox:
        result = run_crawl(sandbox)
    listed = [
        photo for photo in range(30) if not sandbox.state.faults.affects_photo("hidden", photo)
    ]
    assert get_photo_indices() == listed
    assert result.unreachable == 30 - len(listed) > 0


def test_every_encoding_of_zero_is_an_empty_result():
    with start_sandbox(5, odd_types=True) as sandbox:
        result = run_crawl(sandbox, classes={"none": [f"absent{n}" for n in range(20)]})
    assert {(count.reported, count.found) for count in result.keywords} == {(0, 0)}
    assert result.incomplete is None


@pytest.mark.parametrize(
    "fault",
    [
        {"empty_results": 1},
        {"empty_pages": 0.3},
        {"wide_omits": 0.1},
        {"unstable": 0.3},
        {"total_factor": 0.5},
        {"total_factor": 0},
        {"total_factor": 2},
        {"api_errors": 0.3},
    ],
    ids=str,
)
def test_one_severe_fault_loses_nothing(fault):
    with start_sandbox(200, **SMALL_LIMITS, **fault) as sandbox:
        run_crawl(sandbox)
    assert get_photo_indices() == list(range(200))


def test_tags_and_dates_are_validated():
    with start_sandbox(60, autotags=0.2, widen_s=5 * DAY, late_rows=True) as sandbox:
        result = run_crawl(sandbox, since="2015-01-11", until="2015-02-09")
    untagged = [p for p in range(10, 40) if sandbox.state.faults.affects_photo("autotags", p)]
    assert get_photo_indices() == [photo for photo in range(10, 40) if photo not in untagged]
    assert get_photo_indices(reason="wrong_tag") == untagged
    assert result.rejected == result.keywords[0].rejected == {"wrong_tag": len(untagged)}
    assert set(sandbox.state.downloads) == set(get_photo_indices())


def generate_upload_times(random, count):
    pattern = random.choice(["even", "growing", "bursts", "batches"])
    if pattern == "even":
        offsets = random.uniform(0, 1000 * DAY, count)
    elif pattern == "growing":
        offsets = random.exponential(20 * DAY, count)
    else:
        centres = random.uniform(0, 1000 * DAY, random.integers(1, 12))
        offsets = random.choice(centres, count)
        if pattern == "bursts":
            offsets += random.exponential(random.choice([30, 3000, 100_000]), count)
    return START + offsets.astype(np.int64)


@pytest.mark.parametrize("seed", range(int(os.environ.get("CRAWL_SEEDS", 24))))
def test_random_upload_times_caps_and_faults(seed):
    random = np.random.default_rng(seed)
    upload_times = generate_upload_times(random, random.integers(1, 300))
    page_size = int(random.choice([10, 25, 50]))
    cap = page_size * int(random.integers(2, 9))
    typical = Faults.from_switches(["all"]).model_dump(exclude_defaults=True)
    typical |= {"reset": 0.01, "drip": 0, "throttle_after": 100, "throttle_s": 0.02}
    enabled_faults = {k: v for k, v in typical.items() if seed % 4 == 0 or random.random() < 0.4}
    if "total_factor" in enabled_faults:
        enabled_faults["total_factor"] = random.choice([0.9, 1.1])
    with start_sandbox(
        upload_times, seed=seed, cap=cap, page_size=page_size, **enabled_faults
    ) as sandbox:
        result = run_crawl(sandbox)
    faults, rows = sandbox.state.faults, api.Dataset("data").to_pandas()

    reason_by_fault = {"html": "unreadable", "opt_out": "opted_out", "reset": "connection"}
    expected = {
        photo: "wrong_tag"
        if faults.affects_photo("autotags", photo)
        else reason_by_fault.get(fault, fault)
        for photo, fault in enumerate(map(faults.get_download_fault, range(len(upload_times))))
    }
    reasons = rows["reason"].astype(object).where(rows["reason"].notna(), None)
    actual = dict(zip(rows["source_id"].astype(int) - 40_000_000_000, reasons, strict=True))
    assert len(actual) == len(rows) == result.found
    assert all(expected[p] == reason or expected[p] == "connection" for p, reason in actual.items())
    assert Counter(rows["state"]) == +Counter(
        kept=result.kept, pending=result.pending, rejected=sum(result.rejected.values())
    )

    # A photo is reachable if some query that lists it fits under the cap.
    neighbor_counts = (abs(upload_times[:, None] - upload_times) <= 2 * faults.widen_s).sum(axis=1)
    reachable = {
        p for p in expected if neighbor_counts[p] <= cap and not faults.affects_photo("hidden", p)
    }
    assert reachable <= set(actual)
    missing_count = len(upload_times) - len(actual)
    if faults.total_factor == 1 and not faults.wide_omits:
        assert result.unreachable == missing_count
    else:  # The estimate uses totals that are themselves wrong by up to 15%.
        assert abs(result.unreachable - missing_count) <= 0.15 * len(upload_times) + 1
