"""Lazy matrices give the same results as materialized ones."""

import tracemalloc

import numpy as np
import pytest

from candidate_data.methods import core_set, label_errors, selection
from candidate_data.methods.compute import matrices
from candidate_data.methods.compute.matrices import LazyMatrix, map_rows
from candidate_data.methods.labels import probe, relabelling


def make_noisy_clusters(row_count, class_count):
    rng = np.random.default_rng(0)
    true_labels = rng.integers(class_count, size=row_count)
    points = rng.normal(size=(class_count, 24))[true_labels] + 0.5 * rng.normal(
        size=(row_count, 24)
    )
    labels = np.where(
        rng.random(row_count) < 0.2, rng.integers(class_count, size=row_count), true_labels
    )
    return points.astype(np.float32), labels


def disable_materialization(monkeypatch):
    monkeypatch.setattr(matrices, "MAX_MATERIALIZED_CELLS", 1)
    monkeypatch.setattr(matrices, "CHUNK_ROWS", 256)
    monkeypatch.setattr(core_set, "_MAX_CACHED_CELLS", 1)


@pytest.mark.parametrize("rows", [slice(None), slice(7, 7), slice(1, None, 3), np.array([9, 2])])
def test_a_lazy_matrix_is_indexed_like_an_array(rows):
    array = np.arange(20_000, dtype=np.float32).reshape(-1, 2)
    np.testing.assert_array_equal(LazyMatrix(array.shape, array.__getitem__)[rows], array[rows])


def test_lazy_matrices_give_the_same_scores_targets_and_selection(monkeypatch):
    points, labels = make_noisy_clusters(900, 6)

    def compute_results():
        errors = label_errors.from_embeddings(points, labels)
        targets = relabelling.compute_soft_targets(points, labels, 6)[:]
        selected = selection.typical_core_set(points[50:], 30, points[:50])
        return errors.score, errors.suggested, targets, selected

    materialized = compute_results()
    disable_materialization(monkeypatch)
    for expected, actual in zip(materialized, compute_results(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=0.01)


@pytest.mark.parametrize("method", ["confident_learning", "confidence_certainty"])
def test_label_error_methods_accept_lazy_probabilities(method, monkeypatch):
    rng = np.random.default_rng(0)
    probs, labels = rng.dirichlet(np.ones(5), 900).astype(np.float32), rng.integers(5, size=900)
    expected = getattr(label_errors, method)(probs, labels)
    disable_materialization(monkeypatch)
    actual = getattr(label_errors, method)(map_rows(np.copy, probs), labels)
    np.testing.assert_equal(vars(actual), vars(expected))


def test_targets_balanced_on_a_sample_keep_a_rare_class(monkeypatch):
    points, labels = make_noisy_clusters(4000, 4)
    row_mask = (labels > 0) | (np.arange(4000) < 120)
    expected = relabelling.compute_soft_targets(points[row_mask], labels[row_mask], 4)
    monkeypatch.setattr(relabelling, "SAMPLE_CELLS", 4000)
    sampled = relabelling.compute_soft_targets(points[row_mask], labels[row_mask], 4)
    np.testing.assert_allclose(sampled.sum(0), expected.sum(0), rtol=0.1)


def test_scoring_never_materializes_the_score_matrix(monkeypatch):
    row_count, class_count = 40_000, 300
    points, labels = make_noisy_clusters(row_count, class_count)
    disable_materialization(monkeypatch)
    monkeypatch.setattr(probe, "_LANDMARK_COUNT", 32)
    monkeypatch.setattr(probe, "_SCALING_ROWS", 500)
    tracemalloc.start()
    scores = probe.compute_out_of_fold_scores(
        points, labels, class_count, probe.assign_folds(np.arange(row_count))
    )
    predicted = matrices.compute_row_metric(lambda part: part.argmax(axis=1), scores)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (predicted == labels).mean() > 0.7
    assert peak < row_count * class_count
