"""decoder-1/ holds sources, and the dataset and cache that each release made of them.

Those releases stored the deep images black, the icons white and the TIFF as its blank thumbnail.
They missed the leaks of `deep.png` and `pages.tif`, and took the triangle for the test set's disc.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import candidate_data as cd
from candidate_data.dataset import upgrade
from candidate_data.images import from_pixels
from candidate_data.ingest.result import RowChanges
from candidate_data.test_sets import check_list
from tests.photos import draw_photo

EXPECTED_OVERLAPS = {"train/a/deep.png", "train/a/disc.png", "train/b/pages.tif"}


def open_dataset(release="0.3.0"):
    shutil.copytree(Path(__file__).parent / "decoder-1", ".", dirs_exist_ok=True)
    return cd.Dataset(f"release-{release}")


def read_rows(dataset):
    rows = dataset.to_pandas()
    return rows.set_index(rows["source"] + "/" + rows["source_id"])


def assert_upgraded(dataset, before):
    rows = read_rows(dataset)
    assert rows[["id", "label", "state"]].equals(before[["id", "label", "state"]])
    assert set(rows.index[rows["overlap"].isin(["duplicate", "suspect"])]) == EXPECTED_OVERLAPS
    for row in rows.query("state == 'kept'").itertuples():
        image = dataset.image(row.id)
        assert (row.width, row.height) == image.size
        assert row.content_sha256 == from_pixels(np.asarray(image)).content_sha256
    # The `different` verdict on the blank page is not carried over; that on the photo is.
    verdicts = dataset.overlaps().dropna(subset="verdict")
    assert list(verdicts["source_id"]) == ["b/profile.png"]
    assert len(dataset.snapshot().checks) == 1
    assert not cd.verify(dataset).damaged


@pytest.mark.parametrize(("release", "has_test_files"), [("0.2.0", True), ("0.3.0", False)])
def test_export_first_upgrades_hashes_caches_and_checks(release, has_test_files):
    dataset = open_dataset(release)
    before = read_rows(dataset)
    if not has_test_files:
        shutil.rmtree("test")
    cd.export(dataset, "out")
    assert_upgraded(dataset, before)
    assert cd.dedup(dataset).up_to_date


@pytest.mark.parametrize("module", [upgrade, check_list], ids=["rows", "checks"])
def test_an_interrupted_upgrade_is_finished(module, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    dataset = open_dataset()
    before = read_rows(dataset)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(module, "store_table", interrupt)
        cd.dedup(dataset)
    cd.dedup(dataset)
    assert_upgraded(dataset, before)


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
def test_importing_again_corrects_resized_and_rejected_rows(release):
    dataset = open_dataset(release)
    before = read_rows(dataset)
    for source, size, row_count in (
        ("train", None, 1),
        ("resized", 16, 1),
        ("floats.npz", None, 2),
    ):
        assert cd.import_(dataset, source, size=size).changes == RowChanges(redecoded=row_count)
        assert cd.import_(dataset, source, size=size).up_to_date
    rows = read_rows(dataset)
    assert rows[["id", "label"]].equals(before[["id", "label"]])
    assert np.array_equal(dataset.image(rows["id"]["train/b/large-profile.png"]), draw_photo(3))
    for name in ("resized/a/deep.png", "floats.npz/0"):
        assert (rows["original_label"][name], rows["label"][name]) == ("a", "b")
        assert np.ptp(np.asarray(dataset.image(rows["id"][name]))) > 100


def test_removing_one_icon_keeps_the_other():
    dataset = open_dataset()
    cd.remove(dataset, ids=read_rows(dataset)["id"]["train/a/disc.png"])
    assert list(read_rows(dataset).query("reason == 'removed'").index) == ["train/a/disc.png"]


def test_an_imported_dataset_is_upgraded_with_its_verdicts_and_check():
    source = open_dataset()
    cd.import_(dataset := cd.Dataset("d"), source)
    cd.dedup(dataset, embed="none")
    rows = read_rows(dataset)
    assert rows[["id", "label"]].equals(read_rows(source)[["id", "label"]])
    overlapping = set(rows.index[rows["overlap"].isin(["duplicate", "suspect"])])
    assert overlapping == EXPECTED_OVERLAPS | {"train/b/profile.png"}  # It returns to review.
