import json
import os
import re
import shutil
import signal
import sqlite3
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import candidate_data as api
from candidate_data.fake_flickr import Catalogue, Faults, Sandbox
from tests.commands.crawl.crawls import (
    get_photo_indices,
    make_crawl_command,
    make_image,
    run_crawl,
    start_sandbox,
)

pytestmark = pytest.mark.usefixtures("short_backoffs")


def test_a_corrupt_database_is_named_and_can_be_deleted():
    with start_sandbox(5) as sandbox:
        run_crawl(sandbox)
        Path("data/crawl.sqlite").write_bytes(b"junk" * 1000)
        with pytest.raises(api.CandidateDataError, match=r"crawl\.sqlite .* Delete it"):
            run_crawl(sandbox)
        Path("data/crawl.sqlite").unlink()
        result = run_crawl(sandbox)
    assert (result.kept, result.downloaded) == (5, 0)


def interrupt_crawl(process, sandbox, download_count, signal_number):
    """Signal the crawl once the sandbox has served `download_count` photos."""
    while len(sandbox.state.downloads) < download_count:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)
    os.kill(process.pid, signal_number)
    _, errors = process.communicate()
    assert process.returncode != 0
    assert "Traceback" not in errors
    for path in Path("data").rglob("*.parquet"):
        pq.read_table(path)


@pytest.mark.parametrize(
    ("signal_number", "options"), [(signal.SIGINT, []), (signal.SIGKILL, ["--per-class", 900])]
)
def test_an_interrupted_crawl_ends_like_an_uninterrupted_one(cli, spawn, signal_number, options):
    tags = [("cat", "tabby")[: 1 + photo % 2] for photo in range(1200)]
    faults = {"cap": 200, "page_size": 50, "gone": 0.1}
    with start_sandbox(1200, tags, **faults, throttle_after=500, throttle_s=0.1) as sandbox:
        command = make_crawl_command(sandbox, *options, cat=["cat", "tabby"])
        command += ["--until", "2020-01-01"]
        interrupt_crawl(spawn(*command), sandbox, 700, signal_number)
        assert 0 < len(get_photo_indices()) < 900
        sandbox.state.faults = Faults(**faults)
        cli(*command)
        cli(*command, "-d", "whole")
    assert api.Dataset("data").to_pandas().equals(api.Dataset("whole").to_pandas())


def test_real_images_are_each_found_once_despite_a_kill(real_data, spawn):
    table = pq.read_table(real_data / "cifar10_train.parquet").to_pandas()
    table = table[table["class_name"].isin(["cat", "ship"])]
    images = table["image"].tolist()
    catalogue = Catalogue(
        [(name,) for name in table["class_name"]], images.__getitem__, size=(32, 32)
    )
    with Sandbox(catalogue) as sandbox:
        command = make_crawl_command(sandbox, "--size", 32, "--json", cat=["cat"], ship=["ship"])
        interrupt_crawl(spawn(*command), sandbox, 6000, signal.SIGKILL)
        kept_before_kill = get_photo_indices()
        assert kept_before_kill
        result = json.loads(spawn(*command).communicate()[0])
    assert [(count["reported"], count["kept"]) for count in result["keywords"]] == [
        (5000, 5000)
    ] * 2
    assert get_photo_indices() == list(range(10_000))
    assert {sandbox.state.downloads[photo] for photo in kept_before_kill} == {1}
    snapshot = api.Dataset("data").snapshot()
    assert list(snapshot.get_blobs(snapshot.kept)) == images


def read_stored_titles():
    content = b"".join(path.read_bytes() for path in Path("data").glob("crawl.sqlite*"))
    return sorted({int(number) for number in re.findall(rb"Photo (\d\d?)(?!\d)", content)})


def test_removed_titles_are_erased_from_the_database_and_not_stored_again():
    tags = [("cat", "tabby")] * 7 + [("lynx",)] * 2
    with start_sandbox(9, tags) as sandbox:
        sandbox.state.catalogue.picture = lambda photo: make_image(2 if photo == 6 else photo)
        run_crawl(sandbox, classes={"cat": ["cat"]}, until="2015-01-04")
        assert read_stored_titles() == [0, 1, 2, 3]
        dataset = api.Dataset("data")
        api.remove(dataset, owners=["10000001@N00", "10000005@N00"], keywords="lynx")
        api.remove(dataset, ids=dataset.to_pandas()["id"][2])
        assert read_stored_titles() == [0, 3]
        result = run_crawl(sandbox, classes={"cat": ["cat", "tabby"], "wild": ["Lynx"]})
        assert run_crawl(sandbox, classes={"cat": ["cat", "tabby"]}, retry_rejected=True).found == 7
    assert read_stored_titles() == get_photo_indices() == [0, 3, 4]
    assert (result.found, result.rejected) == (7, {"removed": 4})
    assert get_photo_indices(reason="removed") == [1, 2, 5, 6]
    assert sandbox.state.downloads == Counter([0, 1, 2, 3, 4, 6])


@pytest.mark.parametrize("needs_requery", [False, True])
def test_unreachable_photos_of_an_earlier_crawl_are_still_reported(needs_requery):
    with start_sandbox(40, [("cat",)] * 30 + [("dog",)] * 10, hidden=0.2) as sandbox:
        unreachable_count = run_crawl(sandbox).unreachable
        if needs_requery:  # As after empty responses where photos were expected.
            with closing(sqlite3.connect("data/crawl.sqlite", isolation_level=None)) as db:
                assert db.execute("UPDATE windows SET state = 'doubted'").rowcount
        sandbox.state.faults = Faults()
        assert run_crawl(sandbox, classes={"dog": ["dog"]}).unreachable == 0
    assert api.status(api.Dataset("data")).unreachable == unreachable_count > 0


def test_rejected_rows_can_be_retried_without_the_database():
    with start_sandbox(20, gone=0.3) as sandbox:
        assert run_crawl(sandbox).kept < 20
        Path("data/crawl.sqlite").unlink()
        shutil.copytree("data", "later")
        sandbox.state.faults = Faults()
        assert run_crawl(sandbox, "later").downloaded == 0
        for path in ("data", "later"):
            assert (
                run_crawl(sandbox, path, retry_rejected=True).kept
                == len(get_photo_indices(path))
                == 20
            )


def test_rejected_row_whose_later_download_fails_is_pending_everywhere():
    with start_sandbox(12, gone=0.3) as sandbox:
        first = run_crawl(sandbox)
        sandbox.state.faults = Faults(reset=1)
        run_crawl(sandbox, retry_rejected=True)
        result, status = run_crawl(sandbox), api.status(api.Dataset("data"))
        assert result.pending == status.pending == 12 - first.kept > 0
        assert status.reasons == {"connection": status.pending}
        sandbox.state.faults = Faults()
        assert run_crawl(sandbox).kept == len(get_photo_indices()) == 12
