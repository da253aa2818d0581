"""Atomic writes, and content-addressed files that are verified on reading."""

import hashlib
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout
from pydantic import BaseModel

from candidate_data.errors import CandidateDataError

FileSignature = tuple[int, int, int]  # Inode, size, modification time.


class FileRef(BaseModel, frozen=True):
    """An immutable file, by its path inside the dataset."""

    path: str
    sha256: str
    bytes: int
    rows: int


class CorruptFileError(CandidateDataError):
    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(path, problem)

    def __str__(self) -> str:
        path, problem = self.args
        return f"{path} is {problem}. Restore it from a copy; `verify` lists all damaged files."


@contextmanager
def add_path_to_os_error(path: Path) -> Iterator[None]:
    """The OSError of a failed write, as on a full disk, has no `filename`."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename is None:
            error.filename = str(path)
        raise


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `target` once written and on disk."""
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with add_path_to_os_error(target):
            yield temporary
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        with suppress(OSError):
            temporary.unlink()


def save_array_batches(target: Path, row_count: int, batches: Iterable[np.ndarray]) -> None:
    """Write the concatenated `batches`, which have `row_count` rows in all, as a .npy file."""
    with write_atomically(target) as temporary, temporary.open("wb") as file:
        for batch in map(np.ascontiguousarray, batches):
            if not file.tell():
                header = np.lib.format.header_data_from_array_1_0(batch)
                header["shape"] = (row_count, *batch.shape[1:])
                np.lib.format.write_array_header_1_0(file, header)
            file.write(batch.data)


@contextmanager
def lock_or_raise(lock_file: Path, error_message: str) -> Iterator[None]:
    try:
        lock = FileLock(lock_file).acquire(blocking=False)
    except Timeout:
        raise CandidateDataError(error_message) from None
    with lock:
        yield


def get_file_signature(path: Path) -> FileSignature | None:
    """It changes when the file is modified or replaced. None if there is no file."""
    if not path.exists():
        return None
    stat = path.stat()
    return stat.st_ino, stat.st_size, stat.st_mtime_ns


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def store_file(root: Path, directory: str, suffix: str, data: pa.Buffer, row_count: int) -> FileRef:
    """Write `data` to a file in `root / directory` that is named after its hash."""
    sha256 = hashlib.sha256(data).hexdigest()
    path = f"{directory}/{sha256[:24]}{suffix}"
    with write_atomically(root / path) as temporary:
        temporary.write_bytes(data)
    return FileRef(path=path, sha256=sha256, bytes=len(data), rows=row_count)


def store_table(root: Path, directory: str, table: pa.Table) -> FileRef:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd")
    return store_file(root, directory, ".parquet", sink.getvalue(), table.num_rows)


class StoredTable:
    """Read at once, as a later commit may delete the file; checked and parsed on first use."""

    def __init__(self, root: Path, ref: FileRef) -> None:
        self._path = root / ref.path
        self._sha256 = ref.sha256
        try:
            self._content = self._path.read_bytes()
        except FileNotFoundError:
            raise CorruptFileError(self._path, "missing") from None

    @cached_property
    def table(self) -> pa.Table:
        # An undetected bit flip could change a label or clear an overlap.
        if hashlib.sha256(self._content).hexdigest() != self._sha256:
            raise CorruptFileError(self._path, "damaged")
        table = pq.ParquetFile(pa.BufferReader(self._content)).read()
        self._content = b""
        return table


def load_table(root: Path, ref: FileRef) -> pa.Table:
    return StoredTable(root, ref).table
