"""Memory-mapped caches: arrays computed per shard (pixels, embeddings) and large tables."""

import mmap
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from candidate_data import __version__
from candidate_data.dataset.catalog import DECODER_VERSION
from candidate_data.dataset.files import save_array_batches, write_atomically
from candidate_data.dataset.schema import compute_fingerprint
from candidate_data.dataset.shards import open_shard
from candidate_data.execution import get_current_cluster
from candidate_data.progress import ProgressBar, track_progress

ComputeBatch = Callable[[Sequence[bytes]], np.ndarray]
BATCH_ROWS = 1024


class RowArray:
    """A read-only (N, ...) array that stays on disk until indexed by an int, slice or array."""

    def __init__(self, files: list[Path], file_of_row: np.ndarray, slots: np.ndarray) -> None:
        self._files = files
        self._file_of_row = file_of_row
        self._slots = slots
        first = np.load(files[0], mmap_mode="r")
        self.shape: tuple[int, ...] = (len(slots), *first.shape[1:])
        self.dtype: np.dtype = first.dtype
        self._offsets: dict[int, int] = {}

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __getitem__(self, index: Any) -> np.ndarray:
        if isinstance(index, int | np.integer):
            return self[[index]][0]
        files, slots = self._file_of_row[index], self._slots[index]
        result = np.empty((len(slots), *self.shape[1:]), self.dtype)
        order = np.argsort(files, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(files[order])) + 1):
            if len(rows):
                result[rows] = self._map_file(int(files[rows[0]]))[slots[rows]]
        return result

    def _map_file(self, file_index: int) -> np.ndarray:
        """For one read only, which bounds resident memory and the number of open files."""
        path = self._files[file_index]
        if file_index not in self._offsets:  # `np.load` takes ten times as long as mapping alone.
            self._offsets[file_index] = np.load(path, mmap_mode="r").offset
        with path.open("rb", buffering=0) as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        values = np.frombuffer(content, self.dtype, offset=self._offsets[file_index])
        return values.reshape(-1, *self.shape[1:])


def load_or_compute_table(
    directory: Path, inputs: object, compute: Callable[[], pa.Table]
) -> pa.Table:
    """Only the latest `inputs` are cached, and none if `directory` is read-only."""
    file = directory / f"{compute_fingerprint(__version__, inputs)}.arrow"
    with suppress(OSError, pa.ArrowInvalid):
        return _map_table(file)
    table = compute()
    with suppress(OSError):
        for old in directory.glob("*"):
            old.unlink()
        with write_atomically(file) as path, pa.ipc.new_file(str(path), table.schema) as writer:
            writer.write_table(table)
        return _map_table(file)
    return table


def _map_table(file: Path) -> pa.Table:
    with pa.memory_map(str(file)) as mapped:
        return pa.ipc.open_file(mapped).read_all()


def get_shard_cache_directory(root: Path, shard: Path) -> Path:
    """It holds every array computed from `shard`, and is deleted with the shard."""
    return root.absolute() / "cache" / "shards" / shard.stem


def ensure_arrays(
    root: Path, shards: dict[Path, int], recipe: str, compute: ComputeBatch, label: str, device: str
) -> list[Path]:
    """The .npy file of `compute` for each shard, written if it is missing or truncated.

    `shards` gives the number of images in each. `device` is the one that `compute` uses.
    """
    name = f"{compute_fingerprint(recipe, DECODER_VERSION)}.npy"
    files = {shard: get_shard_cache_directory(root, shard) / name for shard in shards}
    missing = [shard for shard, file in files.items() if not _is_complete(file)]
    tasks = [(shard.absolute(), files[shard]) for shard in missing]
    with track_progress(label, sum(shards[shard] for shard in missing)) as bar:
        if cluster := get_current_cluster():
            for count in cluster.map(partial(_write_array, compute, None), tasks, device):
                bar.advance(count)
        else:
            for task in tasks:
                _write_array(compute, bar, task)
    return list(files.values())


def _is_complete(file: Path) -> bool:
    try:
        np.load(file, mmap_mode="r")
    except (FileNotFoundError, ValueError, EOFError):
        return False
    return True


def _write_array(compute: ComputeBatch, bar: ProgressBar | None, task: tuple[Path, Path]) -> int:
    shard, target = task
    images = open_shard(shard)

    def compute_batches() -> Iterator[np.ndarray]:
        for start in range(0, len(images), BATCH_ROWS):
            batch = compute(images[start : start + BATCH_ROWS].to_pylist())
            yield batch
            if bar:
                bar.advance(len(batch))

    save_array_batches(target, len(images), compute_batches())
    return len(images)
