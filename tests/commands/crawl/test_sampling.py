from collections import Counter

import numpy as np
import pytest

import candidate_data as api
from candidate_data.commands.crawl.sampling import allocate_quotas
from tests.commands.crawl.crawls import DAY, START, get_photo_indices, run_crawl, start_sandbox

pytestmark = pytest.mark.usefixtures("short_backoffs")


def test_unused_quota_goes_to_the_other_keywords():
    assert allocate_quotas(100, [500, 10, 0, 60]) == [45, 10, 0, 45]
    assert allocate_quotas(100, [3, 4]) == [3, 4]


def test_a_sample_is_stratified_by_keywords_and_dates_without_listing_everything():
    tags = [
        ("rare",) if p % 2000 == 0 else ("tabby",) if p % 10 == 0 else ("cat",)
        for p in range(20_000)
    ]
    with start_sandbox(START + 1800 * np.arange(20_000), tags, cap=400, page_size=50) as sandbox:
        result = run_crawl(sandbox, classes={"cat": ["cat", "tabby", "rare"]}, per_class=210)
    assert [count.kept for count in result.keywords] == [100, 100, 10]
    quarters = Counter(photo // 5000 for photo in get_photo_indices())
    assert min(quarters[quarter] for quarter in range(4)) > 25
    assert result.calls < 100  # A full listing takes 400.
    for count in result.keywords:
        assert count.reported == count.found + count.not_taken
        assert count.unreachable == 0


def test_rejected_photos_are_replaced_and_a_higher_limit_adds_to_the_sample():
    with start_sandbox(
        START + DAY * np.arange(600), cap=40, page_size=10, gone=0.3, autotags=0.1
    ) as sandbox:
        assert run_crawl(sandbox, per_class=50).kept == 50
        first = set(get_photo_indices())
        assert run_crawl(sandbox, per_class=250).kept == 250
        assert first < set(get_photo_indices())
        unlimited = run_crawl(sandbox, per_class=0)
    assert unlimited.found == len(api.Dataset("data").to_pandas()) == 600
    assert set(sandbox.state.downloads.values()) == {1}
