"""Small sandboxes and crawls for the tests."""

import io
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

import candidate_data as api
from candidate_data.fake_flickr import Catalogue, Faults, Sandbox
from candidate_data.fake_flickr.catalogue import FIRST_ID

UNLIMITED_CALLS_PER_HOUR = 10**9
START = int(datetime(2015, 1, 1, tzinfo=UTC).timestamp())
DAY = 86_400


@cache
def make_image(photo):
    pixels = np.random.default_rng(photo).integers(0, 256, (8, 8, 3), np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return buffer.getvalue()


def start_sandbox(upload_times, tags=None, **faults):
    """`upload_times` is a list, or a count of photos that are uploaded one a day."""
    if isinstance(upload_times, int):
        upload_times = START + DAY * np.arange(upload_times)
    tags = tags or [("cat",)] * len(upload_times)
    return Sandbox(
        Catalogue(tags, make_image, upload_times=upload_times, size=(8, 8)), Faults(**faults)
    )


def write_class_file(**classes):
    lines = [f"{name},{keyword}" for name, keywords in classes.items() for keyword in keywords]
    Path("classes.csv").write_text("\n".join(lines), encoding="utf-8")
    return "classes.csv"


def run_crawl(sandbox, path="data", classes=None, **options):
    is_commons = options.get("source") == "commons"
    options = {
        "endpoint": sandbox.commons_endpoint if is_commons else sandbox.endpoint,
        "calls_per_hour": UNLIMITED_CALLS_PER_HOUR,
        "until": "2025-01-01",
        **options,
    }
    return api.crawl(
        api.Dataset(path), classes=write_class_file(**classes or {"cat": ["cat"]}), **options
    )


def get_crawl_flags(sandbox):
    rate = UNLIMITED_CALLS_PER_HOUR
    return ["--endpoint", sandbox.endpoint, "--calls-per-hour", rate, "-d", "data"]


def make_crawl_command(sandbox, *flags, **classes):
    class_file = write_class_file(**classes or {"cat": ["cat"]})
    return ["crawl", "--classes", class_file, *get_crawl_flags(sandbox), *flags]


def get_photo_indices(path="data", state="kept", reason=None):
    """The sorted catalogue indices of the rows with this state or reason, with any repeats."""
    rows = api.Dataset(path).to_pandas()
    row_mask = rows["reason"] == reason if reason else rows["state"] == state
    return sorted(int(photo) - FIRST_ID for photo in rows["source_id"][row_mask])


def get_search_queries(sandbox):
    return [query for _, query in sandbox.state.calls if query.get("method", "").endswith("search")]
