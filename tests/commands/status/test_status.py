import pytest

from candidate_data import status
from tests.samples import create_dataset, record_fake_check


@pytest.mark.parametrize(
    ("test_seeds", "expected"),
    [
        ([0, 1, 2], "No row is usable. "),
        ([2], "No row is usable in 'dog'. "),
        ([0], "Next, `train`"),
    ],
)
def test_status_recommends_train_only_if_the_checks_leave_every_class_a_row(test_seeds, expected):
    dataset = create_dataset("d", ["cat", "cat", "dog"])
    record_fake_check(dataset, test_seeds)
    assert status(dataset).next_step.startswith(expected)
