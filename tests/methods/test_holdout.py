import numpy as np
import pytest

from candidate_data.methods.holdout import MAX_HOLDOUT_ROWS, draw_holdout


def test_each_class_gives_its_fraction_and_keeps_a_row():
    labels = np.repeat([0, 1, 2, 3], [1000, 50, 2, 1])
    assert np.bincount(labels[draw_holdout(labels)], minlength=4).tolist() == [100, 5, 1, 0]


def test_a_large_set_gives_at_most_the_maximum_row_count():
    assert draw_holdout(np.arange(400_000) % 10).sum() == MAX_HOLDOUT_ROWS


@pytest.mark.parametrize("seed", range(5))
def test_groups_are_whole_and_every_class_keeps_half_of_its_rows(seed):
    rng = np.random.default_rng(seed)
    labels, groups = rng.integers(20, size=600) ** 2 // 40, rng.integers(80, size=600)
    is_held_out = draw_holdout(labels, groups, fraction=0.5, seed=seed)
    assert is_held_out.sum() > 200
    assert not set(groups[is_held_out]) & set(groups[~is_held_out])
    assert (np.bincount(labels, is_held_out) <= np.bincount(labels) / 2).all()


def test_large_and_small_groups_are_equally_likely():
    groups = np.repeat(np.arange(100), np.resize([1, 20], 100))
    draws = [draw_holdout(np.zeros(len(groups), int), groups, seed=seed) for seed in range(200)]
    is_large = groups % 2 == 1
    rates = [np.mean(draws, axis=0)[mask].mean() for mask in (is_large, ~is_large)]
    assert rates == pytest.approx([0.1, 0.1], abs=0.01)
