import hashlib

import pytest

from candidate_data.dataset import Dataset, Row
from candidate_data.ingest.download import download_pending
from candidate_data.ingest.options import DownloadOptions
from candidate_data.reasons import Reason
from tests.commands.crawl.crawls import make_image, start_sandbox

pytestmark = pytest.mark.usefixtures("short_backoffs")


def make_pending_dataset(*row_fields):
    dataset = Dataset("data")
    with dataset.open_writer() as writer:
        for index, fields in enumerate(row_fields):
            row = Row(
                f"r{index}",
                "cat",
                "table",
                str(index),
                (),
                "pending",
                Reason.NOT_DOWNLOADED,
                **fields,
            )
            writer.add_row(row)
    return dataset


def test_private_addresses_are_fetched_only_once_allowed():
    with start_sandbox(1) as sandbox:
        dataset = make_pending_dataset({"url": sandbox.state.get_image_url(0, "_o")})
        refused = download_pending(dataset, DownloadOptions())
        assert refused.rejected == {"private_address": 1}
        assert "--allow-private" in refused.incomplete
        assert not sandbox.state.user_agents
        assert download_pending(dataset, DownloadOptions(allow_private=True)).kept == 1
    snapshot = dataset.snapshot()
    assert list(snapshot.get_blobs(snapshot.kept)) == [make_image(0)]


def test_a_manifest_is_rebuilt_only_from_the_same_bytes():
    sha256 = hashlib.sha256(make_image(0)).hexdigest()
    with start_sandbox(2) as sandbox:
        same, other = (sandbox.state.get_image_url(photo, "_o") for photo in range(2))
        dataset = make_pending_dataset(
            {"url": same, "source_sha256": sha256, "width": 4, "height": 4},
            {"url": other, "source_sha256": sha256},
            {"url": "file:///etc/hostname"},
            {"url": "not a URL"},
        )
        download_pending(dataset, DownloadOptions(allow_private=True))
    assert dataset.to_pandas()["reason"].tolist()[1:] == ["changed", "bad_url", "bad_url"]
    assert dataset.image("r0").size == (4, 4)
