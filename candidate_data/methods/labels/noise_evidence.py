"""Statistics that distinguish label errors from prediction errors.

The disagreement rate cannot: it is as high for a weak model on correct labels as for a strong model
on human errors. The constants are fitted to audits with known true labels; see docs/audit.md.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize
from scipy.special import log_softmax

from candidate_data.methods.compute.backends import sum_by_label
from candidate_data.methods.labels.label_arrays import (
    compute_margins,
    count_confusions,
    group_by_label,
    take_at_labels,
)

_MAX_MARGIN_QUANTILE = 0.95
_STANDARD_ERROR_COUNT = 1.3  # Subtracted from the separation, for small datasets.
_MAX_LOG_ODDS = 6.0  # Plus log(class_count): the most that margins imply at the mean margin.
_UNSEPARATED_LOG_ODDS = 5.0
_MIN_CLUSTER_GAP = 5.0  # Between the means, in standard deviations. One uniform cluster gives 3.5.
_MIN_CLUSTER_ROWS = 10
_MAX_PAIR_FLIP_RATE = 0.45
_PLAUSIBILITY_PRIOR, _PLAUSIBILITY_PRIOR_ROWS = 0.12, 20


@dataclass(frozen=True)
class NoiseEvidence:
    """A scale is the factor that turns scores into logits."""

    excess_separation: float  # Of the margins, above that of scores that are pure noise.
    min_scale: float  # Where classes are well separated, a disputed label is wrong, not uncertain.
    margin_scale: float  # The scale that such margins usually have against true labels.
    dispute_rate: float  # Of the half of the rows with the widest margins.
    plausibility: float  # About 0 if errors are independent of the content, over 0.1 for humans'.


def measure_noise_evidence(scores: np.ndarray, labels: np.ndarray) -> NoiseEvidence:
    """Of (N, C) out-of-sample `scores` whose rows' maxima lie about 1 above their mean."""
    row_count, class_count = scores.shape
    margins = compute_margins(scores).astype(float) + 1e-6
    is_confident = margins >= np.median(margins)
    is_disputed = is_confident & (scores.argmax(axis=1) != labels)
    margins = np.minimum(margins, np.quantile(margins, _MAX_MARGIN_QUANTILE))
    # The log odds of two Gaussian classes. Gaussian noise gives about 2.85 + 2.3 / class_count.
    separation = 2 * margins.mean() ** 2 / (margins.var() + 1e-12)
    lower_bound = separation * (1 - _STANDARD_ERROR_COUNT * np.sqrt(2 / row_count))
    log_odds = (0.3 + 0.26 * np.log(min(class_count, 20))) * (lower_bound - 2.3 / class_count)
    max_log_odds = _MAX_LOG_ODDS + np.log(class_count)
    min_log_odds = min(separation - _UNSEPARATED_LOG_ODDS, max_log_odds)
    return NoiseEvidence(
        excess_separation=separation - 2.3 / class_count - 2.85,
        min_scale=np.clip(min_log_odds / margins.mean(), 0.05, 100),
        margin_scale=np.clip(log_odds, 0.05, max_log_odds) / margins.mean(),
        dispute_rate=is_disputed.sum() / is_confident.sum(),
        plausibility=_measure_plausibility(scores[is_disputed], labels[is_disputed]),
    )


def fit_label_scale(scores: np.ndarray, labels: np.ndarray) -> float:
    """The scale of `scores` under which `labels` have the highest likelihood."""

    def compute_loss(scale: float) -> float:
        return -float(take_at_labels(log_softmax(float(scale) * scores, axis=1), labels).mean())

    return float(optimize.fminbound(compute_loss, 0, 60, xtol=0.01))


def estimate_min_flip_rates(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(C,): the fraction of each class that evidently has the label of one other class.

    Where two classes' rows form two clusters with a gap between them, the minority label in a
    cluster is a flip, however evenly the scores split there.
    """
    class_count = scores.shape[1]
    sizes = np.bincount(labels, minlength=class_count)
    rows_by_label = group_by_label(labels, class_count)
    mean_scores = sum_by_label(scores, labels, class_count) / np.maximum(sizes, 1)[:, None]
    mean_scores[sizes == 0] = -np.inf
    np.fill_diagonal(mean_scores, -np.inf)
    rates = np.zeros(class_count)
    for source, target in enumerate(mean_scores.argmax(axis=0)):
        if min(sizes[source], sizes[target]) >= _MIN_CLUSTER_ROWS:
            rows = np.concatenate([rows_by_label[source], rows_by_label[target]])
            cluster = rows[_find_upper_cluster(scores[rows, source] - scores[rows, target])]
            if len(cluster) >= _MIN_CLUSTER_ROWS:
                rates[source] = np.mean(labels[cluster] == target)
    return np.minimum(rates, _MAX_PAIR_FLIP_RATE)


def _find_upper_cluster(values: np.ndarray) -> np.ndarray:
    """The indices above Otsu's threshold; none unless the two sides are separate clusters."""
    order = np.argsort(values, kind="stable")
    centred = values[order].astype(float) - values.mean(dtype=float)
    lower_sizes, sums = np.arange(1, len(values)), centred.cumsum()[:-1]
    distances = -sums / lower_sizes - sums / (len(values) - lower_sizes)
    explained = -sums * distances
    best = explained.argmax()
    variance = (centred @ centred - explained[best]) / len(values)
    return order[best + 1 :] if distances[best] ** 2 > _MIN_CLUSTER_GAP**2 * variance else order[:0]


def _measure_plausibility(scores: np.ndarray, labels: np.ndarray) -> float:
    """The mean rank, from -1 to 1, of disputed `labels` among the classes that were not predicted.

    A class's most frequent wrong label counts as 0, because a class-dependent flip produces it too.
    """
    row_count, class_count = scores.shape
    if class_count < 4:
        return 0.0
    predicted = scores.argmax(axis=1)
    most_frequent = count_confusions(labels, predicted, class_count).argmax(axis=0)[predicted]
    signs = np.sign(take_at_labels(scores, labels)[:, None] - scores)
    signs[np.arange(row_count), predicted] = signs[np.arange(row_count), most_frequent] = 0
    total = signs[labels != most_frequent].sum() / (class_count - 3)
    prior_total = _PLAUSIBILITY_PRIOR * _PLAUSIBILITY_PRIOR_ROWS
    return float(total + prior_total) / (row_count + _PLAUSIBILITY_PRIOR_ROWS)
