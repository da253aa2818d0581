import numpy as np

from candidate_data.methods.labels.probe import assign_folds, compute_out_of_fold_scores
from tests.methods.labels.synthetic import generate_clusters


def test_scores_do_not_depend_on_labels_in_the_own_fold():
    points, labels, _ = generate_clusters([60] * 3)
    folds = assign_folds(np.arange(180))
    changed = np.where(folds == 3, (labels + 1) % 3, labels)
    before, after = (
        compute_out_of_fold_scores(points, y, 3, folds)[folds == 3] for y in (labels, changed)
    )
    # Only the scale, which all rows share, may change.
    assert np.corrcoef(before.ravel(), after.ravel())[0, 1] > 0.999


def test_thousands_of_identical_rows_do_not_corrupt_the_other_scores():
    points, labels, _ = generate_clusters([30] * 3)
    indices = np.r_[np.arange(90), np.repeat([0, 40], 3000)]
    points = np.tile(points, 20)[indices]
    scores = compute_out_of_fold_scores(points, labels[indices], 3, assign_folds(indices))
    assert (scores[:90].argmax(axis=1) == labels).mean() > 0.9
