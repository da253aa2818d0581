import json
import pickle
import random
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from candidate_data import CandidateDataError, Dataset, InputError
from candidate_data.dataset import Verdict
from candidate_data.images import from_pixels
from candidate_data.reasons import Reason
from tests.samples import (
    create_dataset,
    hash_seed_image,
    make_image,
    make_row,
    read_column,
    record_fake_check,
)


@pytest.mark.parametrize("seed", range(8))
def test_parts_merge_to_the_latest_non_pending_version_with_all_keywords(seed):
    rng, dataset, states, keywords = random.Random(seed), Dataset("d"), {}, {}
    with dataset.open_writer() as writer:
        for _ in range(120):
            number = rng.randrange(25)
            state = rng.choice(["kept", "rejected", "pending", "pending"])
            words = tuple(rng.sample("abcdef", rng.randrange(3)))
            reason = None if state == "kept" else Reason.MISSING
            image = from_pixels(make_image(number)) if state == "kept" else None
            writer.add_row(make_row(number, state=state, reason=reason, keywords=words), image)
            if state != "pending" or number not in states:
                states[number] = state
            keywords.setdefault(number, set()).update(words)
            if rng.random() < 0.05:
                writer.commit()
    assert read_column(dataset, "state") == {str(n): state for n, state in states.items()}
    assert read_column(dataset, "keywords") == {
        str(n): sorted(words) for n, words in keywords.items()
    }
    snapshot = dataset.snapshot()
    expected = [make_image(int(number)) for number in snapshot.kept["source_id"]]
    assert np.array_equal(snapshot.load_pixels(snapshot.kept, 32)[:], expected)


def test_manifest_does_not_depend_on_the_order_of_writing():
    for name, numbers in {"a": range(30), "b": reversed(range(30))}.items():
        with Dataset(name).open_writer() as writer:
            for number in numbers:
                writer.add_row(make_row(number), from_pixels(make_image(number)))
    pd.testing.assert_frame_equal(Dataset("a").to_pandas(), Dataset("b").to_pandas())
    assert list(read_column(Dataset("b"), "state")) == [str(number) for number in range(30)]


def test_second_writer_is_refused_and_readers_are_not(spawn):
    dataset = create_dataset("d", ["cat"])
    np.savez("more.npz", images=[make_image(5)])
    with dataset.open_writer():
        second = spawn("import", "more.npz", "-d", "d")
        assert "Another command is writing" in second.communicate()[1]
        assert second.returncode == 1
        dataset.add_verdicts([Verdict(kind="keyword", subject="x", decision="drop")])
        assert len(Dataset("d").to_pandas()) == 1


def test_moved_dataset_is_readable_without_its_cache(tmp_path):
    snapshot = create_dataset("d", ["cat"] * 3).snapshot()
    before = snapshot.load_pixels(snapshot.kept, 16)[:]
    shutil.rmtree("d/cache")
    snapshot = Dataset(shutil.move("d", tmp_path / "moved")).snapshot()
    assert np.array_equal(snapshot.load_pixels(snapshot.kept, 16)[:], before)
    blobs = snapshot.get_blobs(snapshot.kept)
    assert list(pickle.loads(pickle.dumps(blobs))) == list(blobs)


def test_dataset_and_its_readers_keep_their_directory_after_chdir(tmp_path, monkeypatch):
    dataset = create_dataset("d", ["cat"])
    blobs = dataset.snapshot().get_blobs(dataset.snapshot().kept)
    (tmp_path / "subdirectory").mkdir()
    monkeypatch.chdir("subdirectory")
    with dataset.open_writer() as writer:
        writer.add_row(make_row(1), from_pixels(make_image(1)))
    assert len(Dataset(tmp_path / "d").to_pandas()) == 2
    assert list(blobs) == [from_pixels(make_image(0)).data]


def test_truncated_cache_file_is_recomputed():
    dataset = create_dataset("d", ["cat"] * 3)
    snapshot = dataset.snapshot()
    before = snapshot.load_pixels(snapshot.kept, 32)[:]
    (file,) = dataset.cache_dir.rglob("*.npy")
    file.write_bytes(file.read_bytes()[:-100])
    assert np.array_equal(snapshot.load_pixels(snapshot.kept, 32)[:], before)


@pytest.mark.parametrize("directory", ["parts", "shards"])
def test_error_names_a_truncated_file(directory, cli):
    dataset = create_dataset("d", ["cat"] * 3)
    (file,) = (dataset.path / directory).iterdir()
    file.write_bytes(file.read_bytes()[:-50])
    with pytest.raises(CandidateDataError, match=file.name):
        Dataset("d").image(make_row(0).id)
    assert cli("verify", "-d", "d", "--json", expect=1).json["damaged"] == {str(file): "changed"}


def test_repr_has_the_path(tmp_path):
    assert repr(Dataset(tmp_path)) == f"Dataset({str(tmp_path)!r})"


def test_newer_format_is_refused():
    catalog = create_dataset("d", ["cat"]).path / "dataset.json"
    catalog.write_text(json.dumps({"format_version": 2, "parts": {"laid out": "differently"}}))
    with pytest.raises(InputError, match="format version 2"):
        Dataset("d").to_pandas()


def test_existing_parts_directory_without_a_catalog_is_not_deleted(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "engine.txt").write_text("mine")
    with pytest.raises(InputError, match="parts directory"):
        create_dataset(tmp_path, ["cat"])
    assert (tmp_path / "parts" / "engine.txt").read_text() == "mine"


def test_verdicts_survive_a_torn_write():
    dataset = create_dataset("d", ["cat"] * 2)
    first, second = (
        Verdict(kind="label", subject=hash_seed_image(n), other="cat", decision="reject")
        for n in (0, 1)
    )
    dataset.add_verdicts([first])
    with (dataset.path / "verdicts.jsonl").open("a") as file:
        file.write('{"kind": "lab')
    assert dataset.snapshot().verdicts == [first]
    dataset.add_verdicts([second])
    assert dataset.snapshot().verdicts == [first, second]


def test_images_and_text_do_not_mix():
    dataset = create_dataset("d", ["cat"])
    with pytest.raises(InputError, match="holds image rows"), dataset.open_writer() as writer:
        writer.add_row(make_row(1, text="hello"))


def test_watched_paths_keep_their_stored_key():
    dataset = create_dataset("d", ["cat"])
    record_fake_check(dataset, [100], source=str(Path("test").resolve()))
    [stored] = json.loads(Path("d/dataset.json").read_text())["checks"]
    assert stored["places"] == dataset.snapshot().checks[0].watched_paths != []
    assert "watched_paths" not in stored
