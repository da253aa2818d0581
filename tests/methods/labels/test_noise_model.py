import numpy as np
import pytest
from scipy.optimize import approx_fprime

from candidate_data.methods import label_errors
from candidate_data.methods.labels import noise_model
from tests.methods.labels.synthetic import generate_scores


@pytest.mark.parametrize(("distance", "expected"), [(0.5, True), (1.2, True), (3.5, False)])
def test_a_weak_model_is_detected(distance, expected):
    scores, truth = generate_scores(3000, 10, distance)
    model = noise_model.fit_noise_model(scores, truth)
    error_rate = label_errors.from_noise_model(model, scores, truth).suspect.mean()
    assert model.is_too_weak(error_rate) == expected


def test_a_majority_of_off_topic_rows_does_not_count_as_a_weak_model():
    scores, truth = generate_scores(4000, 10, distance=4)
    scores[1400:] = generate_scores(2600, 10, distance=0, seed=1)[0]
    model = noise_model.fit_noise_model(scores, truth)
    error_rate = label_errors.from_noise_model(model, scores, truth).suspect.mean()
    assert error_rate == pytest.approx(0.65, abs=0.06)
    assert not model.is_too_weak(error_rate)


def test_the_noise_models_gradient_is_that_of_its_loss():
    rng = np.random.default_rng(0)
    scores, labels = rng.normal(size=(200, 3)).astype(np.float32), rng.integers(3, size=200)
    fitter, values = noise_model._Fitter(scores, labels, 0.7), rng.normal(size=13) / 3
    arguments = fitter.prior_confusion, True
    numeric = approx_fprime(values, lambda v: fitter._compute_loss(v, *arguments)[0], 1e-3)
    np.testing.assert_allclose(fitter._compute_loss(values, *arguments)[1], numeric, atol=2e-3)
