"""The exact nearest thumbnails by l2 and by SSIM, on the CPU, in tiles of bounded size."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numba import njit
from numpy.typing import NDArray

from candidate_data.methods.compute.batches import map_batches, split_into_slices
from candidate_data.methods.compute.matrices import Matrix
from candidate_data.methods.similarity.descriptors import SIDE, Floats, Pixels
from candidate_data.methods.similarity.neighbours import Indices, create_empty_ranking, update_top_k
from candidate_data.methods.similarity.ssim import SsimQueries

TOP_K = 100
_QUERY_BATCH_SIZE = 2048
_L2_TILE = 2048
_SSIM_TILE = 256
_MIN_QUERY_COUNT = 32  # Fewer amortise neither the import of torch nor the pruning.
_MAX_UNPRUNED_FRACTION = 0.15  # Above it, the dense product is faster.

Int8 = NDArray[np.int8]


@dataclass(frozen=True)
class Ranking:
    """(queries, TOP_K) indices of the candidates, nearest first, and their l2 or SSIM."""

    indices: Indices
    values: Floats


def rank_by_l2(queries: Pixels, candidates: Matrix) -> Ranking:
    """Distances have pixels scaled to 0..1."""
    query_rows, query_norms = _centre_pixels(queries)
    multiply = _select_int8_matmul(len(queries))
    is_pruned = multiply is _multiply_as_float and len(queries) >= _MIN_QUERY_COUNT
    best, indices = create_empty_ranking(len(queries), min(TOP_K, len(candidates)), np.int32)
    for start in range(0, len(candidates), _L2_TILE):
        candidate_rows, candidate_norms = _centre_pixels(candidates[start : start + _L2_TILE])
        for rows in split_into_slices(len(queries), _QUERY_BATCH_SIZE):
            batch, mask = query_rows[rows], None
            if is_pruned and start:
                worst_l2_squared = query_norms[rows].astype(np.int64) - best[rows, -1]
                mask = _find_possible_pairs(batch, candidate_rows, worst_l2_squared)
            if mask is not None and mask.mean() <= _MAX_UNPRUNED_FRACTION:
                scores = _score_unpruned(batch, candidate_rows, candidate_norms, mask)
            else:
                scores = multiply(batch, candidate_rows)
                scores *= 2
                scores -= candidate_norms
            update_top_k(scores, start, best[rows], indices[rows])
    return Ranking(indices, (np.sqrt(query_norms[:, None] - best) / 255).astype(np.float32))


def rank_by_ssim(queries: Pixels, candidates: Matrix) -> Ranking:
    best, indices = create_empty_ranking(len(queries), min(TOP_K, len(candidates)))
    for rows in split_into_slices(len(queries), _QUERY_BATCH_SIZE):
        compute_ssim = partial(SsimQueries(queries[rows]).compute_ssim, candidates)
        for index, tile in enumerate(map_batches(compute_ssim, len(candidates), _SSIM_TILE)):
            update_top_k(tile, index * _SSIM_TILE, best[rows], indices[rows])
    return Ranking(indices, best)


def _centre_pixels(pixels: Pixels) -> tuple[Int8, NDArray[np.int32]]:
    """Each image as a row of int8, and that row's squared norm."""
    rows = (pixels.reshape(len(pixels), 3 * SIDE * SIDE) ^ 128).view(np.int8)
    return rows, np.einsum("ij,ij->i", rows, rows, dtype=np.int32)


def _select_int8_matmul(query_count: int) -> Callable[[Int8, Int8], NDArray[np.int32]]:
    if query_count >= _MIN_QUERY_COUNT:
        import torch

        from candidate_data.methods.compute.devices import has_cpu_capability

        # Without VNNI, torch multiplies int8 in a plain loop.
        if has_cpu_capability("avx512_vnni") and hasattr(torch, "_int_mm"):
            return lambda a, b: torch._int_mm(torch.from_numpy(a), torch.from_numpy(b).T).numpy()
    return _multiply_as_float


def _multiply_as_float(queries: Int8, candidates: Int8) -> NDArray[np.int32]:
    """Exact, as float32 holds any sum of 1,024 products of int8."""
    total = np.zeros((len(queries), len(candidates)), np.int32)
    for a, b in zip(np.hsplit(queries, 3), np.hsplit(candidates, 3), strict=True):
        total += (a.astype(np.float32) @ b.astype(np.float32).T).astype(np.int32)
    return total


def _find_possible_pairs(
    queries: Int8, candidates: Int8, max_l2_squared: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """The distance after an orthogonal projection is a lower bound, at a quarter of the cost."""
    pooled = _pool_pixels(queries), _pool_pixels(candidates)
    # The factor covers the worst float32 rounding of a sum of 768 products.
    query_norms, candidate_norms = (np.einsum("ij,ij->i", x, x) * 0.9995 for x in pooled)
    bounds = (pooled[0] * -2) @ pooled[1].T
    bounds += candidate_norms
    return bounds <= (max_l2_squared - query_norms).astype(np.float32)[:, None]


@njit(cache=True, nogil=True)
def _pool_pixels(rows: Int8) -> Floats:
    """Half the sum of each 2x2 block."""
    lines = rows.reshape(-1, 2, 3 * SIDE)
    pooled = np.empty((len(lines), SIDE // 2, 3), np.float32)
    for i in range(len(lines)):
        for x in range(SIDE // 2):
            for c in range(3):
                k = 6 * x + c
                total = lines[i, 0, k] + lines[i, 0, k + 3] + lines[i, 1, k] + lines[i, 1, k + 3]
                pooled[i, x, c] = total / 2
    return pooled.reshape(len(rows), -1)


def _score_unpruned(
    queries: Int8, candidates: Int8, norms: NDArray[np.int32], mask: NDArray[np.bool_]
) -> NDArray[np.int32]:
    def score_batch(rows: slice) -> NDArray[np.int32]:
        return _score_masked_pairs(queries[rows], candidates, norms, mask[rows])

    return np.concatenate(list(map_batches(score_batch, len(queries), 128)))


@njit(cache=True, nogil=True)
def _score_masked_pairs(
    queries: Int8, candidates: Int8, norms: NDArray[np.int32], mask: NDArray[np.bool_]
) -> NDArray[np.int32]:
    scores = np.full(mask.shape, -(2**31), np.int32)
    for j in range(len(candidates)):
        for i in range(len(queries)):
            if mask[i, j]:
                product = np.int32(0)
                for k in range(queries.shape[1]):
                    product = np.int32(product + queries[i, k] * candidates[j, k])
                scores[i, j] = 2 * product - norms[j]
    return scores
