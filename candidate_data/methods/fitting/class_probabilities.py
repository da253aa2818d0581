"""Class probabilities of every training row, in memory that is bounded for any class count."""

import torch
from torch import Tensor

from candidate_data.methods.compute.matrices import LazyMatrix, Matrix, iterate_chunks

MAX_DENSE_CELLS, MAX_DENSE_CLASSES = 2**26, 64
TOP_CLASS_COUNT = 16


class ClassProbabilityBuffer:
    """(N, C), initially zero. Above both MAX_DENSE limits, a row stores its TOP_CLASS_COUNT largest
    probabilities, and the remainder of its sum is spread evenly over the other classes."""

    def __init__(self, row_count: int, class_count: int, device: torch.device) -> None:
        self.class_count = class_count
        is_small = row_count * class_count <= MAX_DENSE_CELLS
        self._is_dense = is_small or class_count <= MAX_DENSE_CLASSES
        width = class_count if self._is_dense else 2 * TOP_CLASS_COUNT + 1
        dtype = torch.half if self._is_dense else torch.float
        self.packed = torch.zeros(row_count, width, dtype=dtype, device=device)

    @classmethod
    def from_matrix(cls, matrix: Matrix, device: torch.device) -> "ClassProbabilityBuffer":
        buffer = cls(len(matrix), matrix.shape[1], device)
        for rows in iterate_chunks(len(matrix), "Preparing targets"):
            buffer[rows] = torch.tensor(matrix[rows], device=device)
        return buffer

    def __getitem__(self, rows: Tensor | slice) -> Tensor:
        packed = self.packed[rows]
        if self._is_dense:
            return packed.float()
        classes, values, others = packed.split(TOP_CLASS_COUNT, dim=1)
        return others.repeat(1, self.class_count).scatter_(1, classes.long(), values)

    def __setitem__(self, rows: Tensor | slice, probabilities: Tensor) -> None:
        if not self._is_dense:
            values, classes = probabilities.topk(TOP_CLASS_COUNT, sorted=False)
            rest = (probabilities.sum(1, keepdim=True) - values.sum(1, keepdim=True)).clamp(min=0)
            others = rest / (self.class_count - TOP_CLASS_COUNT)
            probabilities = torch.cat([classes.float(), values, others], dim=1)
        self.packed[rows] = probabilities.to(self.packed.dtype)

    def blend_rows(self, rows: Tensor, probabilities: Tensor, weight: float) -> None:
        self[rows] = self[rows].lerp_(probabilities, weight)

    def to_matrix(self) -> Matrix:
        if self._is_dense:
            return self.packed.cpu().numpy()
        shape = len(self.packed), self.class_count
        return LazyMatrix(shape, lambda rows: self[torch.tensor(rows)].cpu().numpy())
