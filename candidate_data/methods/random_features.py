"""A linear model on random convolutional features, fitted by gradient descent in closed form.

With 4,000 filters a 32 x 32 image has 72,000 features, far more than there are examples. Gradient
descent from zero never leaves the span of the examples, so the Gram matrix determines every
iterate, and one eigendecomposition gives the model after any number of steps.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.linalg
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

IMAGE_SIZE = 32
_PATCH_SIZE = 6
_POOL_WINDOW, _POOL_STRIDE = 15, 6
_BIAS = 1.0
_WHITENING_PATCH_COUNT = 100_000
_WHITENING_RIDGE = 1e-3
# One image's responses to this many filters fit in a core's L2 cache.
_FILTER_BLOCK_SIZE = 200

Pixels = NDArray[np.uint8]
Floats = NDArray[np.float64]
Floats32 = NDArray[np.float32]


def draw_filters(pixels: Pixels, filter_count: int, rng: np.random.Generator) -> Floats32:
    """Whitened random patches of (N, 32, 32, 3) images, as (filter_count, 108) filters."""
    windows = _get_patches(pixels)
    patch_count = max(filter_count, _WHITENING_PATCH_COUNT)
    indices = tuple(rng.integers(size, size=patch_count) for size in windows.shape[:3])
    patches = windows[indices].reshape(patch_count, -1) / 255
    patches -= patches.mean(axis=1, keepdims=True)
    norms = np.linalg.norm(patches, axis=1, keepdims=True)
    patches /= np.where(norms < 1e-8, 1, norms)
    covariance = patches.T @ patches / patch_count + _WHITENING_RIDGE * np.eye(patches.shape[1])
    # The full inverse whitens both the filter and, implicitly, the image that it is applied to.
    return np.linalg.solve(covariance, patches[:filter_count].T).T.astype(np.float32)


def compute_features(pixels: Pixels, filters: Floats32) -> Floats32:
    """(N, 18 x filters): each filter's two rectified responses, averaged over 3 x 3 windows."""
    pooling = _build_pooling_matrix()
    weights = np.ascontiguousarray(filters.T / 255)
    pooled = np.empty((len(pixels), 2, len(pooling), len(filters)), np.float32)
    for image, windows in enumerate(_get_patches(pixels)):
        responses = windows.reshape(pooling.shape[1], -1).astype(np.float32) @ weights
        pooled[image, 0] = pooling @ np.maximum(responses, _BIAS) - _BIAS
        pooled[image, 1] = -(pooling @ np.minimum(responses, -_BIAS)) - _BIAS
    return pooled.reshape(len(pixels), -1)


def compute_gram_matrices(
    train: Pixels,
    test: Pixels,
    filters: Floats32,
    advance: Callable[[int], object] = lambda filters_done: None,
) -> tuple[Floats, Floats]:
    """Feature inner products, train x train and test x train, a block of filters at a time."""
    train_gram, test_gram = np.zeros((len(train), len(train))), np.zeros((len(test), len(train)))
    for start in range(0, len(filters), _FILTER_BLOCK_SIZE):
        block = filters[start : start + _FILTER_BLOCK_SIZE]
        train_features = compute_features(train, block)
        train_gram += train_features @ train_features.T
        test_gram += compute_features(test, block) @ train_features.T
        advance(len(block))
    return train_gram, test_gram


@dataclass(frozen=True)
class GradientDescentPath:
    """Every iterate of gradient descent on half the squared error, starting from zero."""

    eigenvalues: Floats
    eigenvectors: Floats
    projections: Floats
    step_size: float

    @classmethod
    def from_gram_matrix(cls, gram: Floats, targets: Floats) -> "GradientDescentPath":
        """For (N, N) inner products and (N, K) targets, with a step of 1 / largest eigenvalue."""
        values, vectors = scipy.linalg.eigh(gram)
        # Repeated images give eigenvalues of zero, which rounding can make negative.
        values, vectors = np.maximum(values[::-1], 0), vectors[:, ::-1]
        return cls(values, vectors, vectors.T @ targets, 1 / values[0] if values[0] else 0.0)

    @property
    def singular_values(self) -> Floats:
        """Of the feature matrix, largest first."""
        return np.sqrt(self.eigenvalues)

    def compute_residual(self, step_count: int) -> float:
        """The squared training error: the sum in the paper's equation 1."""
        return float(np.sum((self._compute_decay(step_count) * self.projections) ** 2))

    def compute_train_scores(self, step_count: int) -> Floats:
        """(N, K) outputs on the training examples."""
        return self.eigenvectors @ ((1 - self._compute_decay(step_count)) * self.projections)

    def compute_test_scores(self, test_gram: Floats, step_count: int) -> Floats:
        """(M, K) outputs on new examples, given their (M, N) inner products with the N rows."""
        fitted, values = 1 - self._compute_decay(step_count), self.eigenvalues[:, None]
        gain = np.divide(fitted, values, out=np.zeros_like(values), where=values > 0)
        return test_gram @ (self.eigenvectors @ (gain * self.projections))

    def _compute_decay(self, step_count: int) -> Floats:
        """(N, 1): the fraction of each projection that is not fitted yet."""
        return (1 - self.step_size * self.eigenvalues[:, None]) ** step_count


def _get_patches(pixels: Pixels) -> Pixels:
    """A view of shape (N, 27, 27, 6, 6, 3)."""
    return sliding_window_view(pixels, (1, _PATCH_SIZE, _PATCH_SIZE, 3))[:, :, :, 0, 0]


def _build_pooling_matrix() -> Floats32:
    """(9, 729) weights that average a response map over each pooling window."""
    positions = np.arange(IMAGE_SIZE - _PATCH_SIZE + 1)
    starts = np.arange(0, len(positions) - _POOL_WINDOW + 1, _POOL_STRIDE)[:, None]
    along_one_axis = ((positions >= starts) & (positions < starts + _POOL_WINDOW)) / _POOL_WINDOW
    return np.kron(along_one_axis, along_one_axis).astype(np.float32)
