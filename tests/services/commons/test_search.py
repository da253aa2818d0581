import pytest

import candidate_data as api
from candidate_data.services.commons import search
from tests.commands.crawl.crawls import START, get_photo_indices, run_crawl, start_sandbox

pytestmark = pytest.mark.usefixtures("short_backoffs")
COMMONS = {"source": "commons", "contact": "me@example.org"}


@pytest.fixture(autouse=True)
def no_slow_call_delay(monkeypatch):
    monkeypatch.setattr(search, "SLOW_CALL_DELAY_S", 0)


@pytest.mark.parametrize("keyword", ["Tabby_cat", "category:Tabby cat"])
def test_continuations_split_batches_and_the_cap_lose_nothing(keyword):
    faults = {"cap": 100, "split_batches": True, "api_errors": 0.1}
    with start_sandbox(330, [("tabby cat",)] * 330, **faults) as sandbox:
        result = run_crawl(sandbox, classes={"cat": [keyword]}, since="2015-01-11", **COMMONS)
    assert get_photo_indices() == list(range(10, 330))
    assert (result.unreachable, result.incomplete) == (0, None)
    assert all("me@example.org" in agent for agent in sandbox.state.user_agents)
    row = api.Dataset("data").to_pandas().iloc[0]
    assert (row["source"], row["owner"]) == ("commons", "User & Co 10")
    assert row["page_url"].endswith("File:Photo_10.jpg")


def test_one_day_over_the_cap_is_reported():
    with start_sandbox([START] * 130, cap=100) as sandbox:
        result = run_crawl(sandbox, **COMMONS)
    assert (result.kept, result.unreachable) == (100, 30)


def test_licenses_and_per_class_apply():
    with start_sandbox(1000) as sandbox:
        result = run_crawl(sandbox, licenses=["cc0", "CC BY 2.0"], per_class=40, **COMMONS)
    rows = api.Dataset("data").to_pandas()
    assert set(rows["license"][rows["usable"]]) == {"CC0", "CC BY 2.0"}
    assert result.kept == 40
    assert set(result.rejected) == {"license"}
    assert min(get_photo_indices()) < 200 and max(get_photo_indices()) > 700


def test_the_icon_of_a_sound_in_a_category_is_not_stored():
    with start_sandbox(20, not_images=0.3) as sandbox:
        run_crawl(sandbox, classes={"cat": ["Category:cat"]}, **COMMONS)
    sounds = [
        photo for photo in range(20) if sandbox.state.faults.affects_photo("not_images", photo)
    ]
    assert (
        get_photo_indices(reason="missing") == get_photo_indices(state="rejected") == sounds != []
    )
