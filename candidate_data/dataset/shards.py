"""Image shards: Arrow IPC files with one binary column, read through a memory map."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Any, Self, overload

import numpy as np
import pyarrow as pa

from candidate_data.dataset import files
from candidate_data.dataset.files import CorruptFileError, FileSignature, hash_file
from candidate_data.progress import track_progress

SHARD_SCHEMA = pa.schema({"image": pa.large_binary()})
MAX_OPEN_SHARDS = 4096  # Memory maps, not file descriptors; Linux allows 65,530.
_MISSING = "missing (or `remove` has just rewritten it: run again)"

_verified_signatures: dict[Path, FileSignature | None] = {}


def store_shard(root: Path, images: Sequence[bytes]) -> files.FileRef:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, SHARD_SCHEMA) as writer:
        writer.write_batch(pa.record_batch([pa.array(images, pa.large_binary())], SHARD_SCHEMA))
    return files.store_file(root, "shards", ".arrow", sink.getvalue(), len(images))


def verify_shard(path: Path) -> None:
    """Compare a shard with the hash in its name, once in each process while it is unmodified."""
    try:
        signature = files.get_file_signature(path)
        if signature is None or _verified_signatures.get(path) != signature:
            if not hash_file(path).startswith(path.stem):
                raise CorruptFileError(path, "damaged")
            _verified_signatures[path] = signature
    except FileNotFoundError:
        raise CorruptFileError(path, _MISSING) from None


def open_shard(path: Path) -> pa.Array:
    """The only reader of shards, so that no caller gets unverified bytes."""
    verify_shard(path)
    try:
        with pa.memory_map(str(path)) as file:
            images = pa.ipc.open_file(file).get_batch(0).column(0)
        images.validate(full=True)
    except FileNotFoundError:
        raise CorruptFileError(path, _MISSING) from None
    except (pa.ArrowInvalid, OSError):
        raise CorruptFileError(path, "damaged") from None
    return images


class Blobs(Sequence[bytes]):
    """The stored bytes of some rows, read on demand. It can be sent to worker processes."""

    def __init__(self, shards: list[Path], shard_of_row: np.ndarray, slots: np.ndarray) -> None:
        self._shards = shards
        self._shard_of_row = shard_of_row
        self._slots = slots
        self._open_shard = lru_cache(MAX_OPEN_SHARDS)(lambda index: open_shard(shards[index]))

    def __reduce__(self) -> tuple[Any, ...]:
        signatures = {path: _verified_signatures.get(path) for path in self._shards}
        return Blobs, (self._shards, self._shard_of_row, self._slots), signatures

    def __setstate__(self, signatures: dict[Path, FileSignature | None]) -> None:
        _verified_signatures.update({path: value for path, value in signatures.items() if value})

    def verify_shards(self) -> Self:
        """Verify every shard now, in parallel. Worker processes then inherit the result."""
        progress = track_progress("Verifying images", len(self._shards))
        with progress as bar, ThreadPoolExecutor(pa.cpu_count()) as pool:
            for _ in pool.map(verify_shard, self._shards):
                bar.advance()
        return self

    def __len__(self) -> int:
        return len(self._slots)

    def __iter__(self) -> Iterator[bytes]:
        return map(self.__getitem__, range(len(self)))

    @overload
    def __getitem__(self, index: int) -> bytes: ...
    @overload
    def __getitem__(self, index: slice) -> list[bytes]: ...
    def __getitem__(self, index: int | slice) -> bytes | list[bytes]:
        if isinstance(index, slice):
            return [self[row_index] for row_index in range(len(self))[index]]
        images = self._open_shard(int(self._shard_of_row[index]))
        return images[int(self._slots[index])].as_py()
