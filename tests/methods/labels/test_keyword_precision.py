import numpy as np

from candidate_data.methods.labels.keyword_precision import (
    assign_keyword_folds,
    compute_class_overlap,
)


def test_a_keyword_stays_in_one_fold_unless_it_is_most_of_its_class():
    keywords = np.repeat([0, 1, 2, -1], [60, 20, 10, 10])
    row_folds = np.arange(100) % 10
    folds = assign_keyword_folds(keywords, np.zeros(100, int), row_folds)
    assert len({*folds[60:80]}) == len({*folds[80:90]}) == 1
    assert folds[60] != folds[80]
    np.testing.assert_array_equal(folds[keywords <= 0], row_folds[keywords <= 0])


def test_class_overlap_is_the_mean_of_both_directions():
    labels, predicted = np.array([0, 0, 1, 1, 1, 1, 2]), np.array([0, 1, 1, 1, 1, 0, 2])
    overlap = compute_class_overlap(labels, predicted, 3)
    np.testing.assert_allclose(overlap, [[0, 0.375, 0], [0.375, 0, 0], [0, 0, 0]])
