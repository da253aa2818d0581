"""The texts of some rows, converted to Python strings on access."""

from collections.abc import Sequence
from typing import overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


class RowTexts(Sequence[str]):
    def __init__(self, column: pa.ChunkedArray, indices: np.ndarray) -> None:
        self._column = column
        self._indices = indices

    def __len__(self) -> int:
        return len(self._indices)

    def get_byte_lengths(self) -> np.ndarray:
        return pc.binary_length(self._column).take(self._indices).to_numpy()

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice | np.ndarray) -> list[str]: ...
    def __getitem__(self, index: int | slice | np.ndarray) -> str | list[str]:
        if isinstance(index, int):
            return self[np.array([index])][0]
        return self._column.take(self._indices[index]).to_pylist()
