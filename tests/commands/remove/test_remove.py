from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from candidate_data import Dataset, InputError, import_, remove, status, verify
from candidate_data.dataset import Row, compute_row_id
from candidate_data.dataset.tombstones import Tombstones
from candidate_data.images import from_pixels
from tests.samples import create_dataset, make_image, make_row, read_column, write_images


def is_stored_in(directory, content):
    return any(
        content in file.read_bytes() for file in Path(directory).rglob("*") if file.is_file()
    )


@pytest.fixture
def dataset():
    create_dataset("d", ["cat"] * 3)
    fields = {"owner": "1@N00", "url": "https://example.org/a.jpg", "keywords": ("tabby_cat",)}
    dataset = create_dataset("d", ["cat"], first_seed=3, **fields)
    with dataset.open_writer() as writer:
        writer.add_row(make_row("copy", "dog"), from_pixels(make_image(3)))
        writer.add_row(make_row(4), from_pixels(make_image(4)))
    return dataset


@pytest.mark.parametrize(
    "selection",
    [
        {"ids": make_row(3).id},
        {"ids": pd.Series([make_row(3).id])},
        {"urls": "https://example.org/a.jpg"},
        {"owners": ["1@N00"]},
        {"keywords": "Tabby cat"},
    ],
)
def test_removed_content_is_erased_and_cannot_be_imported_again(dataset, selection, tmp_path):
    snapshot = dataset.snapshot()
    snapshot.load_pixels(snapshot.kept, 32)
    assert is_stored_in("d/cache", make_image(3).tobytes())
    assert remove(dataset, **selection).removed == 2
    result = import_(dataset, write_images(tmp_path / "in", {"bird/new-name.png": 3}))
    assert result.reasons == {"removed": 1}
    assert not is_stored_in("d", make_image(3).tobytes())
    for number in (0, 1, 2, 4):
        assert np.array_equal(dataset.image(make_row(number).id), make_image(number))
    counts = status(dataset)
    assert (counts.found, counts.kept, counts.reasons) == (7, 4, {"removed": 3})
    assert not verify(dataset).damaged


def test_remove_by_id_keeps_other_images_that_cite_the_same_url():
    write_images(Path(), {f"{seed}.png": seed for seed in range(3)})
    dataset = Dataset("d")

    def import_image(seed):
        Path(f"{seed}.csv").write_text(f"path,url\n{seed}.png,https://example.org/gallery\n")
        return import_(dataset, f"{seed}.csv")

    import_image(0)
    assert remove(dataset, ids=dataset.to_pandas()["id"][0]).removed == 1
    assert (import_image(1).kept, import_image(2).kept) == (1, 1)
    assert remove(dataset, ids=dataset.to_pandas()["id"][1]).removed == 1
    assert list(dataset.to_pandas()["state"]) == ["rejected", "rejected", "kept"]


@pytest.mark.parametrize("has_other_content", [False, True])
def test_a_download_url_is_banned_unless_other_content_has_it(has_other_content):
    url, dataset = "https://example.org/latest.jpg", Dataset("d")
    rows = [Row(compute_row_id("t", name, "cat", url), "cat", "t", name, url=url) for name in "ab"]
    with dataset.open_writer() as writer:
        for seed in range(1 + has_other_content):
            writer.add_row(rows[seed], from_pixels(make_image(seed)))
    assert remove(dataset, ids=rows[0].id).removed == 1
    assert dataset.snapshot().tombstones.matches_row(rows[1]) != has_other_content


def test_remove_does_not_extend_an_earlier_removal():
    dataset = create_dataset("d", ["cat"] * 2, source_sha256="1" * 64)
    create_dataset("d", ["cat"], first_seed=2)
    dataset.store_attachment("tombstones", Tombstones({"id": {make_row(0).id}}).to_table())
    assert remove(dataset, ids=make_row(2).id).removed == 1


def test_tombstone_applies_before_the_shards_are_rewritten(dataset):
    dataset.store_attachment("tombstones", Tombstones({"id": {make_row(0).id}}).to_table())
    assert read_column(dataset, "excluded_because")["0"] == "removed"
    remove(dataset, ids=make_row(0).id)
    assert not is_stored_in("d", make_image(0).tobytes())


def test_removed_text_is_erased_from_the_parts():
    pd.DataFrame({"text": ["a secret", "other"], "owner": ["x", "y"]}).to_csv("t.csv", index=False)
    import_(Dataset("d"), "t.csv")
    remove(Dataset("d"), owners="x")
    texts = pd.concat(map(pd.read_parquet, Path("d/parts").iterdir()))["text"]
    assert list(texts.dropna()) == ["other"]


def test_unknown_id_removes_nothing(dataset):
    with pytest.raises(InputError, match="no row with id"):
        remove(dataset, ids=[make_row(0).id, "typo"])
    assert status(dataset).kept == 6
