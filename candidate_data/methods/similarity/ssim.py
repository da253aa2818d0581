"""SSIM of 32x32 RGB thumbnails, as scikit-image's `structural_similarity` defines it.

Its defaults on uint8 are 7x7 uniform windows, sample covariance and a data range of 255. Here 64
images occupy the vector lanes. Pixels are centred on 0, which keeps every window sum
an integer that float32 holds exactly.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from candidate_data.methods.compute.batches import split_into_slices
from candidate_data.methods.compute.matrices import Matrix
from candidate_data.methods.kernels.ssim_constants import C1, C2, WINDOW
from candidate_data.methods.similarity.descriptors import SIDE, Floats, Pixels

LANES = 64
_AREA = WINDOW**2
_SPAN = SIDE - WINDOW + 1
_f32 = np.float32


def compute_paired_l2(queries: Pixels, references: Pixels) -> Floats:
    """Row by row, with pixels scaled to 0..1."""
    a, b = (np.ascontiguousarray(x).reshape(len(x), 3 * SIDE * SIDE) for x in (queries, references))
    return (np.sqrt(_compute_squared_l2(a, b)) / 255).astype(np.float32)


def compute_paired_ssim(queries: Pixels, references: Pixels) -> Floats:
    """Row by row of two (N, 32, 32, 3) arrays."""
    result = np.empty(len(queries), np.float32)
    for rows in split_into_slices(len(queries), LANES):
        a, b = np.ascontiguousarray(queries[rows]), np.ascontiguousarray(references[rows])
        result[rows] = _compute_lane_ssim(a, b)[: len(a)]
    return result


class SsimQueries:
    """A few thousand images, prepared to be compared with many. Each takes 28 kB."""

    def __init__(self, images: Pixels) -> None:
        self._planes = np.empty((3, len(images), SIDE, SIDE), np.float32)
        self._sums = np.empty((3, len(images), _SPAN, _SPAN), np.float32)
        self._variances = np.empty_like(self._sums)
        for start in range(0, len(images), LANES):
            batch = np.ascontiguousarray(images[start : start + LANES])
            for channel in range(3):
                stores = (self._planes, self._sums, self._variances)
                for store, lanes in zip(stores, _prepare_channel(batch, channel), strict=True):
                    store[channel, start : start + LANES] = np.moveaxis(lanes, 2, 0)[: len(batch)]

    def compute_ssim(self, candidates: Matrix, rows: slice = slice(None)) -> Floats:
        """(queries, rows) SSIM against `candidates[rows]`."""
        images = candidates[rows]
        result = np.empty((self._planes.shape[1], len(images)), np.float32)
        for start in range(0, len(images), LANES):
            batch = np.ascontiguousarray(images[start : start + LANES])
            totals = np.zeros((len(result), LANES), np.float32)
            for channel in range(3):  # One at a time, so that the batch stays in the cache.
                queries = (self._planes[channel], self._sums[channel], self._variances[channel])
                _accumulate_channel(*queries, batch, channel, totals)
            result[:, start : start + LANES] = totals[:, : len(batch)] / (3 * _SPAN * _SPAN)
        return result


@njit(cache=True, nogil=True)
def _compute_squared_l2(queries: Pixels, references: Pixels) -> NDArray[np.int64]:
    squared = np.empty(len(queries), np.int64)
    for row in range(len(queries)):
        total = np.int64(0)
        for i in range(queries.shape[1]):
            total += (np.int64(queries[row, i]) - np.int64(references[row, i])) ** 2
        squared[row] = total
    return squared


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy", inline="always")
def _compute_window_ssim(sum_a: _f32, var_a: _f32, sum_b: _f32, var_b: _f32, ab: _f32) -> _f32:
    """One window, from sums of centred pixels; `var_a` and `var_b` are variances x 49 x 48."""
    luma_a, luma_b = sum_a + _f32(128 * _AREA), sum_b + _f32(128 * _AREA)
    c1, c2 = _f32(C1 * _AREA**2), _f32(C2 * _AREA * (_AREA - 1))
    covariance = _f32(_AREA) * ab - sum_a * sum_b
    numerator = (_f32(2) * luma_a * luma_b + c1) * (_f32(2) * covariance + c2)
    return numerator / ((luma_a * luma_a + luma_b * luma_b + c1) * (var_a + var_b + c2))


@njit(cache=True, nogil=True, fastmath=True)
def _sum_windows(planes: Floats) -> Floats:
    sums = np.empty((_SPAN, _SPAN, LANES), np.float32)
    columns = np.empty(SIDE * LANES, np.float32)
    for y in range(_SPAN):
        rows, out = planes[y:].reshape(-1), sums[y].reshape(-1)
        for i in range(SIDE * LANES):
            total = _f32(0)
            for k in range(WINDOW):
                total += rows[i + k * SIDE * LANES]
            columns[i] = total
        for i in range(_SPAN * LANES):
            total = _f32(0)
            for k in range(WINDOW):
                total += columns[i + k * LANES]
            out[i] = total
    return sums


@njit(cache=True, nogil=True, fastmath=True)
def _prepare_channel(images: Pixels, channel: int) -> tuple[Floats, Floats, Floats]:
    """One channel of up to 64 images: pixels, window sums and scaled variances, image axis last."""
    planes = np.zeros((SIDE, SIDE, LANES), np.float32)
    for y in range(SIDE):
        for lane in range(len(images)):
            for x in range(SIDE):
                planes[y, x, lane] = _f32(images[lane, y, x, channel]) - _f32(128)
    sums = _sum_windows(planes)
    return planes, sums, _f32(_AREA) * _sum_windows(planes * planes) - sums * sums


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _compute_lane_ssim(queries: Pixels, references: Pixels) -> Floats:
    totals = np.zeros(LANES, np.float32)
    for channel in range(3):
        a, sum_a, var_a = _prepare_channel(queries, channel)
        b, sum_b, var_b = _prepare_channel(references, channel)
        ab = _sum_windows(a * b)
        for y in range(_SPAN):
            for x in range(_SPAN):
                for lane in range(LANES):
                    at = (y, x, lane)
                    totals[lane] += _compute_window_ssim(
                        sum_a[at], var_a[at], sum_b[at], var_b[at], ab[at]
                    )
    return totals / _f32(3 * _SPAN * _SPAN)


@njit(cache=True, nogil=True)
def _copy_aligned(values: Floats) -> Floats:
    """A flat copy on a 64-byte boundary, so that no vector load straddles two cache lines."""
    buffer = np.empty(values.size + 16, np.float32)
    start = 16 - np.int64(buffer.ctypes.data) // 4 % 16
    copy = buffer[start : start + values.size]
    for i, value in enumerate(values.flat):
        copy[i] = value
    return copy


@njit(cache=True, nogil=True, fastmath={"contract"}, error_model="numpy")
def _accumulate_channel(
    planes: Floats, sums: Floats, variances: Floats, images: Pixels, channel: int, totals: Floats
) -> None:
    """Add every window of one channel, for all queries and up to 64 images, to `totals`.

    Indices are flat and unsigned, and the running sums share one array: LLVM vectorises the lane
    loops only if it can rule out negative indices and overlapping arrays.
    """
    prepared = _prepare_channel(images, channel)
    b, sum_b, var_b = (
        _copy_aligned(prepared[0]),
        _copy_aligned(prepared[1]),
        _copy_aligned(prepared[2]),
    )
    total = SIDE * LANES
    columns = _copy_aligned(np.zeros(total + LANES, np.float32))  # Sums of 7 products; the total.
    for query in range(len(planes)):
        columns[:] = 0
        for y in range(SIDE):
            top, leaving = max(y - WINDOW, 0), _f32(y >= WINDOW)
            for x in range(SIDE):
                new, old = planes[query, y, x], planes[query, top, x] * leaving
                for lane in range(LANES):
                    i = x * LANES + lane
                    entered = columns[i] + new * b[np.uint64(y * total + i)]
                    columns[i] = entered - old * b[np.uint64(top * total + i)]
            row = y - WINDOW + 1
            if row < 0:
                continue
            for pair in range(_SPAN // 2):  # Two neighbouring windows share six columns.
                x = 2 * pair
                sum_0, var_0 = sums[query, row, x], variances[query, row, x]
                sum_1, var_1 = sums[query, row, x + 1], variances[query, row, x + 1]
                for lane in range(LANES):
                    i = x * LANES + lane
                    j = np.uint64(row * _SPAN * LANES + i)
                    k = np.uint64(row * _SPAN * LANES + i + LANES)
                    shared = columns[i + LANES] + columns[i + 2 * LANES]
                    shared += columns[i + 3 * LANES] + columns[i + 4 * LANES]
                    shared += columns[i + 5 * LANES] + columns[i + 6 * LANES]
                    ab_0, ab_1 = shared + columns[i], shared + columns[i + WINDOW * LANES]
                    first = _compute_window_ssim(sum_0, var_0, sum_b[j], var_b[j], ab_0)
                    second = _compute_window_ssim(sum_1, var_1, sum_b[k], var_b[k], ab_1)
                    columns[total + lane] += first + second
        for lane in range(LANES):
            totals[query, lane] += columns[total + lane]
