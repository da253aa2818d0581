import os
import pickle
from pathlib import Path
from unittest.mock import Mock

import pytest

import candidate_data as cd
from candidate_data.dataset import shards
from tests.samples import create_dataset, make_image, make_row

READERS = {
    "image": lambda dataset: dataset.image(make_row(1).id),
    "pixels": lambda dataset: dataset.snapshot().load_pixels(dataset.snapshot().kept, 8),
    "loader": lambda dataset: cd.TorchDataset(dataset)[1],
    "import": lambda dataset: cd.import_(cd.Dataset("copy"), dataset),
    "remove": lambda dataset: cd.remove(dataset, ids=make_row(0).id),
    "report": lambda dataset: cd.report(dataset),
}


@pytest.fixture
def dataset():
    return create_dataset("d", ["cat"] * 3)


@pytest.mark.parametrize("reader", READERS)
def test_a_flipped_bit_is_detected_even_after_an_earlier_read(dataset, reader):
    shard = dataset.path / dataset.snapshot().stored["shard"][1].as_py()
    os.utime(shard, (0, 0))  # Two writes within one clock tick would have the same mtime.
    dataset.image(make_row(1).id)
    content = bytearray(shard.read_bytes())
    content[content.index(make_image(1).tobytes())] ^= 1
    shard.write_bytes(content)
    with pytest.raises(cd.CandidateDataError, match=f"{shard.name} is damaged"):
        READERS[reader](dataset)
    assert not Path("copy").exists()
    assert cd.verify(dataset).damaged


def test_repeated_reads_and_worker_processes_hash_a_shard_once(dataset, monkeypatch):
    monkeypatch.setattr(shards, "hash_file", file_sha256 := Mock(wraps=shards.hash_file))
    pickled_loader = pickle.dumps(cd.TorchDataset(dataset))
    dataset.image(make_row(0).id)
    monkeypatch.setattr(shards, "_verified_signatures", {})  # As in a spawned process.
    assert pickle.loads(pickled_loader)[2][0].tobytes() == make_image(2).tobytes()
    assert file_sha256.call_count == len(dataset.snapshot().catalog.shards)
