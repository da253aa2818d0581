"""Malformed API responses give a result or an expected error, never another exception."""

import json
import re
from random import Random

import pytest
from aiohttp import web

import candidate_data as api
from candidate_data.fake_flickr.commons_api import CommonsApi
from candidate_data.fake_flickr.flickr_api import FlickrApi
from tests.commands.crawl.crawls import run_crawl, start_sandbox

MALFORMED_VALUES = [
    None,
    "",
    [],
    {},
    [[]],
    -1,
    0,
    1e400,
    10**30,
    "9" * 5000,
    "\ud800\0",
    "²",
    True,
    "n/a",
]


def inject_malformed_value(value, random):
    if not isinstance(value, dict | list) or not value or random.random() < 0.08:
        return random.choice(MALFORMED_VALUES)
    key = random.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if random.random() < 0.1:
        del value[key]
    else:
        value[key] = inject_malformed_value(value[key], random)
    return value


@pytest.mark.usefixtures("short_backoffs")
@pytest.mark.parametrize(("source", "service"), [("flickr", FlickrApi), ("commons", CommonsApi)])
def test_crawl_survives_malformed_responses(monkeypatch, source, service):
    generators, handle_request = {}, service.__call__

    async def send_malformed_response(self, request):
        payload = json.loads((await handle_request(self, request)).body)
        # Keywords are searched concurrently, so one shared generator would not be repeatable.
        keyword = "".join(re.findall(r"tag\d+", request.query_string))
        random = generators.setdefault(keyword, Random(source + keyword))
        for _ in range(random.randrange(3)):
            payload = inject_malformed_value(payload, random)
        return web.json_response(payload)

    monkeypatch.setattr(service, "__call__", send_malformed_response)
    monkeypatch.setattr("candidate_data.services.commons.search.SLOW_CALL_DELAY_S", 0)
    words = [f"tag{number}" for number in range(150)]
    with start_sandbox(300, [(word,) for word in words] * 2) as sandbox:
        options = {"classes": {"cat": words}, "source": source, "contact": "me@example.org"}
        result = run_crawl(sandbox, **options)
    rows = api.Dataset("data").to_pandas()
    assert len(rows) == result.found
    assert rows["usable"].sum() == result.kept > 200
