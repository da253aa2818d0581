"""The label files that come with flat ImageNet and Tiny ImageNet validation directories."""

from collections.abc import Callable, Sequence
from pathlib import Path

from candidate_data.classes.wordnet import load_imagenet_classes
from candidate_data.csv_files.reading import read_delimited, read_lines
from candidate_data.errors import InputError


def read_validation_labels(root: Path, images: Sequence[str]) -> dict[str, str]:
    """WordNet ids by file stem, from a label file in `root` or a few directories above it."""
    first = Path(images[0]).name
    for prefix, name, read in LABEL_FILES:
        path = _find_nearby_file(root, name) if first.startswith(prefix) else None
        if path:
            try:
                return read(path)
            except (ValueError, LookupError, AttributeError) as error:
                raise InputError(f"{path} is not in its published format: {error}") from None
    return {}


def _find_nearby_file(directory: Path, name: str) -> Path | None:
    real_path = directory.resolve()
    candidates = [directory, *real_path.parents[:4], *real_path.parent.glob("*devkit*/data")]
    return next((path / name for path in candidates if (path / name).is_file()), None)


def _read_fields(path: Path) -> list[list[str]]:
    return [line.split() for line in read_lines(path) if line.strip()]


def _read_tiny_imagenet_labels(path: Path) -> dict[str, str]:
    return {Path(file).stem: wnid for file, wnid, *_ in _read_fields(path)}


def _read_kaggle_labels(path: Path) -> dict[str, str]:
    table = read_delimited(path, ("imageid", "predictionstring"))
    return {row["imageid"]: row["predictionstring"].split()[0] for row in table.to_pylist()}


def _read_caffe_labels(path: Path) -> dict[str, str]:
    wnids = dict(enumerate(sorted(load_imagenet_classes())))
    return {Path(file).stem: wnids[int(index)] for file, index in _read_fields(path)}


def _read_devkit_labels(path: Path) -> dict[str, str]:
    """The devkit numbers its classes in an order of its own, which only its other files give."""
    if mapping := _find_nearby_file(path.parent, "map_clsloc.txt"):
        wnids = {int(number): wnid for wnid, number, *_ in _read_fields(mapping)}
    elif meta := _find_nearby_file(path.parent, "meta.mat"):
        from scipy.io import loadmat

        synsets = loadmat(meta, squeeze_me=True)["synsets"]
        wnids = {int(synset["ILSVRC2012_ID"]): str(synset["WNID"]) for synset in synsets}
    else:
        raise InputError("it needs the devkit's meta.mat or map_clsloc.txt beside it.")
    numbers = enumerate(_read_fields(path), start=1)
    return {f"ILSVRC2012_val_{line:08d}": wnids[int(number)] for line, (number,) in numbers}


LABEL_FILES: tuple[tuple[str, str, Callable[[Path], dict[str, str]]], ...] = (
    ("val_", "val_annotations.txt", _read_tiny_imagenet_labels),
    ("ILSVRC2012_val_", "LOC_val_solution.csv", _read_kaggle_labels),
    ("ILSVRC2012_val_", "val.txt", _read_caffe_labels),
    ("ILSVRC2012_val_", "ILSVRC2012_validation_ground_truth.txt", _read_devkit_labels),
)
