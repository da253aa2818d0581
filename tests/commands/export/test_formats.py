import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from candidate_data import (
    CandidateDataError,
    Dataset,
    InputError,
    dedup,
    export,
    import_,
    remove,
    verify,
)
from candidate_data.commands.export import batches
from candidate_data.dataset import Verdict
from candidate_data.images import from_pixels
from tests.samples import (
    create_dataset,
    hash_seed_image,
    make_image,
    make_row,
    read_column,
    write_images,
)

SPECIAL_NAMES = ["../x", "NA", "007", "=1+1", "<script>", "Cat", "cat", "README.md", "con", "a|b\n"]
CONTENT_FORMATS = ["hf", "webdataset", "folder", "npz"]
LEAKED_SEED, RELABELLED_SEED, REMOVED_SEED = 20, 21, 22


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    directory = tmp_path_factory.mktemp("original")
    dataset = Dataset(directory / "d")
    with dataset.open_writer() as writer:
        for seed, name in enumerate([*SPECIAL_NAMES, *SPECIAL_NAMES, "cat", "cat", "cat"]):
            fields = {"keywords": (name,), "title": name, "license": f"CC {seed % 2}"}
            writer.add_row(make_row(seed, name, **fields), from_pixels(make_image(seed)))
    test = write_images(directory / "test", {"cat/leak.png": LEAKED_SEED, "cat/other.png": 99})
    dedup(dataset, test=str(test), embed="none")
    relabel = {"decision": "relabel", "value": "007"}
    dataset.add_verdicts(
        [Verdict(kind="label", subject=hash_seed_image(RELABELLED_SEED), other="cat", **relabel)]
    )
    remove(dataset, ids=make_row(REMOVED_SEED).id)
    return dataset


@pytest.fixture
def dataset(original):
    return Dataset(shutil.copytree(original.path, "d"))


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(batches, "SHARD_BYTES", 30_000)
    monkeypatch.setattr(batches, "BATCH_BYTES", 20_000)


def get_expected_labels(dataset):
    rows = dataset.snapshot().usable
    assert len(rows) == 21
    pixels = (make_image(int(number)).tobytes() for number in rows["source_id"])
    return dict(zip(pixels, rows["label"], strict=True))


def read_directory(directory):
    files = (path for path in Path(directory).rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}


def test_manifest_opens_in_pandas_and_duckdb(dataset):
    import duckdb

    result = export(dataset, "out")
    assert result.classes["cat"].left_out == {"duplicate": 1, "removed": 1}
    all_rows = dataset.to_pandas()
    usable = all_rows[all_rows["usable"]].reset_index(drop=True)
    exported = pd.read_parquet("out/manifest.parquet")
    pd.testing.assert_frame_equal(exported, usable, check_dtype=False)  # Nulls make widths float.
    labels = duckdb.sql("select distinct label from 'out/manifest.parquet'").fetchall()
    assert {label for (label,) in labels} == set(SPECIAL_NAMES)
    export(dataset, "out", all=True)
    pd.testing.assert_frame_equal(pd.read_parquet("out/manifest.parquet"), all_rows)


def test_hf_opens_in_datasets(dataset, small_shards):
    import datasets

    export(dataset, "out", format="hf")
    assert len(list(Path("out/data").iterdir())) > 1
    rows = datasets.load_dataset("out", split="train", cache_dir="hf-cache")
    names = rows.features["label"].names
    assert {r["image"].tobytes(): names[r["label"]] for r in rows} == get_expected_labels(dataset)


def test_webdataset_opens_in_webdataset(dataset, small_shards):
    import webdataset

    export(dataset, "out", format="webdataset")
    shards = list(map(str, Path("out").glob("train-*.tar")))
    assert len(shards) > 1
    rows = webdataset.WebDataset(shards, shardshuffle=False).decode("pil")
    assert {r["png"].tobytes(): r["json"]["label"] for r in rows} == get_expected_labels(dataset)


def test_folder_opens_in_torchvision_without_path_traversal(dataset, tmp_path):
    from torchvision.datasets import ImageFolder

    export(dataset, "deep/out", format="folder")
    assert [path.name for path in (tmp_path / "deep").iterdir()] == ["out"]
    rows, labels = ImageFolder("deep/out"), get_expected_labels(dataset)
    assert len({name.casefold() for name in rows.classes}) == len(SPECIAL_NAMES)
    assert len(rows) == len(labels)
    assert len({(labels[image.tobytes()], index) for image, index in rows}) == len(SPECIAL_NAMES)


def test_npz_opens_in_numpy(dataset):
    export(dataset, "out", format="npz")
    arrays = np.load("out/data.npz")
    labels = arrays["class_names"][arrays["labels"]].tolist()
    assert dict(zip(map(bytes, arrays["images"]), labels, strict=True)) == get_expected_labels(
        dataset
    )


@pytest.mark.parametrize("export_format", ["manifest", *CONTENT_FORMATS])
def test_croissant_opens_in_mlcroissant(dataset, export_format):
    import mlcroissant

    export(dataset, "out", format=export_format)
    metadata = json.loads(Path("out/croissant.json").read_text())
    for key in ("name", "description", "license", "url", "creator", "datePublished"):
        assert metadata[key]
    records = list(mlcroissant.Dataset("out/croissant.json").records("rows"))
    assert {record["rows/label"].decode() for record in records} == set(SPECIAL_NAMES)
    card = Path("out/README.md").read_text()
    assert "<script>" not in card
    assert "a|b" not in card


@pytest.mark.parametrize("export_format", CONTENT_FORMATS)
def test_export_imports_again_with_its_history(dataset, export_format, tmp_path):
    export(dataset, "out", format=export_format)
    assert str(dataset.snapshot().checks[0].source).encode() not in b"".join(
        read_directory("out").values()
    )
    destination = Dataset("destination")
    import_(destination, "out")
    pd.testing.assert_frame_equal(
        destination.to_pandas().set_index("id").sort_index(),
        pd.read_parquet("out/manifest.parquet").set_index("id").sort_index(),
    )
    assert export(destination, "second-export").checked_against == ["test"]
    result = import_(destination, write_images(tmp_path / "new", {"cat/a.png": REMOVED_SEED}))
    assert result.reasons == {"removed": 1}


def test_resized_npz_keeps_corrected_labels(dataset):
    export(dataset, "out", format="npz", size=16)
    import_(Dataset("destination"), "out")
    assert read_column(Dataset("destination"), "label")[str(RELABELLED_SEED)] == "007"


def test_dataset_imports_with_its_excluded_rows(dataset):
    import_(Dataset("destination"), dataset)
    pd.testing.assert_frame_equal(Dataset("destination").to_pandas(), dataset.to_pandas())


def test_manifest_with_excluded_rows_requires_its_history(dataset):
    export(dataset, "out", all=True)
    with pytest.raises(InputError, match="held back"):
        import_(Dataset("destination"), shutil.copy("out/manifest.parquet", "alone.parquet"))


@pytest.mark.parametrize("export_format", ["manifest", *CONTENT_FORMATS])
def test_repeated_export_is_byte_identical(dataset, export_format):
    export(dataset, "a", format=export_format)
    export(Dataset("d"), "b", format=export_format)
    assert read_directory("a") == read_directory("b")
    assert not verify(dataset, "a").damaged
    assert export(dataset, "a", format=export_format).up_to_date


def test_concurrent_exports_to_one_directory_are_serialized(dataset):
    def export_folder(_):
        return export(Dataset(dataset.path), "parent/out", format="folder").up_to_date

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(export_folder, range(4))) == [False, True, True, True]
    assert not verify(dataset, "parent/out").damaged
    assert [path.name for path in Path("parent").iterdir()] == ["out"]


def test_export_never_overwrites_other_files(dataset):
    export(dataset, "out")
    Path("out/notes.txt").write_text("mine")
    for target in ("out", "d", "out/notes.txt", "."):
        with pytest.raises(InputError):
            export(dataset, target, format="npz")
    assert Path("out/notes.txt").read_text() == "mine"


def test_verify_reports_the_corrupt_file(dataset):
    export(dataset, "out", format="npz")
    assert not verify(dataset, "out").damaged
    Path("out/data.npz").write_bytes(b"")
    assert verify(dataset, "out").damaged == {"out/data.npz": "changed"}
    with pytest.raises(InputError, match=r"data\.npz"):
        import_(Dataset("destination"), "out")


def test_filters_are_counted(dataset):
    result = export(dataset, "out", classes=["007", "NA"], licenses="cc-0")
    assert set(pd.read_parquet("out/manifest.parquet")["source_id"]) == {"2", "12"}
    assert result.classes["NA"].left_out == {"other_license": 2}
    assert export(dataset, "out", keywords="=1+1").rows == 2
    with pytest.raises(InputError, match="Run `audit` first"):
        export(dataset, "out", min_label_score=0.5)


def test_unchecked_export_is_reported(cli):
    create_dataset("plain", ["cat"])
    assert "unchecked" in cli("export", "out", "-d", "plain").stdout
    assert "**Unchecked.**" in Path("out/README.md").read_text()


@pytest.mark.parametrize("export_format", ["manifest", "hf", "webdataset", "folder"])
def test_text_round_trip_is_lossless(export_format):
    pd.DataFrame({"text": SPECIAL_NAMES, "label": list("ab" * 5)}).to_parquet("t.parquet")
    import_(Dataset("d"), "t.parquet")
    export(Dataset("d"), "out", format=export_format)
    import_(Dataset("destination"), "out")
    pd.testing.assert_frame_equal(Dataset("destination").to_pandas(), Dataset("d").to_pandas())


def test_torch_dataset_serves_usable_rows_to_spawned_workers(dataset):
    from torch.utils.data import DataLoader

    from candidate_data import TorchDataset

    create_dataset("d", ["cat"], first_seed=99)  # A test image, added after the check.
    rows = TorchDataset(dataset, transform=np.array)
    loader = DataLoader(rows, batch_size=None, num_workers=2, multiprocessing_context="spawn")
    served = {image.numpy().tobytes(): rows.classes[label] for image, label in loader}
    assert served == get_expected_labels(dataset)


@pytest.mark.parametrize("export_format", CONTENT_FORMATS)
def test_corrupt_shard_is_not_exported(dataset, export_format):
    (shard,) = Path("d/shards").iterdir()
    content = bytearray(shard.read_bytes())
    content[content.index(make_image(3).tobytes())] ^= 1
    shard.write_bytes(content)
    with pytest.raises(CandidateDataError, match=f"{shard.name} is damaged"):
        export(dataset, "out", format=export_format)
    assert not Path("out").exists()


@pytest.mark.parametrize("export_format", ["folder", "webdataset"])
def test_unsafe_id_is_rejected(export_format):
    with Dataset("d").open_writer() as writer:
        writer.add_row(replace(make_row(0, "cat"), id="../../../x"), from_pixels(make_image(0)))
    with pytest.raises(InputError, match="cannot name a file"):
        export(Dataset("d"), "out", format=export_format)
    assert not Path("x.png").exists()
