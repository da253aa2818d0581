import logging
from pathlib import Path

import pytest

import candidate_data as api
from candidate_data.commands.crawl.options import CrawlOptions
from candidate_data.fake_flickr import Faults
from candidate_data.services.connection import get_api_key
from tests.commands.crawl.crawls import (
    get_photo_indices,
    make_crawl_command,
    run_crawl,
    start_sandbox,
)

pytestmark = pytest.mark.usefixtures("short_backoffs")
KEY = "0123456789abcdef0123456789abcdef"


@pytest.mark.parametrize("calls", [0, 1, 3])
def test_a_refused_key_stops_the_crawl_and_is_never_shown(cli, monkeypatch, calls):
    monkeypatch.setenv("FLICKR_API_KEY", KEY)
    tags = [(f"tag{photo % 8}",) for photo in range(80)]
    with start_sandbox(80, tags, revoke_after=calls) as sandbox:
        command = make_crawl_command(sandbox, cat=sorted({t for (t,) in tags}))
        failed = cli(*command, expect=1)
        assert "refused the API key" in failed.stderr
        assert KEY not in failed.output
        assert len(get_photo_indices()) <= 10 * max(calls - 1, 0)
        sandbox.state.faults = Faults()
        cli(*command)
    assert get_photo_indices() == list(range(80))
    assert set(sandbox.state.downloads.values()) == {1}
    assert {query["api_key"] for _, query in sandbox.state.calls} == {KEY}
    assert not any(KEY.encode() in p.read_bytes() for p in Path().rglob("*") if p.is_file())


def test_unsafe_or_missing_service_settings_are_refused():
    with pytest.raises(ValueError, match="allows 3,600 calls an hour"):
        CrawlOptions(calls_per_hour=3601)
    with pytest.raises(ValueError, match="must be an https URL"):
        CrawlOptions(endpoint="http://api.invalid/")
    with pytest.raises(api.InputError, match="FLICKR_API_KEY is not set"):
        get_api_key(CrawlOptions())


def test_a_saved_unofficial_endpoint_needs_confirmation(monkeypatch):
    # If the endpoint were accepted, the test would fail here, before any request.
    monkeypatch.setattr(
        "candidate_data.commands.crawl.command.plan_keywords", lambda *_: pytest.fail("accepted")
    )
    dataset = api.Dataset("data")
    dataset.save_settings("crawl", {"endpoint": "https://flickr.com.invalid/"})
    with pytest.raises(api.InputError, match="If you trust that address"):
        api.crawl(dataset)


def test_the_key_is_not_in_debug_logs(caplog, monkeypatch):
    monkeypatch.setenv("FLICKR_API_KEY", KEY)
    caplog.set_level(logging.DEBUG)
    with start_sandbox(3) as sandbox:
        run_crawl(sandbox)
    assert caplog.text and KEY not in caplog.text


def test_the_key_check_ignores_proxies(monkeypatch):
    with start_sandbox(3) as sandbox, start_sandbox(1) as proxy:
        monkeypatch.setenv("http_proxy", proxy.state.origin)
        monkeypatch.setenv("no_proxy", "")
        assert run_crawl(sandbox).kept == 3
    assert not proxy.state.calls
