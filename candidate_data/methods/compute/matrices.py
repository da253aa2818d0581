"""Arrays with one row per item, computed in chunks if they are too large for memory.

The class scores of 1.45 million rows in 1,000 classes would take 5.8 GB.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from candidate_data.methods.compute.batches import split_into_slices
from candidate_data.progress import track_progress

MAX_MATERIALIZED_CELLS = 2**26
CHUNK_ROWS = 4096


class Matrix(Protocol):
    """An (N, ...) array, or an object that returns its rows for a slice or an index array."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    def __len__(self) -> int: ...
    def __getitem__(self, rows: Any, /) -> np.ndarray: ...


@dataclass(frozen=True)
class LazyMatrix:
    """A float32 matrix that calls `compute_rows` with the row indices on every read."""

    shape: tuple[int, int]
    compute_rows: Callable[[np.ndarray], np.ndarray]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        indices = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        if 0 < len(indices) <= CHUNK_ROWS:
            return np.asarray(self.compute_rows(indices), np.float32)
        result = np.empty((len(indices), self.shape[1]), np.float32)
        for part in iterate_chunks(len(indices)):
            result[part] = self.compute_rows(indices[part])
        return result

    def materialize_if_small(self, max_cells: int | None = None) -> Matrix:
        is_small = self.shape[0] * self.shape[1] <= (max_cells or MAX_MATERIALIZED_CELLS)
        return self[:] if is_small else self


def iterate_chunks(row_count: int, description: str = "Processing rows") -> Iterator[slice]:
    with track_progress(description, row_count) as bar:
        for part in split_into_slices(row_count, CHUNK_ROWS):
            yield part
            bar.advance(part.stop - part.start)


def select_rows(matrix: Matrix, rows: np.ndarray) -> LazyMatrix:
    """`matrix[rows]`, without the copy."""
    return LazyMatrix((len(rows), matrix.shape[1]), lambda indices: matrix[rows[indices]])


def map_rows(function: Callable[[np.ndarray], np.ndarray], matrix: Matrix) -> LazyMatrix:
    """`function(matrix)`, for a row-wise `function` that preserves the column count."""
    return LazyMatrix((len(matrix), matrix.shape[1]), lambda rows: function(matrix[rows]))


def compute_row_metrics(
    function: Callable[..., tuple[np.ndarray, ...]], matrix: Matrix, *columns: np.ndarray
) -> list[np.ndarray]:
    """The (N,) arrays of `function(matrix, *columns)`, for a row-wise `function`."""
    parts = [
        function(matrix[rows], *(column[rows] for column in columns))
        for rows in iterate_chunks(len(matrix), "Scoring rows")
    ]
    return [np.concatenate(metric) for metric in zip(*parts, strict=True)]


def compute_row_metric(
    function: Callable[..., np.ndarray], matrix: Matrix, *columns: np.ndarray
) -> np.ndarray:
    """`compute_row_metrics`, for a `function` that returns one array."""
    return compute_row_metrics(lambda *parts: (function(*parts),), matrix, *columns)[0]


def compute_column_means(*matrices: Matrix) -> np.ndarray:
    """The column means of the vertical concatenation of `matrices`."""
    total = np.zeros(matrices[0].shape[1])
    for matrix in matrices:
        for rows in iterate_chunks(len(matrix)):
            total += matrix[rows].sum(axis=0, dtype=np.float64)
    return (total / sum(map(len, matrices))).astype(np.float32)


def sample_row_indices(row_count: int, max_count: int) -> np.ndarray:
    """All row indices, or a deterministic sample of `max_count` of them."""
    if row_count <= max_count:
        return np.arange(row_count)
    return np.random.default_rng(0).choice(row_count, max_count, replace=False)
