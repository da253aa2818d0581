import numpy as np
import pytest
from scipy.io import savemat

from candidate_data import Dataset, InputError, import_
from tests.samples import encode_image, make_image, read_column, write_images


def import_labels(source, **options):
    dataset = Dataset("d")
    import_(dataset, source, **options)
    return read_column(dataset, "label")


def test_every_visible_image_becomes_a_row(tmp_path):
    names = ["cat/a.JPG", "cat/b.jpg", "cat/deep/c.png", "train/no-extension", "loose.png"]
    directory = write_images(tmp_path / "in", {name: n for n, name in enumerate(names)})
    write_images(directory, {".hidden/x.png": 7, "cat/._a.JPG": 8})
    (directory / "cat/broken.jpg").write_text("<html>")
    (directory / "notes.md").write_text("hello")
    (directory / "cat/loop").symlink_to(directory)
    result = import_(Dataset("d"), directory)
    assert (result.found, result.kept, result.rejected, result.ignored_files) == (6, 5, 1, 1)
    assert "cat/broken.jpg" in result.rejections[0]
    actual = read_column(Dataset("d"), "label")
    assert [actual[name] for name in names] == ["cat", "cat", "cat", "train", None]


def test_other_content_under_the_same_name_is_another_row(tmp_path):
    dataset = Dataset("d")
    import_(dataset, write_images(tmp_path / "in", {"cat/a.png": 0}))
    assert import_(dataset, "in").up_to_date
    import_(dataset, write_images(tmp_path / "in", {"cat/a.png": 1}))
    stored = {dataset.image(id).tobytes() for id in dataset.to_pandas()["id"]}
    assert stored == {make_image(0).tobytes(), make_image(1).tobytes()}


def test_image_keeps_its_bytes(tmp_path):
    import_(Dataset("d"), write_images(tmp_path / "in", {"a.jpg": 0}))
    snapshot = Dataset("d").snapshot()
    assert list(snapshot.get_blobs(snapshot.kept)) == [encode_image(make_image(0), "JPEG")]


def test_directory_of_splits_gets_a_message(tmp_path):
    write_images(tmp_path / "in", {"train/cat/a.png": 0, "Test/cat/a.png": 1})
    with pytest.raises(InputError, match="holds the splits"):
        import_(Dataset("d"), "in")
    assert not Dataset("d").exists
    assert import_labels("in#split=test") == {"cat/a.png": "cat"}


def test_valid_beside_invalid_is_a_class(tmp_path):
    write_images(tmp_path / "in", {"valid/a.png": 0, "invalid/a.png": 1, "test/valid/a.png": 2})
    assert import_labels("in") == {"valid/a.png": "valid", "invalid/a.png": "invalid"}


@pytest.mark.parametrize("names", [["test/a.png"], ["cat/a.png", "train/cat/b.png"]])
def test_single_split_directory_is_not_a_class(tmp_path, names):
    write_images(tmp_path / "in", {name: seed for seed, name in enumerate(names)})
    with pytest.raises(InputError, match="#split="):
        import_labels("in")


def test_label_joins_a_class_with_the_same_normalized_name(tmp_path):
    import_labels(write_images(tmp_path / "a", {"sea_lion/1.png": 0}))
    assert set(import_labels(write_images(tmp_path / "b", {"Sea Lion/2.png": 1})).values()) == {
        "sea_lion"
    }


FIRST, SECOND = (f"ILSVRC2012_val_0000000{n}" for n in (1, 2))
DEVKIT = {"ILSVRC2012_validation_ground_truth.txt": "2\n1\n"}


@pytest.mark.parametrize(
    "files",
    [
        {"val.txt": f"{FIRST}.JPEG 65\n{SECOND}.JPEG 278\n"},
        {
            "LOC_val_solution.csv": "ImageId,PredictionString\n"
            f"{SECOND},n02119789 85 1 499 272\n{FIRST},n01751748 1 2 3 4\n"
        },
        DEVKIT | {"map_clsloc.txt": "n02119789 1 kit_fox\nn01751748 2 sea_snake\n"},
        DEVKIT | {"meta.mat": [(1, "n02119789"), (2, "n01751748")]},
    ],
)
def test_flat_imagenet_validation_directory(tmp_path, files):
    write_images(tmp_path / "val", {f"{FIRST}.JPEG": 0, f"{SECOND}.JPEG": 1})
    for name, content in files.items():
        if name == "meta.mat":
            savemat(name, {"synsets": np.array(content, [("ILSVRC2012_ID", "O"), ("WNID", "O")])})
        else:
            (tmp_path / name).write_text(content)
    assert list(import_labels("val").values()) == ["n01751748", "n02119789"]


@pytest.mark.parametrize(
    ("split", "file", "label"),
    [
        ("train", "n01443537/images/n01443537_0.JPEG", "goldfish"),
        ("val", "images/val_0.JPEG", "goldfish"),
        ("val", "images/n01443537/val_7.JPEG", "goldfish"),
        ("test", "images/test_0.JPEG", None),
    ],
)
def test_tiny_imagenet(tmp_path, split, file, label):
    write_images(tmp_path / "tiny", {f"{split}/{file}": 0, "val/.keep": 0})
    (tmp_path / "tiny/val/val_annotations.txt").write_text("val_0.JPEG\tn01443537\t0\t0\t9\t9\n")
    assert import_labels(f"tiny/{split}", classes="imagenet100") == {file: label}
