"""Confident learning (Northcutt, Jiang and Chuang, 2021), on out-of-sample probabilities."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from candidate_data.methods.compute.matrices import Matrix, compute_row_metric
from candidate_data.methods.labels.label_arrays import (
    MatrixLike,
    count_confusions,
    take_at_labels,
    validate_predictions,
)

_NO_CLASS = -1
_TOLERANCE = 1e-6  # cleanlab's value, so that the joints are identical.


def confident_joint(probs: MatrixLike, labels: ArrayLike, *, calibrate: bool = True) -> np.ndarray:
    """(C, C) counts of rows by given label (rows) and confidently predicted class (columns).

    As in cleanlab, the diagonal is at least 1, and calibration scales each row of the joint to the
    number of rows with that label.
    """
    probs, labels = validate_predictions(probs, labels)
    thresholds = _compute_thresholds(probs, labels)
    predicted = compute_row_metric(partial(_find_confident_classes, thresholds), probs)
    is_confident = predicted != _NO_CLASS
    joint = count_confusions(labels[is_confident], predicted[is_confident], len(thresholds))
    np.fill_diagonal(joint, np.maximum(joint.diagonal(), 1))
    return _calibrate_joint(joint, labels) if calibrate else joint


def confident_errors(probs: MatrixLike, labels: ArrayLike) -> np.ndarray:
    """An (N,) mask of the rows off the joint's diagonal whose label is not also the top class."""
    probs, labels = validate_predictions(probs, labels)
    thresholds = _compute_thresholds(probs, labels)
    return compute_row_metric(partial(_find_errors, thresholds), probs, labels)


def _find_errors(thresholds: np.ndarray, probs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    predicted = _find_confident_classes(thresholds, probs)
    errors: np.ndarray = (predicted != _NO_CLASS) & (predicted != labels)
    disputed = probs[errors]
    top = take_at_labels(disputed, disputed.argmax(axis=1))
    errors[errors] = take_at_labels(disputed, labels[errors]) + _TOLERANCE < top
    return errors


def _compute_thresholds(probs: Matrix, labels: np.ndarray) -> np.ndarray:
    """Each class's mean probability over its own rows; infinite for a class with no rows."""
    confidences = compute_row_metric(take_at_labels, probs, labels)
    counts = np.bincount(labels, minlength=probs.shape[1])
    totals = np.bincount(labels, confidences, probs.shape[1])
    means = np.where(counts > 0, totals / np.maximum(counts, 1), np.inf)
    exact = np.maximum(means, 2 * _TOLERANCE) - _TOLERANCE
    # Cast to the dtype of `probs`, rounding up so that `probs >= thresholds` is unchanged.
    rounded = exact.astype(confidences.dtype)
    return np.where(rounded < exact, np.nextafter(rounded, np.inf), rounded)


def _find_confident_classes(thresholds: np.ndarray, probs: np.ndarray) -> np.ndarray:
    """The class that each row confidently belongs to, or _NO_CLASS."""
    # Few cells reach their threshold, so listing them is faster than any search by row.
    rows, classes = np.divmod(np.flatnonzero(probs >= thresholds), len(thresholds))
    predicted = np.full(len(probs), _NO_CLASS)
    predicted[rows] = classes
    ambiguous_rows = rows[1:][rows[1:] == rows[:-1]]
    predicted[ambiguous_rows] = probs[ambiguous_rows].argmax(axis=1)
    return predicted


def _calibrate_joint(joint: np.ndarray, labels: np.ndarray) -> np.ndarray:
    label_counts = np.bincount(labels, minlength=len(joint))
    exact = joint / joint.sum(axis=1, keepdims=True) * label_counts[:, None]
    # The last bit of this sum decides how exact halves round, so it uses cleanlab's order.
    exact = exact / np.asfortranarray(exact).sum() * len(labels)
    rounded: np.ndarray = exact.round().astype(np.int64)
    for row, deficit in enumerate(label_counts - rounded.sum(axis=1)):
        order = np.argsort(exact[row] - rounded[row])
        rounded[row, order[-deficit:] if deficit > 0 else order[:-deficit]] += np.sign(deficit)
    return rounded
