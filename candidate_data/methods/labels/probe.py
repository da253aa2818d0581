"""A cross-validated classifier on frozen embeddings, at the cost of one fit.

It adds two models with closed forms: kernel ridge regression on landmark rows, for non-linear class
boundaries, and a linear discriminant, for many small classes. Both need only X'X and X'Y. These are
accumulated for each fold, and a fold's models are solved from the totals minus that fold's terms.
"""

from collections.abc import Iterator

import numpy as np
from scipy import linalg

from candidate_data.methods.compute.backends import Backend, DeviceArray, select_backend
from candidate_data.methods.compute.matrices import (
    CHUNK_ROWS,
    LazyMatrix,
    Matrix,
    sample_row_indices,
)
from candidate_data.methods.labels.label_arrays import normalize_rows
from candidate_data.progress import track_progress

FOLD_COUNT = 10
_LANDMARK_COUNT = 1024
_KERNEL_GAMMA = 1.5
_RIDGE_PENALTY = 3.0
_SCALING_ROWS = 10_000
_ROUNDING_ERROR = 1e-4

_LinearModel = tuple[np.ndarray, np.ndarray]  # Weights and intercepts.


class _FeatureMap:
    """The inputs of the two models: a row's RBF kernel with the landmarks, and its direction."""

    def __init__(self, landmarks: np.ndarray, backend: Backend) -> None:
        self.backend = backend
        self._centre = landmarks.mean(axis=0)
        directions = backend.upload(normalize_rows(landmarks - self._centre))
        self._landmarks = _KERNEL_GAMMA * directions.T
        self.landmark_kernel = backend.download(self._compute_kernel(directions))
        self._kernel_mean = backend.upload(self.landmark_kernel.mean(axis=0))

    def __call__(self, embeddings: np.ndarray) -> tuple[DeviceArray, DeviceArray]:
        directions = self.backend.upload(normalize_rows(embeddings - self._centre))
        kernel = self._compute_kernel(directions)
        kernel -= self._kernel_mean
        return kernel, directions

    def _compute_kernel(self, directions: DeviceArray) -> DeviceArray:
        cosines = directions @ self._landmarks
        cosines -= _KERNEL_GAMMA
        return self.backend.xp.exp(cosines, out=cosines)


def assign_folds(groups: np.ndarray, seed: int = 0) -> np.ndarray:
    """A random fold for each row. Rows with equal `groups` get the same fold."""
    unique, inverse = np.unique(groups, return_inverse=True)
    return (np.random.default_rng(seed).permutation(len(unique)) % FOLD_COUNT)[inverse]


def mask_duplicates(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """`labels`, with -1 for all but the first row of each group and label.

    A placeholder image that occurs a thousand times must count as one example.
    """
    pairs = np.unique(groups, return_inverse=True)[1] * (labels.max() + 2) + labels + 1
    first = np.unique(pairs, return_index=True)[1]
    masked = np.full(len(labels), -1)
    masked[first] = labels[first]
    return masked


def compute_out_of_fold_scores(
    embeddings: Matrix,
    labels: np.ndarray,
    class_count: int,
    folds: np.ndarray,
    seed: int = 0,
    device: str = "cpu",
) -> Matrix:
    """(N, C) scores of (N, D) embeddings, centred on zero; higher means more probable.

    No row's scores depend on a label in its own fold. A row with a negative label is scored and
    not trained on.
    """
    row_count = len(labels)
    order = np.random.default_rng(seed).permutation(row_count)
    landmark_rows = np.sort(order[np.argsort(labels[order] < 0, kind="stable")][:_LANDMARK_COUNT])
    landmarks = np.unique(np.asarray(embeddings[landmark_rows], np.float32), axis=0)
    backend = select_backend(device, row_count)
    feature_map = _FeatureMap(landmarks, backend)
    models = [
        [[backend.upload(_centre_classes(values)) for values in model] for model in pair]
        for pair in _fit_fold_models(feature_map, embeddings, labels, class_count, folds)
    ]

    def score_separately(rows: np.ndarray) -> np.ndarray:
        features = feature_map(embeddings[rows])
        scores = np.empty((len(rows), 2, class_count), np.float32)
        for fold, members in _iter_fold_chunks(folds[rows]):
            for index, (weights, intercepts) in enumerate(models[fold]):
                outputs = features[index][backend.upload(members)] @ weights + intercepts
                scores[members, index] = backend.download(outputs)
        return scores.reshape(len(rows), -1)

    stacked = LazyMatrix((row_count, 2 * class_count), score_separately).materialize_if_small()
    is_lazy = isinstance(stacked, LazyMatrix)
    sample = stacked[sample_row_indices(row_count, _SCALING_ROWS) if is_lazy else slice(None)]
    mean_maxima = sample.reshape(-1, 2, class_count).max(axis=2).mean(axis=0, dtype=float)
    ridge_weight, discriminant_weight = (1 / np.maximum(mean_maxima, 1e-12)).tolist()

    def combine_scores(rows: np.ndarray) -> np.ndarray:
        ridge, discriminant = np.hsplit(stacked[rows], 2)
        return ridge_weight * ridge + discriminant_weight * discriminant

    return LazyMatrix((row_count, class_count), combine_scores).materialize_if_small()


def _fit_fold_models(
    feature_map: _FeatureMap,
    embeddings: Matrix,
    labels: np.ndarray,
    class_count: int,
    folds: np.ndarray,
) -> Iterator[tuple[_LinearModel, _LinearModel]]:
    """For each fold, the ridge regression and the discriminant of the other folds."""
    backend, kernel = feature_map.backend, feature_map.landmark_kernel
    widths = len(kernel), embeddings.shape[1]
    grams = [np.zeros((FOLD_COUNT, width, width)) for width in widths]  # X'X
    moments = [np.zeros((FOLD_COUNT, width, class_count)) for width in widths]  # X'Y
    counts = np.zeros((FOLD_COUNT, class_count))
    with track_progress("Fitting the probe", int((labels >= 0).sum())) as bar:
        for fold, rows in _iter_fold_chunks(np.where(labels >= 0, folds, -1)):
            for index, features in enumerate(feature_map(embeddings[rows])):
                grams[index][fold] += backend.download(features.T @ features)
                moments[index][fold] += backend.sum_by_label(features, labels[rows], class_count).T
            counts[fold] += np.bincount(labels[rows], minlength=class_count)
            bar.advance(len(rows))
    for sums in (*grams, *moments, counts):  # Each fold's sums become those of the other folds.
        np.subtract(sums.sum(axis=0), sums, out=sums)
    penalty = _RIDGE_PENALTY * (kernel + 1e-3 * np.eye(len(kernel)))
    for fold in range(FOLD_COUNT):
        ridge = _fit_ridge(grams[0][fold], moments[0][fold], counts[fold], penalty)
        yield ridge, _fit_discriminant(grams[1][fold], moments[1][fold], counts[fold])


def _centre_classes(parameters: np.ndarray) -> np.ndarray:
    """Weights or intercepts, shifted so that each row's scores have mean zero."""
    return np.asarray(parameters - parameters.mean(axis=-1, keepdims=True), np.float32)


def _fit_ridge(
    gram: np.ndarray, moment: np.ndarray, counts: np.ndarray, penalty: np.ndarray
) -> _LinearModel:
    """The regression on one-hot labels."""
    row_count = max(counts.sum(), 1)
    total, frequencies = moment.sum(axis=1), counts / row_count
    matrix = gram - np.outer(total, total / row_count) + penalty
    try:
        factor = linalg.cho_factor(matrix, check_finite=False)
    except linalg.LinAlgError:
        # With many identical rows, the rounding errors of the float32 sums exceed the penalty.
        factor = linalg.cho_factor(matrix + _ROUNDING_ERROR * np.trace(gram) * np.eye(len(gram)))
    weights = linalg.cho_solve(factor, moment - np.outer(total, frequencies), check_finite=False)
    return weights, frequencies - total @ weights / row_count


def _fit_discriminant(gram: np.ndarray, moment: np.ndarray, counts: np.ndarray) -> _LinearModel:
    """For Gaussian classes, with their shared covariance shrunk halfway to a multiple of I."""
    means = moment / (counts + 1)
    scatter = gram - (means * counts) @ means.T
    scatter += (np.trace(scatter) + 1e-3) / len(scatter) * np.eye(len(scatter))
    factor = linalg.cho_factor(scatter / max(counts.sum(), 1), check_finite=False)
    weights = linalg.cho_solve(factor, means, check_finite=False)
    return weights, -(means * weights).sum(axis=0) / 2


def _iter_fold_chunks(folds: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    for fold in range(FOLD_COUNT):
        members = np.flatnonzero(folds == fold)
        for start in range(0, len(members), CHUNK_ROWS):
            yield fold, members[start : start + CHUNK_ROWS]
