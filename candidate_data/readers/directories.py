"""Directories of images: flat, in class directories, or in an ImageNet layout."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from candidate_data.classes.wordnet import WNID
from candidate_data.errors import InputError
from candidate_data.images import EncodedImage, UnreadableImageError
from candidate_data.readers.imagenet import read_validation_labels
from candidate_data.readers.items import AbsentSourceError, Contents, Item, ReadRequest, Role
from candidate_data.readers.labels import create_class_specs
from candidate_data.readers.splits import TEST_SPLITS, TRAINING_SPLITS

log = logging.getLogger(__name__)

# Also formats that cannot be decoded, so that such files are rejected by name and not ignored.
IMAGE_SUFFIXES = {
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".ppm",
    ".pgm", ".heic", ".heif", ".avif", ".jxl", ".jp2", ".svg", ".psd", ".dng", ".cr2", ".nef",
    ".arw",
}  # fmt: skip
SPLIT_NAMES = {*TRAINING_SPLITS, *TEST_SPLITS, "val", "valid", "validation", "dev", "eval"}
SNIFF_BYTES = 2**20


def can_read(path: Path) -> bool:
    return path.is_dir()


def read_contents(request: ReadRequest) -> Contents:
    directories = _list_directories(request.path)
    split = request.match_split(directories) if request.split else None
    root = request.path / (split or "")
    images, ignored = find_images(root)
    if split:
        other_splits = [n for n in directories if n != split and n.lower() in SPLIT_NAMES]
    else:
        images, other_splits = _select_images(root, images, request.role)
    if not images:
        raise AbsentSourceError(
            f"{root} holds no images. Name a directory of images, or a table or array file itself."
        )
    wnids_by_stem = read_validation_labels(root, images)
    # A single images/ directory, as in Tiny ImageNet's test set, is a wrapper and not a class.
    wrappers = ["images"] if all(name.startswith("images/") for name in images) else []
    wrappers += [] if split else find_splits(root)
    labels = [_get_label(name, wrappers, wnids_by_stem) for name in images]

    def iter_items() -> Iterator[Item]:
        for name, label in zip(images, labels, strict=True):
            source_id = _escape_filename(name)
            yield Item(source_id, label, image=root / name, key=source_id)

    classes, ignored = create_class_specs(labels), list(map(_escape_filename, ignored))
    return Contents(
        iter_items, len(images), classes, split, ignored_files=ignored, other_splits=other_splits
    )


def find_images(root: Path) -> tuple[list[str], list[str]]:
    """The relative paths of the images under `root`, and of its other visible files."""
    images: list[str] = []
    others: list[str] = []
    for name in sorted(_walk_files(root, "", frozenset())):
        is_image = Path(name).suffix.lower() in IMAGE_SUFFIXES or _is_image_file(root / name)
        (images if is_image else others).append(name)
    return images, others


def _walk_files(directory: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[str]:
    real = directory.resolve()
    if real in ancestors:  # A symbolic link cycle.
        return
    with os.scandir(directory) as entries:
        visible = [entry for entry in entries if not _is_hidden(entry.name)]
    for entry in visible:
        if entry.is_dir():
            yield from _walk_files(Path(entry.path), f"{prefix}{entry.name}/", ancestors | {real})
        else:
            yield prefix + entry.name


def _is_image_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(SNIFF_BYTES)
    try:
        EncodedImage(start)
    except UnreadableImageError as error:
        return error.reason == "too_large"
    return True


def find_splits(root: Path) -> list[str]:
    """The subdirectories of `root` that are splits, as opposed to classes."""
    directories = _list_directories(root)
    splits = [name for name in directories if name.lower() in SPLIT_NAMES]
    siblings = set(directories) - set(splits)
    if any(name.lower().endswith("valid") for name in siblings):  # The classes valid and invalid.
        splits = [name for name in splits if name.lower() != "valid"]
    if len(splits) == 1 and splits[0].lower() in TRAINING_SPLITS:
        # Without class directories inside it, train is a class of vehicles.
        children = set(_list_directories(root / splits[0]))
        return splits if (children & siblings if siblings else children) else []
    return splits


def _select_images(root: Path, images: list[str], role: Role) -> tuple[list[str], list[str]]:
    """The `images` that `role` reads without `#split=`, and the splits that it skips."""
    splits = find_splits(root)
    prefixes = tuple(f"{name}/" for name in splits)
    unassigned = [name for name in images if not name.startswith(prefixes)]
    training_splits = [name for name in splits if name.lower() in TRAINING_SPLITS]
    is_single_test_split = not unassigned and len(splits) == 1 and not training_splits
    if len(unassigned) == len(images) or (role != "train" and is_single_test_split):
        return images, []
    if training_splits or not unassigned or role == "test":
        example = min(splits, key=lambda name: (name in training_splits) != (role == "train"))
        raise InputError(
            f"{root} holds the splits {', '.join(splits)}, not classes. "
            f"Name one of them, such as {root}#split={example}."
        )
    if role == "predict":
        return images, []
    log.warning(
        f"Skipped {len(images) - len(unassigned):,} images in the split directories of {root}: "
        f"{', '.join(splits)}. #split= selects one. If one is a class, rename it."
    )
    return unassigned, splits


def _list_directories(root: Path) -> list[str]:
    return sorted(p.name for p in root.iterdir() if p.is_dir() and not _is_hidden(p.name))


def _get_label(name: str, wrappers: list[str], wnids_by_stem: dict[str, str]) -> str | None:
    *directories, file = name.split("/")
    if directories and directories[0] in wrappers:
        del directories[0]
    wnid = next(filter(WNID.fullmatch, directories), wnids_by_stem.get(file.partition(".")[0]))
    return wnid or (_escape_filename(directories[0]) if directories else None)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "desktop.ini")


def _escape_filename(name: str) -> str:
    """File names need not be valid UTF-8, but Parquet text must."""
    return os.fsencode(name).decode(errors="backslashreplace")
