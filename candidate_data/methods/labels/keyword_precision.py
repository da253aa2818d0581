"""Keyword precision: the fraction of a keyword's rows that belong to its class."""

import numpy as np
from scipy import sparse

from candidate_data.methods.compute.matrices import Matrix, compute_column_means, iterate_chunks
from candidate_data.methods.intervals import compute_binomial_interval
from candidate_data.methods.labels.label_arrays import (
    count_confusions,
    group_by_label,
    normalize_rows,
)
from candidate_data.methods.labels.probe import FOLD_COUNT

_MIN_VERDICTS = 5
_PRIOR_ROWS = 2
_EPSILON = 1e-6
_EM_STEPS = 50
_MIN_REFERENCE_ROWS = 30


def assign_keyword_folds(
    keywords: np.ndarray, labels: np.ndarray, row_folds: np.ndarray
) -> np.ndarray:
    """(N,) folds grouped by keyword, so that a row is scored from other keywords' rows only.

    Each class's keywords are assigned, largest first, to its smallest fold. Rows without a
    keyword (-1) keep their `row_folds`, as do those of a keyword with over half of its class:
    holding it out would leave too few rows of the class to train on.
    """
    folds = row_folds.copy()
    for members in group_by_label(labels):
        ids, inverse, sizes = np.unique(keywords[members], return_inverse=True, return_counts=True)
        fold_sizes, assigned = np.zeros(FOLD_COUNT), np.full(len(ids), -1)
        for index in np.argsort(-sizes, kind="stable"):
            if ids[index] >= 0 and 2 * sizes[index] <= len(members):
                assigned[index] = fold_sizes.argmin()
                fold_sizes[assigned[index]] += sizes[index]
        folds[members] = np.where(assigned[inverse] >= 0, assigned[inverse], folds[members])
    return folds


def estimate_correct_counts(keywords: np.ndarray, probs: np.ndarray, prior: float) -> np.ndarray:
    """Each keyword's expected number of correct rows. Both arrays have an entry for each hit.

    `probs`, that each row is correct, assume the dataset-wide `prior`. Expectation maximisation
    fits a prior for each keyword instead, so that weak evidence accumulates over its rows.
    """
    probs = np.clip(probs.astype(float), _EPSILON, 1 - _EPSILON)
    prior = min(max(float(prior), _EPSILON), 1 - _EPSILON)
    likelihood_ratios = probs / (1 - probs) * (1 - prior) / prior
    row_counts = np.bincount(keywords)
    correct_counts: np.ndarray = prior * row_counts
    for _ in range(_EM_STEPS):
        rate = (correct_counts + _PRIOR_ROWS * prior) / (row_counts + _PRIOR_ROWS)
        odds = (rate / (1 - rate))[keywords] * likelihood_ratios
        correct_counts = np.bincount(keywords, odds / (1 + odds))
    return correct_counts


def compute_precision_bounds(
    embeddings: Matrix, labels: np.ndarray, rows: np.ndarray, keywords: np.ndarray
) -> np.ndarray:
    """An upper bound on each keyword's precision, from its distance to the rest of its class.

    Keyword `keywords[i]` found row `rows[i]`. With few classes, off-topic rows often fall on their
    class's side of the decision boundary, though far from the class. So the bound is below 1 if a
    keyword's mean is less than halfway from the mean of all rows to that of its class's other rows.
    """
    ones, row_count = np.ones(len(rows), np.float32), len(labels)
    by_keyword = sparse.csc_array((ones, (keywords, rows)), shape=(keywords.max() + 1, row_count))
    by_class = sparse.csc_array((np.ones(row_count, np.float32), (labels, np.arange(row_count))))
    membership = sparse.vstack([by_keyword, by_class], format="csc")
    centre = compute_column_means(embeddings)
    sums = np.zeros((membership.shape[0], len(centre)))
    for chunk in iterate_chunks(row_count, "Comparing keywords"):
        members = membership[:, chunk].tocsr()
        present = np.flatnonzero(np.diff(members.indptr))
        sums[present] += members[present] @ normalize_rows(embeddings[chunk] - centre)
    sizes = np.bincount(keywords)
    keyword_sums, class_sums = np.split(sums, [len(sizes)])
    classes = np.zeros(len(sizes), np.intp)
    classes[keywords] = labels[rows]
    other_counts = np.bincount(labels)[classes] - sizes
    means = (class_sums[classes] - keyword_sums) / np.maximum(other_counts, 1)[:, None]
    projections = (keyword_sums * means).sum(axis=1) / sizes / ((means * means).sum(axis=1) + 1e-9)
    has_reference = other_counts >= np.maximum(sizes, _MIN_REFERENCE_ROWS)
    return np.where(has_reference, np.clip(2 * projections, 0, 1), 1)


def estimate_precision(
    row_counts: np.ndarray,
    in_sample: np.ndarray,
    held_out: np.ndarray,
    confirmed: np.ndarray,
    reviewed: np.ndarray,
) -> np.ndarray:
    """(3, K): each keyword's precision, and the low and high end of its interval.

    `in_sample` and `held_out` count correct rows with the keyword's other rows in the training set
    and without them. An ambiguous keyword scores well only in sample, but so does a rare subtype,
    so the estimate follows `held_out` and the interval spans both. From _MIN_VERDICTS randomly
    sampled `reviewed` rows, the `confirmed` count replaces both.
    """
    precision = held_out / row_counts
    low, _ = compute_binomial_interval(np.minimum(in_sample, held_out), row_counts)
    _, high = compute_binomial_interval(np.maximum(in_sample, held_out), row_counts)
    reviewed_precision = (confirmed + _PRIOR_ROWS * precision) / (reviewed + _PRIOR_ROWS)
    from_verdicts = reviewed_precision, *compute_binomial_interval(confirmed, reviewed)
    return np.where(reviewed >= _MIN_VERDICTS, from_verdicts, (precision, low, high))


def compute_class_overlap(
    labels: np.ndarray, predicted: np.ndarray, class_count: int
) -> np.ndarray:
    """(C, C), symmetric: the mean of the rates at which two classes are predicted as each other."""
    counts = count_confusions(labels, predicted, class_count)
    rates = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    return (rates + rates.T) / 2 * (1 - np.eye(class_count))
