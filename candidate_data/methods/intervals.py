"""Confidence intervals for a proportion."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

_TAIL = (1 - 0.95) / 2


def compute_binomial_interval(successes: ArrayLike, trials: ArrayLike) -> tuple[np.ndarray, ...]:
    """The 95% Clopper-Pearson interval (low, high), element by element; (0, 1) with no trials.

    Unlike in `scipy.stats.binomtest`, counts may be fractional, such as a sum of probabilities.
    """
    successes = np.asarray(successes, float)
    failures = np.asarray(trials, float) - successes
    low = np.where(successes > 0, betaincinv(successes, failures + 1, _TAIL), 0.0)
    high = np.where(failures > 0, betaincinv(successes + 1, failures, 1 - _TAIL), 1.0)
    return low, high
