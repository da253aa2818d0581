"""Image descriptors that are robust to cropping, lighting changes and recompression.

A thumbnail becomes maps of edge strength in eight directions. Pooling those over a 5x5 grid
describes one window of it. A projection fitted to the reference images then keeps the
directions that discriminate images, and drops those that are sensitive to small shifts and zooms.
"""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from numba import njit
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from candidate_data.methods.compute.batches import split_into_slices
from candidate_data.methods.compute.matrices import Matrix
from candidate_data.methods.labels.label_arrays import normalize_rows

Floats = NDArray[np.float32]
Pixels = NDArray[np.uint8]

SIDE = 32
DIMENSIONS = 64
INT8_SCALE = 127
_DIRECTIONS = 8
_CELLS = 5
_BATCH_SIZE = 64  # Keeps the edge maps in the cache.
_SAMPLE_SIZE = 1200
_SYNTHETIC_COUNT = 400

# A window is (centre x, width, centre y, height), in image sides from the image's centre.
FULL_WINDOW = np.array([(0, 1, 0, 1)], np.float32)


def _list_axis_windows(*spans: tuple[float, float]) -> list[tuple[float, ...]]:
    return [(*span, 0, 1) for span in spans] + [(0, 1, *span) for span in spans]


# The projection is invariant to zoom, so the indexed windows need only cover off-centre crops.
_OFF_CENTRE_WINDOWS = _list_axis_windows((-0.13, 0.85), (0.13, 0.85))
INDEXED_WINDOWS = np.array([*FULL_WINDOW, *_OFF_CENTRE_WINDOWS], np.float32)
# Down to 60% of the area. The whole image comes first.
CROPS = np.array(
    [
        *FULL_WINDOW,
        (0, 0.8, 0, 0.8),
        *[(x, 0.8, y, 0.8) for x in (-0.1, 0.1) for y in (-0.1, 0.1)],
        *_list_axis_windows((0, 0.68), (-0.15, 0.66), (0.15, 0.66)),
    ],
    np.float32,
)
_SHIFTS = [(x, 1, y, 1) for x in (-0.07, 0, 0.07) for y in (-0.07, 0, 0.07) if x or y]
REFERENCE_WINDOWS = np.array([*CROPS, *_SHIFTS, *_OFF_CENTRE_WINDOWS], np.float32)
_INVERSES = np.stack([-CROPS[:, ::2] / CROPS[:, 1::2], 1 / CROPS[:, 1::2]], axis=2).reshape(-1, 4)
# The candidate is a window of the reference, or the reference is a crop of the candidate.
INITIAL_POSES = np.concatenate([REFERENCE_WINDOWS, _INVERSES])
_AXIS_JITTERS = _list_axis_windows((0.07, 0.85), (-0.07, 1.2), (-0.07, 0.85), (0.07, 1.2))
_JITTERS = np.array([*FULL_WINDOW, *_AXIS_JITTERS, *[(0, s, 0, s) for s in (0.8, 1.25)]], "float32")


def to_grey(pixels: Pixels) -> Floats:
    """(..., 3) RGB to (...) luminance, 0 to 255."""
    return _compute_luminance(np.ascontiguousarray(pixels).reshape(-1)).reshape(pixels.shape[:-1])


def build_gaussian_filter(centres: NDArray[np.floating], sigma: float, side: int = SIDE) -> Floats:
    """A matrix whose rows each average the pixels around one of `centres`."""
    weights = np.exp(-0.5 * ((np.arange(side) - centres[:, None]) / sigma) ** 2)
    weights[weights < 1e-12] = 0  # Denormal floats are slow.
    rows: Floats = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    return rows


@cache
def build_blur_filter(sigma: float, side: int = SIDE) -> Floats:
    return build_gaussian_filter(np.arange(side, dtype=np.float32), sigma, side)


def apply_filter(images: Floats, matrix: Floats) -> Floats:
    """Apply `matrix` along both axes of (N, side, side) images."""
    filtered_rows = images.reshape(-1, images.shape[2]) @ matrix.T
    return matrix @ filtered_rows.reshape(len(images), images.shape[1], len(matrix))


def sample_images(references: Matrix) -> Pixels:
    """A sample of `references`, plus synthetic images so that one reference is sufficient."""
    step = -(-len(references) // _SAMPLE_SIZE)
    return np.concatenate([references[::step], _generate_dead_leaves()])


@cache
def _generate_dead_leaves() -> Pixels:
    """Overlapping ellipses and rectangles, whose edge statistics approximate photographs'."""
    shapes = np.random.default_rng(0).random((_SYNTHETIC_COUNT, 60, 9))
    images = np.empty((_SYNTHETIC_COUNT, SIDE, SIDE, 3), np.uint8)
    for image, layers in zip(images, shapes.tolist(), strict=True):
        canvas = Image.new("RGB", (2 * SIDE, 2 * SIDE), "grey")
        draw = ImageDraw.Draw(canvas)
        for layer, (x, y, width, height, brightness, kind, *tint) in enumerate(layers):
            x, y, radius = 2 * SIDE * x, 2 * SIDE * y, 4 * SIDE / (layer + 1) ** 0.8
            box = (x - radius * width, y - radius * height, x + radius * width, y + radius * height)
            colour = tuple(int(190 * brightness + 65 * channel) for channel in tint)
            (draw.ellipse if kind < 0.75 else draw.rectangle)(box, colour)
        image[:] = np.asarray(canvas.reduce(2))
    return images


@dataclass(frozen=True)
class DescriptorExtractor:
    mean: Floats
    projection: Floats

    @classmethod
    def fit(cls, references: Matrix) -> Self:
        pooled = _pool_gradients(to_grey(sample_images(references)), _JITTERS)
        pooled = np.concatenate([pooled, _mirror_features(pooled)])
        mean = pooled.mean(axis=(0, 1))
        nuisance = compute_covariance(pooled[:, 1:] - pooled[:, :1], ridge=0.3)
        values, vectors = np.linalg.eigh(nuisance)
        whitening = vectors / np.sqrt(values)
        total_covariance = compute_covariance(pooled[:, ::2] - mean, ridge=0.01)
        values, vectors = np.linalg.eigh(whitening.T @ total_covariance @ whitening)
        projection = whitening @ vectors[:, -DIMENSIONS:] / values[-DIMENSIONS:] ** 0.4
        return cls(mean.astype(np.float32), projection.astype(np.float32))

    def extract_windows(self, grey: Floats, windows: Floats) -> Floats:
        """Unit vectors (N, windows, 64)."""
        descriptors = np.empty((len(grey), len(windows), DIMENSIONS), np.float32)
        for rows in split_into_slices(len(grey), 8 * _BATCH_SIZE):
            pooled = _pool_gradients(grey[rows], windows).reshape(-1, len(self.mean)) - self.mean
            vectors = normalize_rows(pooled @ self.projection)
            descriptors[rows] = vectors.reshape(-1, len(windows), DIMENSIONS)
        return descriptors

    def extract_with_mirror(self, grey: Floats, crops: Floats = CROPS) -> Floats:
        """Unit vectors (N, 2, crops, 64) for the `crops` of each image and of its mirror image."""
        pooled = _pool_gradients(grey, crops).reshape(-1, len(self.mean)) - self.mean
        # The mean is symmetric, so mirroring the projection is mirroring the image.
        mirrored_projection = _mirror_features(self.projection.T[None])[0].T
        descriptors = [
            normalize_rows(pooled @ projection).reshape(len(grey), len(crops), DIMENSIONS)
            for projection in (self.projection, mirrored_projection)
        ]
        mirrored_crops = [crops.tolist().index([-x, *rest]) for x, *rest in crops.tolist()]
        return np.stack([descriptors[0], descriptors[1][:, mirrored_crops]], axis=1)


def quantise_vectors(unit_vectors: Floats) -> NDArray[np.int8]:
    return (unit_vectors * INT8_SCALE).round().astype(np.int8)


def compute_covariance(vectors: Floats, ridge: float) -> NDArray[np.float64]:
    """Second moments along the last axis, plus `ridge` times their mean on the diagonal."""
    flat = vectors.reshape(-1, vectors.shape[-1])
    moments = (flat.T @ flat).astype(np.float64) / len(flat)
    return moments + np.eye(len(moments)) * (ridge * moments.diagonal().mean() + 1e-9)


def _mirror_features(pooled: Floats) -> Floats:
    """The result of `_pool_gradients` for the mirror image."""
    cells = pooled.reshape(*pooled.shape[:2], _DIRECTIONS, _CELLS, _CELLS)
    directions = (_DIRECTIONS // 2 - np.arange(_DIRECTIONS)) % _DIRECTIONS
    return cells[:, :, directions, :, ::-1].reshape(pooled.shape)


@cache
def _build_cell_filter(centre: float, extent: float) -> Floats:
    pitch = SIDE * 0.8 * extent / _CELLS
    centres = (SIDE - 1) / 2 + SIDE * centre + pitch * (np.arange(_CELLS) - _CELLS // 2)
    return build_gaussian_filter(centres, pitch / 2)


def _pool_gradients(grey: Floats, windows: Floats) -> Floats:
    """Edge strength by direction and cell: (N, windows, 200)."""
    column_filters = [_build_cell_filter(x, width).T.copy() for x, width, _, _ in windows.tolist()]
    bands = [(y, height) for _, _, y, height in windows.tolist()]
    smooth, wide = build_blur_filter(0.6), build_blur_filter(3)
    pooled = np.empty((len(grey), len(windows), _DIRECTIONS, _CELLS, _CELLS), np.float32)
    maps = np.empty((SIDE, _BATCH_SIZE, _DIRECTIONS, SIDE), np.float32)
    for start in range(0, len(grey), _BATCH_SIZE):
        blurred = apply_filter(grey[start : start + _BATCH_SIZE], smooth)
        dx, dy, strength = _compute_gradients(blurred)
        maps[:, len(dx) :] = 0
        _split_by_direction(dx, dy, strength, apply_filter(strength, wide), maps)
        strips = {band: _build_cell_filter(*band) @ maps.reshape(SIDE, -1) for band in set(bands)}
        for window, (band, columns) in enumerate(zip(bands, column_filters, strict=True)):
            cells = strips[band].reshape(-1, SIDE) @ columns
            cells = cells.reshape(_CELLS, _BATCH_SIZE, _DIRECTIONS, _CELLS).transpose(1, 2, 0, 3)
            pooled[start : start + _BATCH_SIZE, window] = cells[: len(dx)]
    return np.sqrt(pooled, out=pooled).reshape(len(grey), len(windows), _DIRECTIONS * _CELLS**2)


@njit(cache=True, nogil=True, fastmath=True)
def _compute_luminance(rgb: Pixels) -> Floats:
    grey = np.empty(len(rgb) // 3, np.float32)
    for i in range(len(grey)):
        weighted = 77 * rgb[3 * i] + 150 * rgb[3 * i + 1] + 29 * rgb[3 * i + 2]
        grey[i] = np.float32(np.int32(weighted)) * np.float32(1 / 256)
    return grey


@njit(cache=True, nogil=True, fastmath=True)
def _compute_gradients(images: Floats) -> tuple[Floats, Floats, Floats]:
    dx, dy = np.zeros_like(images), np.zeros_like(images)
    for n in range(len(images)):
        for y in range(1, SIDE - 1):
            for x in range(SIDE - 2):
                dx[n, y, x + 1] = images[n, y, x + 2] - images[n, y, x]
                dy[n, y, x + 1] = images[n, y + 1, x + 1] - images[n, y - 1, x + 1]
    return dx, dy, np.sqrt(dx * dx + dy * dy)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _split_by_direction(
    dx: Floats, dy: Floats, strength: Floats, local: Floats, maps: Floats
) -> None:
    angles = np.arange(_DIRECTIONS) * (2 * np.pi / _DIRECTIONS)
    cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
    for n in range(len(dx)):
        for y in range(SIDE):
            for direction in range(_DIRECTIONS):
                c, s = cos[direction], sin[direction]
                for x in range(SIDE):
                    projected = dx[n, y, x] * c + dy[n, y, x] * s
                    response = max(projected - np.float32(0.6) * strength[n, y, x], np.float32(0))
                    maps[y, n, direction, x] = response / (local[n, y, x] + np.float32(4))
