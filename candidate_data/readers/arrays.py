"""NumPy files of images, streamed: .npz archives and .npy files with a labels file beside them."""

import logging
import math
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from candidate_data.dataset import ClassSpec
from candidate_data.errors import InputError
from candidate_data.images import MAX_PIXELS, depth
from candidate_data.readers.items import Contents, Item, ReadRequest, to_text
from candidate_data.readers.labels import UnusableLabelsError, create_class_specs, decode_labels
from candidate_data.readers.splits import reject_opposite_split, select_split_rows

log = logging.getLogger(__name__)

IMAGE_KEYS = ("images", "image", "x", "data", "imgs", "arr_0")
LABEL_KEYS = ("class_name", "labels", "label", "y", "targets", "arr_1")
NAME_KEYS = ("class_names", "classes", "label_names")
CHUNK_BYTES = 2**24
MAX_LABEL_BYTES = 2**31


@dataclass(frozen=True)
class StoredArray:
    """A .npy file, or one member of an archive."""

    path: Path
    member: str | None = None

    def __str__(self) -> str:
        return f"{self.path}:{self.member}" if self.member else str(self.path)

    @contextmanager
    def _open_data(self) -> Iterator[tuple[IO[bytes], tuple[int, ...], bool, np.dtype]]:
        try:
            source = zipfile.Path(self.path, self.member) if self.member else self.path
            with source.open("rb") as file:
                is_version_1 = npy.read_magic(file) == (1, 0)
                read = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
                shape, fortran, dtype = read(file)
                if dtype.hasobject:
                    raise ValueError("it holds pickled objects; save plain numbers or strings")
                yield file, shape, fortran, dtype
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{self} cannot be read as an array: {error}.") from None

    @property
    def shape(self) -> tuple[int, ...]:
        with self._open_data() as (_, shape, _, _):
            return shape

    def load_values(self) -> np.ndarray:
        with self._open_data() as (file, shape, fortran, dtype):
            size = math.prod(shape) * dtype.itemsize
            if size > MAX_LABEL_BYTES:
                raise ValueError("over 2 GB must be C-ordered images")
            values = np.frombuffer(file.read(size), dtype)
            return values.reshape(shape, order="F" if fortran else "C")

    def iter_chunks(self) -> Iterator[np.ndarray]:
        with self._open_data() as (file, shape, fortran, dtype):
            row_bytes = math.prod(shape[1:]) * dtype.itemsize
            step = max(CHUNK_BYTES // row_bytes, 1)
            for start in range(0, 0 if fortran else shape[0], step):
                count = min(step, shape[0] - start)
                yield np.frombuffer(file.read(count * row_bytes), dtype).reshape(count, *shape[1:])
        if fortran:
            yield self.load_values()


def can_read(path: Path) -> bool:
    return path.name.lower().endswith((".npz", ".npy"))


def read_contents(request: ReadRequest) -> Contents:
    path = request.path
    if path.name.lower().endswith(".npz"):
        return _read_npz(request)
    request.reject_split()
    labels = path.with_name(re.sub(r"(data|images)(?=\.npy$)", "labels", path.name))
    has_labels = labels != path and labels.is_file() and not request.columns.unlabelled
    return read_arrays(StoredArray(path), StoredArray(labels) if has_labels else None)


def _read_npz(request: ReadRequest) -> Contents:
    path, columns = request.path, request.columns
    try:
        with zipfile.ZipFile(path) as archive:
            members = {Path(n).stem.lower(): StoredArray(path, n) for n in archive.namelist()}
    except zipfile.BadZipFile:
        raise InputError(f"{path} is not an .npz file, or is truncated.") from None

    def find_array(keys: Sequence[str], split: str | None = None) -> StoredArray | None:
        names = [n for k in keys for n in ((f"{k}_{split}", f"{split}_{k}") if split else (k,))]
        return next((members[name] for name in names if name in members), None)

    words = sorted({word for name in members for word in name.split("_")})
    splits = [word for word in words if find_array(IMAGE_KEYS, word)]
    split, row_mask, other_splits = None, None, None
    if "split" in members and find_array(IMAGE_KEYS):
        values = members["split"].load_values().ravel().tolist()
        row_mask, other_splits = select_split_rows(request, values)
    elif request.split:
        split = request.match_split(splits)
    elif splits and not find_array(IMAGE_KEYS):
        if len(splits) > 1 and request.default_split not in splits:
            raise InputError(f"{path} holds {', '.join(splits)}. Add #split={splits[0]}.")
        split = request.default_split if len(splits) > 1 else splits[0]
        reject_opposite_split(request, split)
        log.info("Reading the %s split of %s; #split= selects another.", split, path)
    images, names = find_array(IMAGE_KEYS, split), find_array(NAME_KEYS)
    if images is None:
        held = ", ".join(members) or "nothing"
        raise InputError(f"{path} holds {held}. Name its arrays `images` and `labels`.")
    class_names = [to_text(name) or "" for name in names.load_values().tolist()] if names else ()
    labels = find_array([columns.label.lower()] if columns.label else LABEL_KEYS, split)
    if columns.label and not labels:
        raise InputError(f"{path} has no array {columns.label!r}. It holds {', '.join(members)}.")
    contents = read_arrays(images, None if columns.unlabelled else labels, class_names, row_mask)
    other_splits = other_splits or [name for name in splits if name != split]
    split = split if len(splits) > 1 else None
    return replace(contents, split=split, other_splits=other_splits, has_columns=True)


def read_arrays(
    images: StoredArray,
    labels: StoredArray | None,
    class_names: Sequence[str] = (),
    row_mask: Sequence[bool] | None = None,
) -> Contents:
    shape = images.shape
    if len(shape) < 2 or 0 in shape or math.prod(shape[1:]) > 4 * MAX_PIXELS:
        raise InputError(f"{images} has shape {shape}; images are (N, height, width, 3).")
    names = _read_labels(labels, shape[0], class_names) if labels else [None] * shape[0]
    selected = [True] * shape[0] if row_mask is None else row_mask
    if len(selected) != shape[0]:
        raise InputError(f"{images} has {shape[0]} images, but `split` has {len(selected)} values.")

    def iter_items() -> Iterator[Item]:
        rows = enumerate(zip(_read_images(images), names, strict=True))
        for index, ((pixels, unstretched), label) in compress(rows, selected):
            yield Item(str(index), label, image=pixels, unstretched_image=unstretched)

    classes = create_class_specs(compress(names, selected), list(map(ClassSpec, class_names)))
    return Contents(iter_items, sum(selected), classes)


def _read_labels(labels: StoredArray, image_count: int, names: Sequence[str]) -> list[str | None]:
    try:
        values = labels.load_values()
    except InputError as error:
        raise UnusableLabelsError(str(error)) from None
    if values.ndim == 2 and values.shape[1] > 1 and np.isin(values, (0, 1)).all():
        values = np.where(values.sum(axis=1) == 1, values.argmax(axis=1), np.nan)  # One-hot.
    if values.size != image_count:
        raise InputError(f"{labels} has {values.size:,} labels for {image_count:,} images.")
    return decode_labels(values.ravel().tolist(), names, labels)


def _read_images(images: StoredArray) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """Each row's `Item.image` and `Item.unstretched_image`."""
    value_range, plain_range = _find_ranges(images)
    is_stretched = plain_range not in (None, value_range)
    for chunk in images.iter_chunks():
        for samples in _to_rgb(chunk, images):
            unstretched = depth.to_uint8(samples, plain_range) if is_stretched else None
            yield depth.to_uint8(samples, value_range), unstretched


def _find_ranges(images: StoredArray) -> tuple[depth.Range | None, depth.Range | None]:
    """The nominal range of the whole array, and 0..1 or 0..255 if that holds all its values.

    Without a nominal range, each image gets its own. A range measured on the whole array would
    give an image other pixels, and so another id, whenever other rows change.
    """
    extremes, values = [], []
    row_count = images.shape[0]
    for chunk in images.iter_chunks():
        if chunk.dtype == np.uint8:
            return (0, 255), (0, 255)
        if chunk.dtype.kind not in "fiu":
            raise InputError(f"{images} holds {chunk.dtype} values. Save the images as uint8.")
        extremes.append(depth.get_extremes(chunk))
        values.append(depth.sample_values(chunk, depth.SAMPLE_COUNT * len(chunk) // row_count + 1))
    low, high = depth.get_extremes(np.array(extremes))
    plain_range = (0, 1) if values[0].dtype.kind == "f" and high <= 1 else (0, 255)
    nominal_range = depth.find_nominal_range(np.concatenate(values), (low, high))
    return nominal_range, plain_range if 0 <= low <= high <= 255 else None


def _to_rgb(chunk: np.ndarray, array: StoredArray) -> np.ndarray:
    if chunk.shape[1:] == (3072,):  # CIFAR's rows.
        chunk = chunk.reshape(-1, 3, 32, 32)
    if chunk.ndim == 3:
        chunk = chunk[..., None]
    if chunk.ndim == 4 and chunk.shape[3] not in (1, 3) and chunk.shape[1] in (1, 3):
        chunk = chunk.transpose(0, 2, 3, 1)
    if chunk.ndim != 4 or chunk.shape[3] not in (1, 3):
        raise InputError(f"{array} has shape {array.shape}; images are (N, height, width, 3).")
    return np.broadcast_to(chunk, (*chunk.shape[:3], 3))
