"""Crawls of one dataset with changing keywords, dates and limits, and take-downs between them."""

import random
from collections import Counter
from pathlib import Path

import pytest

import candidate_data as api
from candidate_data.fake_flickr import Faults
from candidate_data.fake_flickr.catalogue import FIRST_ID
from tests.commands.crawl.crawls import DAY, START, run_crawl, start_sandbox

PHOTO_COUNT = 100
CLASS_BY_KEYWORD = {"a": "x", "b": "x", "c": "y"}
ALL_CLASSES = {"x": ["a", "b"], "y": ["c"]}


def mutate_dataset(rng, dataset):
    if rng.random() < 0.5:
        owners = [f"{10_000_000 + photo}@N00" for photo in rng.sample(range(PHOTO_COUNT), 10)]
        api.remove(dataset, owners=owners, ids=list(dataset.to_pandas()["id"][::20]))
    if rng.random() < 0.2:
        Path("data/crawl.sqlite").unlink()


@pytest.mark.parametrize("seed", range(4))
def test_a_final_unlimited_crawl_accounts_for_every_photo(short_backoffs, seed):
    rng, dataset = random.Random(seed), api.Dataset("data")
    tags = [rng.sample(list(CLASS_BY_KEYWORD), rng.randint(1, 2)) for _ in range(PHOTO_COUNT)]
    upload_times = [START + rng.randrange(100 * DAY) for _ in range(PHOTO_COUNT)]
    source = {"source": "commons", "contact": "me@example.org"} if seed % 3 == 2 else {}
    faults = {"cap": 60, "page_size": 20, "autotags": 0.1, "gone": 0.1, "seed": seed}
    with start_sandbox(upload_times, tags, **faults, reset=0.1) as sandbox:
        for _ in range(3):
            run_crawl(
                sandbox,
                classes=rng.choice([{"x": ["a"]}, {"x": ["b"], "y": ["c"]}, ALL_CLASSES]),
                since=rng.choice(["2015-01-01", "2015-02-01"]),
                until=rng.choice(["2015-02-20", "2016-01-01"]),
                per_class=rng.choice([0, 10, 30]),
                licenses=rng.choice(["all", "cc-by"]),
                **source,
            )
            mutate_dataset(rng, dataset)
        sandbox.state.faults = Faults(**faults)
        result = run_crawl(
            sandbox, classes=ALL_CLASSES, since="2015-01-01", per_class=0, licenses="all", **source
        )
    rows = dataset.to_pandas()
    expected = {
        (str(FIRST_ID + p), CLASS_BY_KEYWORD[tag]) for p in range(PHOTO_COUNT) for tag in tags[p]
    }
    assert sorted(zip(rows["source_id"], rows["label"], strict=True)) == sorted(expected)
    assert (result.found, result.pending, result.unreachable) == (len(rows), 0, 0)
    assert result.rejected == Counter(rows["reason"].dropna())
    assert "license" not in result.rejected
    for row in rows[rows["state"] == "kept"].itertuples():
        photo_tags = tags[int(row.source_id) - FIRST_ID]
        assert set(row.keywords) == {
            tag for tag in photo_tags if CLASS_BY_KEYWORD[tag] == row.label
        }
