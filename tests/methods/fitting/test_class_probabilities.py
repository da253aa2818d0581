import numpy as np
import pytest
import torch

from candidate_data.methods.fitting import class_probabilities
from candidate_data.methods.fitting.class_probabilities import (
    TOP_CLASS_COUNT,
    ClassProbabilityBuffer,
)

CPU = torch.device("cpu")


@pytest.fixture
def probabilities():
    rng = np.random.default_rng(0)
    return (rng.dirichlet(np.full(500, 0.01), 50) * rng.random((50, 1))).astype(np.float32)


def test_a_small_matrix_is_stored_dense(probabilities):
    stored = ClassProbabilityBuffer.from_matrix(probabilities, CPU).to_matrix()
    np.testing.assert_array_equal(stored, probabilities.astype(np.float16))


def test_a_large_matrix_keeps_the_top_classes_and_the_sum_of_each_row(probabilities, monkeypatch):
    monkeypatch.setattr(class_probabilities, "MAX_DENSE_CELLS", 0)
    buffer = ClassProbabilityBuffer.from_matrix(probabilities, CPU)
    stored, top = buffer.to_matrix()[:], probabilities.argsort()[:, -TOP_CLASS_COUNT:]
    assert buffer.packed.nbytes < probabilities.nbytes / 10
    np.testing.assert_array_equal(*(np.take_along_axis(m, top, 1) for m in (stored, probabilities)))
    np.testing.assert_allclose(stored.sum(1), probabilities.sum(1), atol=1e-5)
