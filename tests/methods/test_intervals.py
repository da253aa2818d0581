import numpy as np
import pytest
from scipy.stats import binomtest

from candidate_data.methods.intervals import compute_binomial_interval


@pytest.mark.parametrize(
    ("successes", "trials"),
    [(0, 7), (7, 7), (1, 2), (183, 200), (0, 10), (3, 10), (10, 10), (250, 1000)],
)
def test_bounds_equal_scipys_exact_interval(successes, trials):
    expected = binomtest(successes, trials).proportion_ci(method="exact")
    np.testing.assert_allclose(compute_binomial_interval(successes, trials), expected, rtol=1e-8)


def test_zero_trials_give_the_unit_interval():
    assert compute_binomial_interval(0, 0) == (0, 1)
