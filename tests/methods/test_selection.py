import numpy as np
import pytest
from scipy.spatial.distance import cdist

from candidate_data.errors import InputError
from candidate_data.methods import selection


def select_naive_greedy(pool, budget, labelled):
    distances, selected = cdist(pool, labelled).min(axis=1), []
    for _ in range(budget):
        selected.append(distances.argmax())
        distances = np.minimum(distances, cdist(pool, pool[selected[-1:]])[:, 0])
    return selected


@pytest.mark.parametrize("seed", range(6))
def test_core_set_equals_the_naive_algorithm(seed):
    rng = np.random.default_rng(seed)
    points = 100 + rng.normal(size=(rng.integers(200, 5000), rng.integers(2, 40)))
    selected = selection.core_set(points[10:], 120, points[:10])
    assert selected.tolist() == select_naive_greedy(points[10:], 120, points[:10])


@pytest.mark.parametrize("strategy", [selection.core_set, selection.typical_core_set])
@pytest.mark.parametrize("row_count", [1, 3, 1500])
def test_no_row_is_selected_twice_when_all_are_equal_or_the_budget_is_too_large(
    strategy, row_count
):
    assert sorted(strategy(np.ones((row_count, 4)), 2000)) == list(range(row_count))


def test_typical_core_set_avoids_outliers_and_covers_an_unlabelled_cluster():
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(4, 32))
    cluster_ids = np.r_[rng.integers(3, size=1000), [3] * 100]
    points = centres[cluster_ids] + 0.4 * rng.normal(size=(1100, 32))
    labelled, pool = points[:100], np.vstack([points[100:], 1.5 * rng.normal(size=(150, 32))])
    assert (selection.core_set(pool, 50, labelled) >= 1000).mean() > 0.9
    selected = selection.typical_core_set(pool, 50, labelled)
    assert (selected < 1000).all()
    assert set(cluster_ids[100:][selected]) == {0, 1, 2, 3}


def test_rows_known_to_be_off_topic_come_last():
    pool = np.random.default_rng(0).normal(size=(200, 8))
    assert (selection.typical_core_set(pool, 40, off_topic=np.arange(200) < 100) >= 100).all()


def test_certainty_is_the_margin_between_the_top_two():
    probs = [[0.5, 0.3, 0.2], [0.9, 0.1, 0], [0.48, 0.5, 0.02]]
    assert selection.most_certain(probs, 2).tolist() == [1, 0]
    assert selection.least_certain(probs, 2).tolist() == [2, 0]


def test_invalid_input_is_reported():
    with pytest.raises(InputError, match="one model"):
        selection.core_set(np.ones((5, 3)), 2, np.ones((2, 4)))
    with pytest.raises(InputError, match="-1"):
        selection.select_random(10, -1)
