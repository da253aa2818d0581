"""Input validation and array operations for the functions that score labels."""

import numpy as np
from numpy.typing import ArrayLike

from candidate_data.errors import InputError
from candidate_data.methods.compute.matrices import LazyMatrix, Matrix

_CHUNK_CELLS = 1 << 16  # A chunk stays in the L2 cache between the passes for min and max.

MatrixLike = ArrayLike | Matrix


def validate_matrix(values: MatrixLike, name: str) -> Matrix:
    """A non-empty (N, D) matrix of finite floats. `name` is the parameter, for error messages."""
    return values if isinstance(values, LazyMatrix) else _validate_array(values, name)[0]


def _validate_array(values: MatrixLike, name: str) -> tuple[np.ndarray, float, float]:
    """The array, its minimum and its maximum."""
    matrix = np.asarray(values)
    if matrix.ndim != 2 or not matrix.size or matrix.dtype.kind not in "fiub":
        raise InputError(
            f"`{name}` must be a numeric (N, D) array; got {matrix.dtype} of shape {matrix.shape}."
        )
    if matrix.dtype not in (np.float32, np.float64):
        matrix = matrix.astype(np.float32)
    chunks = np.array_split(matrix, min(len(matrix), 1 + matrix.size // _CHUNK_CELLS))
    extremes = np.array([(chunk.min(), chunk.max()) for chunk in chunks])
    if not np.isfinite(extremes).all():
        row = np.isfinite(matrix).all(axis=1).argmin()
        raise InputError(f"Row {row} of `{name}` contains NaN or infinity. Fix or drop that row.")
    return matrix, extremes.min(), extremes.max()


def validate_labels(values: ArrayLike, row_count: int, class_count: int | None) -> np.ndarray:
    """`row_count` class indices, from 0 to `class_count` - 1."""
    labels = np.asarray(values)
    if labels.shape != (row_count,):
        raise InputError(f"`labels` has shape {labels.shape}, but there are {row_count} rows.")
    if labels.dtype.kind not in "fiub" or (labels.dtype.kind == "f" and (labels % 1 != 0).any()):
        raise InputError(f"`labels` must be class indices, none missing; got {labels.dtype}.")
    labels = labels.astype(np.intp, copy=False)
    if labels.min() < 0:
        raise InputError(f"`labels` contains label {labels.min()}. Class indices start at 0.")
    if class_count is not None and labels.max() >= class_count:
        raise InputError(
            f"`labels` contains label {labels.max()}, but there are only {class_count} classes. "
            "Give each class a column, in the order of the class indices."
        )
    return labels


def validate_predictions(probs: MatrixLike, labels: ArrayLike) -> tuple[Matrix, np.ndarray]:
    """(N, C) probabilities and their (N,) labels."""
    if not isinstance(probs, LazyMatrix):
        probs, low, high = _validate_array(probs, "probs")
        if probs.shape[1] < 2:
            raise InputError("`probs` has 1 column. It needs one for each class, and at least 2.")
        if low < -1e-3 or high > 1 + 1e-3:
            raise InputError(f"`probs` spans {low:g} to {high:g}, outside [0, 1]. Apply softmax.")
    return probs, validate_labels(labels, *probs.shape)


def take_at_labels(matrix: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`matrix[i, labels[i]]` for each row i."""
    return matrix[np.arange(len(labels)), labels]


def find_best_other_class(scores: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row i, the highest-scoring class other than `classes[i]`, and its score."""
    others = scores.copy()
    others[np.arange(len(classes)), classes] = -np.inf
    best = others.argmax(axis=1)
    return best, take_at_labels(others, best)


def compute_margins(scores: np.ndarray) -> np.ndarray:
    """Each row's highest score minus its second highest."""
    top = scores.argmax(axis=1)
    return take_at_labels(scores, top) - find_best_other_class(scores, top)[1]


def count_confusions(labels: np.ndarray, predicted: np.ndarray, class_count: int) -> np.ndarray:
    """The (C, C) confusion matrix, with `labels` on the rows."""
    counts = np.bincount(labels * class_count + predicted, minlength=class_count**2)
    return counts.reshape(class_count, class_count)


def group_by_label(labels: np.ndarray, class_count: int = 0) -> list[np.ndarray]:
    """The row indices of each class, ascending."""
    ends = np.bincount(labels, minlength=class_count).cumsum()
    return np.split(np.argsort(labels, kind="stable"), ends[:-1])


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Rows scaled to L2 norm 1, as float32. A row of zeros is unchanged."""
    vectors = np.asarray(vectors, np.float32)
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return vectors / np.maximum(norms, 1e-12)[:, None]


def mask_lowest(scores: np.ndarray, count: int) -> np.ndarray:
    """A mask of the `count` lowest scores. Ties go to the lower index."""
    mask = np.zeros(len(scores), bool)
    mask[np.argsort(scores, kind="stable")[:count]] = True
    return mask
