"""Stratified sampling of the holdout for early stopping."""

import numpy as np

from candidate_data.methods.fitting.config import HOLDOUT_FRACTION

# One standard error is then half a point; more rows are worth more in training.
MAX_HOLDOUT_ROWS = 10_000


def draw_holdout(
    labels: np.ndarray,
    groups: np.ndarray | None = None,
    fraction: float = HOLDOUT_FRACTION,
    seed: int = 0,
) -> np.ndarray:
    """An (N,) mask over whole `groups`: `fraction` of each class's groups, and at least one.

    Every group is equally likely, whatever its size. One that would raise the held-out part of any
    class above half of its rows is skipped. A group with several labels counts for the rarest.
    """
    groups = np.arange(len(labels)) if groups is None else np.unique(groups, return_inverse=True)[1]
    class_sizes, group_sizes = np.bincount(labels), np.bincount(groups)
    rows_by_group = np.lexsort((class_sizes[labels], groups))
    group_starts = group_sizes.cumsum() - group_sizes
    group_classes = labels[rows_by_group[group_starts]]
    order = np.random.default_rng(seed).permutation(len(group_sizes))
    order = order[np.argsort(group_classes[order], kind="stable")]
    fraction = min(fraction, MAX_HOLDOUT_ROWS / len(labels))
    capacity, is_held_out = class_sizes // 2, np.zeros(len(labels), bool)
    for candidates in np.split(order, np.flatnonzero(np.diff(group_classes[order])) + 1):
        remaining_count = max(1, round(fraction * len(candidates)))
        for group in candidates:
            rows = rows_by_group[group_starts[group] :][: group_sizes[group]]
            classes, counts = np.unique(labels[rows], return_counts=True)
            if (counts <= capacity[classes]).all():
                capacity[classes] -= counts
                is_held_out[rows] = True
                remaining_count -= 1
                if not remaining_count:
                    break
    return is_held_out
