import numpy as np
import pytest
import torch
from torch.nn import functional

from candidate_data.methods.random_features import (
    GradientDescentPath,
    compute_features,
    compute_gram_matrices,
    draw_filters,
)


@pytest.fixture
def pixels():
    return np.random.default_rng(0).integers(256, size=(24, 32, 32, 3), dtype=np.uint8)


def test_4000_filters_give_72000_features(pixels):
    filters = draw_filters(pixels, 4000, np.random.default_rng(0))
    assert compute_features(pixels[:1], filters).shape == (1, 72_000)


def test_features_equal_a_convolution_with_average_pooling(pixels):
    filters = draw_filters(pixels, 5, np.random.default_rng(0))
    responses = functional.conv2d(
        torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255,
        torch.from_numpy(filters).reshape(5, 6, 6, 3).permute(0, 3, 1, 2),
    )
    halves = [functional.avg_pool2d((sign * responses - 1).relu(), 15, 6) for sign in (1, -1)]
    expected = torch.stack(halves, dim=1).permute(0, 1, 3, 4, 2).flatten(1)
    np.testing.assert_allclose(compute_features(pixels, filters), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("repeat_an_image", [False, True])
def test_the_closed_form_equals_plain_gradient_descent(pixels, repeat_an_image):
    rng = np.random.default_rng(1)
    train, test = pixels[:18].copy(), pixels[18:]
    if repeat_an_image:
        train[1] = train[0]
    filters = draw_filters(train, 230, rng)
    targets = np.eye(3)[np.arange(18) % 3]
    within, across = compute_gram_matrices(train, test, filters)
    descent = GradientDescentPath.from_gram_matrix(within, targets)

    x_train, x_test = (compute_features(part, filters).astype(float) for part in (train, test))
    weights = np.zeros((x_train.shape[1], 3))
    for step in range(1, 3001):
        weights -= descent.step_size * x_train.T @ (x_train @ weights - targets)
        if step in (1, 30, 3000):
            fitted = x_train @ weights
            assert descent.compute_residual(step) == pytest.approx(
                ((targets - fitted) ** 2).sum(), 1e-3
            )
            np.testing.assert_allclose(descent.compute_train_scores(step), fitted, atol=1e-3)
            np.testing.assert_allclose(
                descent.compute_test_scores(across, step), x_test @ weights, atol=1e-3
            )
    assert descent.compute_residual(3000) < 0.8 * descent.compute_residual(30)
    singular_values = np.linalg.svd(x_train, compute_uv=False)
    np.testing.assert_allclose(descent.singular_values[:17], singular_values[:17], rtol=1e-2)
