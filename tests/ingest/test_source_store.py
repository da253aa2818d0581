from pathlib import Path

import numpy as np
import pytest

from candidate_data import Dataset, InputError, import_
from candidate_data.dataset import Verdict
from candidate_data.ingest.source_store import SourceStore, match_labels
from candidate_data.settings import Pipeline
from tests.samples import create_dataset, hash_seed_image, make_image, write_images


def store_copy(source):
    sources = SourceStore.from_pipeline(Pipeline())
    return sources.store(sources.locate(source), Path("copies"))


def test_unreadable_test_image_is_an_error(tmp_path):
    directory = write_images(tmp_path / "test", {"cat/a.png": 0})
    (directory / "cat/b.png").write_bytes(b"\x89PNG")
    with pytest.raises(InputError, match=r"cat/b\.png"):
        store_copy(directory)


def test_copy_is_reused_until_the_files_change(tmp_path):
    first = store_copy(write_images(tmp_path / "test", {"a.png": 0})).path
    assert store_copy("test").path == first
    assert store_copy(write_images(tmp_path / "test", {"a.png": 1})).path != first


def test_labels_match_by_name_or_wordnet_id_and_never_by_position(tmp_path, caplog):
    training_directory = write_images(tmp_path / "a", {"n01443537/1.png": 0})
    import_(Dataset("d"), training_directory, classes="imagenet100")
    snapshot = create_dataset("d", ["sea_lion", "Cat", "cat"]).snapshot()
    names = ["n01443537", "Sea Lion", "CAT", "cat", "0", "zebra"]
    test = store_copy(write_images(tmp_path / "b", {f"{name}/1.png": 1 for name in names}))
    expected = {"n01443537": "goldfish", "Sea Lion": "sea_lion", "cat": "cat"}
    assert match_labels(test.classes, snapshot) == expected
    assert "share their spelling: 'CAT'." in caplog.text


def test_alike_labels_do_not_stop_a_test_set_from_being_read():
    Path("t.csv").write_text("text,label\na,Cat\nb,cat\n")
    assert list(store_copy("t.csv").kept["label"]) == ["Cat", "cat"]


def test_integer_labels_take_their_names_from_classes():
    np.savez("test.npz", images=[make_image(1), make_image(2)], labels=[3, 5])
    snapshot = create_dataset("d", ["cat", "ship"]).snapshot()
    assert match_labels(store_copy("test.npz").classes, snapshot) == {}
    assert match_labels(store_copy("test.npz").classes, snapshot, "cifar10") == {"3": "cat"}


def test_dataset_as_test_set_has_its_corrected_labels():
    test = create_dataset("test", ["cat", "cat"])
    verdict = Verdict(
        kind="label", subject=hash_seed_image(1), other="cat", decision="relabel", value="dog"
    )
    test.add_verdicts([verdict])
    assert list(store_copy(test).kept["label"]) == ["cat", "dog"]
