"""CIFAR-10 and CIFAR-100, in the Python or binary version, packed or unpacked."""

import codecs
import io
import logging
import pickle
import re
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from candidate_data.dataset import ClassSpec
from candidate_data.errors import InputError
from candidate_data.readers.items import Contents, Item, ReadRequest, to_text
from candidate_data.readers.labels import decode_labels

log = logging.getLogger(__name__)

CIFAR10_NAMES = (
    "airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck",
)  # fmt: skip
BATCH_NAME = re.compile(r"(?:(?P<train>data_batch_\d|train)|(?P<test>test_batch|test))(?:\.bin)?")
NAME_FILES = ("batches.meta", "meta", "batches.meta.txt", "fine_label_names.txt")
MAX_UNPACKED_BYTES = 2**30  # The real archives unpack to under 200 MB.
_NUMPY_GLOBALS = ("_reconstruct", "_frombuffer", "ndarray", "dtype")
# What parsing raises for a malformed file.
PARSE_ERRORS = (
    tarfile.TarError, zlib.error, pickle.PickleError, OSError, EOFError, ValueError, LookupError,
    TypeError, AttributeError, OverflowError, MemoryError,
)  # fmt: skip


def can_read(path: Path) -> bool:
    if path.is_dir():
        return any(_get_batch_split(file.name) and file.is_file() for file in path.iterdir())
    return path.name.lower().endswith((".tar", ".tar.gz", ".tgz"))


def read_contents(request: ReadRequest) -> Contents:
    path = request.path
    try:
        files = _read_files(path)
        splits = sorted(set(filter(None, map(_get_batch_split, files))))
        if not splits:
            raise InputError(f"{path} is not a CIFAR archive. Unpack it and name the directory.")
        split = request.match_split(splits) if request.split else splits[0]
        if not request.split and len(splits) > 1:
            split = request.default_split
            log.info("Reading the %s split of %s; #split= selects the other.", split, path)
        names = _read_class_names(files)
        batches = [_parse_batch(n, files[n]) for n in sorted(files) if _get_batch_split(n) == split]
        labels = decode_labels([label for batch in batches for label in batch[1]], names, path)
    except (InputError, FileNotFoundError, PermissionError):
        raise
    except PARSE_ERRORS as error:
        raise InputError(f"{path} is not a valid CIFAR archive ({error}). Get it again.") from None

    def iter_items() -> Iterator[Item]:
        rows = (row for images, _, words in batches for row in zip(images, words, strict=True))
        for index, (pixels, keyword) in enumerate(rows):
            yield Item(str(index), labels[index], (keyword,) if keyword else (), pixels)

    return Contents(iter_items, len(labels), [ClassSpec(name) for name in names], split)


def _get_batch_split(name: str) -> str | None:
    match = BATCH_NAME.fullmatch(name)
    return match.lastgroup if match else None


def _is_needed(name: str) -> bool:
    return name in NAME_FILES or _get_batch_split(name) is not None


def _read_files(path: Path) -> dict[str, bytes]:
    if path.is_dir():
        return {file.name: file.read_bytes() for file in path.iterdir() if _is_needed(file.name)}
    files = {}
    with tarfile.open(path) as archive:
        for member in archive:
            if member.offset_data + member.size > MAX_UNPACKED_BYTES:
                raise InputError(f"{path} unpacks to over 1 GB. Unpack it and name the directory.")
            name = PurePosixPath(member.name).name
            if member.isfile() and _is_needed(name) and (file := archive.extractfile(member)):
                files[name] = file.read()
    return files


def _read_class_names(files: dict[str, bytes]) -> list[str]:
    name = next((name for name in NAME_FILES if name in files), None)
    if name is None:
        return list(CIFAR10_NAMES) if any("batch" in name for name in files) else []
    if name.endswith(".txt"):
        return files[name].decode().split()
    meta = _unpickle_dict(files[name])
    return [to_text(n) or "" for n in meta.get("label_names") or meta["fine_label_names"]]


def _parse_batch(name: str, content: bytes) -> tuple[np.ndarray, list[int], list[str | None]]:
    """(N, 32, 32, 3) pixels, their labels, and the keywords in their file names."""
    if name.endswith(".bin"):
        label_bytes = 1 if "batch" in name else 2  # CIFAR-100: coarse, then fine.
        records = np.frombuffer(content, np.uint8).reshape(-1, label_bytes + 3072)
        flat, labels, files = records[:, label_bytes:], records[:, label_bytes - 1].tolist(), None
    else:
        batch = _unpickle_dict(content)
        flat, files = batch["data"].to_array(), batch.get("filenames")
        labels = [int(label) for label in batch.get("labels") or batch["fine_labels"]]
    matches = [re.fullmatch(r"(.+)_s_\d+\.png", to_text(file) or "") for file in files or labels]
    if not len(flat) == len(labels) == len(matches):
        raise ValueError(f"{name} has {len(flat)} images and {len(labels)} labels")
    pixels = flat.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return pixels, labels, [match and match[1] for match in matches]


class _ArrayStub:
    """Replaces NumPy's classes, so that a pickle only yields its raw bytes."""

    def __init__(self, *arguments: Any) -> None:
        self.raw = arguments[0]

    def __setstate__(self, state: tuple) -> None:
        self.raw = state[-1]

    def to_array(self) -> np.ndarray:
        raw = self.raw.encode("latin1") if isinstance(self.raw, str) else self.raw
        return np.frombuffer(raw, np.uint8).reshape(-1, 3072)


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):
            return lambda text, _: codecs.encode(text, "latin1")
        if module.startswith("numpy") and name in _NUMPY_GLOBALS:
            return _ArrayStub
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")


def _unpickle_dict(content: bytes) -> dict[str | None, Any]:
    loaded = _RestrictedUnpickler(io.BytesIO(content), encoding="latin1").load()
    return {to_text(key): value for key, value in loaded.items()}
