import numpy as np
import pandas as pd
import pytest

from candidate_data.errors import InputError
from candidate_data.methods import label_errors
from candidate_data.methods.confident_learning import confident_errors, confident_joint

METHODS = [
    label_errors.from_probabilities,
    label_errors.confident_learning,
    label_errors.confidence_certainty,
]


def assert_equal_to_cleanlab(probs, labels):
    from cleanlab.count import compute_confident_joint
    from cleanlab.filter import find_label_issues

    for calibrate in (False, True):
        expected = compute_confident_joint(labels, probs, calibrate=calibrate)
        np.testing.assert_array_equal(confident_joint(probs, labels, calibrate=calibrate), expected)
    expected = find_label_issues(labels, probs, filter_by="confident_learning", n_jobs=1)
    np.testing.assert_array_equal(confident_errors(probs, labels), expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(30))
def test_joint_and_errors_equal_cleanlabs(seed):
    rng = np.random.default_rng(seed)
    class_count, row_count = rng.integers(2, 12), rng.integers(40, 400)
    probs = rng.dirichlet(np.full(class_count, rng.uniform(0.1, 2)), row_count)
    labels = np.where(
        rng.random(row_count) < 0.6, probs.argmax(1), rng.integers(class_count, size=row_count)
    )
    assert_equal_to_cleanlab(probs.astype([np.float32, np.float64][seed % 2]), labels)


@pytest.mark.parametrize("name", ["cifar10", "newsgroups20"])
def test_equal_to_cleanlab_on_published_probabilities(real_data, name):
    table = pd.read_parquet(real_data / f"label_errors_{name}_test.parquet")
    assert_equal_to_cleanlab(np.stack(table["probabilities"]), table["label"].to_numpy())


@pytest.mark.parametrize("method", METHODS)
def test_an_empty_class_gives_finite_scores_and_no_suspects(method):
    probs = [[0.8, 0.1, 0.1], [0.7, 0.2, 0.1], [0.1, 0.8, 0.1], [0.2, 0.7, 0.1]]
    errors = method(probs, [0, 0, 1, 1])
    assert np.isfinite(errors.score).all()
    assert not errors.suspect.any()
    assert confident_joint(probs, [0, 0, 1, 1]).tolist() == [[2, 0, 0], [0, 2, 0], [0, 0, 0]]


def test_no_row_is_assigned_to_a_class_whose_column_is_zero():
    probs = np.array([[0.9, 0.1, 0], [0.6, 0.4, 0], [0.1, 0.9, 0], [0.4, 0.6, 0], [0.5, 0.5, 0]])
    labels = np.array([0, 0, 1, 1, 2])
    assert not confident_joint(probs, labels)[:2, 2].any()
    for method in METHODS:
        assert 2 not in method(probs, labels).suggested[:4]


@pytest.mark.parametrize("method", [*METHODS, confident_joint, label_errors.from_logits])
def test_a_label_without_a_column_is_reported(method):
    with pytest.raises(InputError, match="label 26"):
        method(np.full((3, 3), 1 / 3), [0, 1, 26])


@pytest.mark.parametrize(
    ("probs", "labels", "message"),
    [
        ([[2.0, -1.0], [0.0, 3.0]], [0, 1], "softmax"),
        ([[0.5, 0.5], [np.nan, 1.0]], [0, 1], "Row 1"),
        ([[0.5, 0.5], [0.5, 0.5]], [0], "2 rows"),
        ([[0.5, 0.5], [0.5, 0.5]], ["cat", "dog"], "class indices"),
        ([[0.5, 0.5], [0.5, 0.5]], [0, np.nan], "none missing"),
        ([[0.5, 0.5], [0.5, 0.5]], [0, -1], "label -1"),
        ([0.2, 0.8], [0, 1], "shape"),
    ],
)
def test_invalid_arrays_are_reported(probs, labels, message):
    with pytest.raises(InputError, match=message):
        confident_joint(probs, labels)
