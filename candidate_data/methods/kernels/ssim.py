"""SSIM between all pairs of two sets of 32x32 RGB images, in one kernel.

Tensor cores give each window's dot product, and no intermediate value leaves the registers. Pixels
are centred on 0, so float16 holds them, and float32 their window sums, exactly.
"""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional

from candidate_data.methods.kernels.ssim_constants import C1, C2, WINDOW

_AREA = WINDOW**2
_PADDED_AREA = 64  # tl.dot needs a power of two.
_PIXEL_OFFSET = 128
_BLOCK_QUERIES, _BLOCK_CANDIDATES, _WARP_COUNT = 64, 128, 4


@dataclass(frozen=True)
class Windows:
    """Every 7x7 window of each channel of `image_count` images, padded to N for whole blocks."""

    image_count: int
    patches: Tensor
    """(windows, N, 64) float16 pixels."""
    moments: Tensor
    """(windows, 2, N): each window's sum, and its variance times area * (area - 1)."""


def extract_windows(images: Tensor) -> Windows:
    """From uint8 (N, 32, 32, 3). The result takes 276 kB for each image."""
    padding = -len(images) % max(_BLOCK_QUERIES, _BLOCK_CANDIDATES)
    padded = functional.pad(images, (0, 0, 0, 0, 0, 0, 0, padding))
    planes = padded.permute(3, 0, 1, 2).contiguous().half() - _PIXEL_OFFSET
    windows = planes.unfold(2, WINDOW, 1).unfold(3, WINDOW, 1).permute(0, 2, 3, 1, 4, 5)
    patches = planes.new_zeros(*windows.shape[:4], _PADDED_AREA)
    patches[..., :_AREA].unflatten(-1, (WINDOW, WINDOW)).copy_(windows)
    sums, squares = (
        functional.avg_pool2d(values, WINDOW, 1, divisor_override=1).permute(0, 2, 3, 1).int()
        for values in (planes.float(), planes.float().square())
    )
    moments = torch.stack([sums, _AREA * squares - sums.square()], dim=3).float()
    return Windows(len(images), patches.flatten(0, 2), moments.flatten(0, 2).contiguous())


def compute_ssim(queries: Windows, candidates: Windows) -> Tensor:
    """(queries, candidates) float32."""
    window_count, query_count, _ = queries.patches.shape
    candidate_count = candidates.patches.shape[1]
    output = queries.moments.new_empty(query_count, candidate_count)
    _compute_block[query_count // _BLOCK_QUERIES, candidate_count // _BLOCK_CANDIDATES](
        queries.patches, queries.moments, candidates.patches, candidates.moments, output,
        query_count, candidate_count, window_count,
        C1 * _AREA**2, C2 * _AREA * (_AREA - 1),
        _AREA, _PADDED_AREA, _PIXEL_OFFSET, _BLOCK_QUERIES, _BLOCK_CANDIDATES,
        num_warps=_WARP_COUNT,
    )  # fmt: skip
    return output[: queries.image_count, : candidates.image_count]


@triton.jit
def _compute_block(
    query_patches, query_moments, candidate_patches, candidate_moments, output,
    query_count, candidate_count, window_count, luminance_constant, contrast_constant,
    AREA: tl.constexpr, PADDED_AREA: tl.constexpr, PIXEL_OFFSET: tl.constexpr,
    BLOCK_QUERIES: tl.constexpr, BLOCK_CANDIDATES: tl.constexpr,
):  # fmt: skip
    """Means and variances stay scaled by the area, as do the two constants."""
    queries = tl.program_id(0) * BLOCK_QUERIES + tl.arange(0, BLOCK_QUERIES)
    candidates = tl.program_id(1) * BLOCK_CANDIDATES + tl.arange(0, BLOCK_CANDIDATES)
    pixels = tl.arange(0, PADDED_AREA)
    total = tl.zeros((BLOCK_QUERIES, BLOCK_CANDIDATES), tl.float32)
    for window in range(window_count):
        rows, columns = window * query_count + queries, window * candidate_count + candidates
        products = tl.dot(
            tl.load(query_patches + rows[:, None] * PADDED_AREA + pixels[None, :]),
            tl.load(candidate_patches + columns[None, :] * PADDED_AREA + pixels[:, None]),
        )
        query_moment = query_moments + 2 * window * query_count + queries
        candidate_moment = candidate_moments + 2 * window * candidate_count + candidates
        query_sum = tl.load(query_moment)[:, None]
        candidate_sum = tl.load(candidate_moment)[None, :]
        query_variance = tl.load(query_moment + query_count)[:, None]
        candidate_variance = tl.load(candidate_moment + candidate_count)[None, :]
        query_mean = query_sum + PIXEL_OFFSET * AREA
        candidate_mean = candidate_sum + PIXEL_OFFSET * AREA
        luminance = (2 * query_mean) * candidate_mean + luminance_constant
        contrast = (2 * AREA * products + contrast_constant) - (2 * query_sum) * candidate_sum
        luminance_norm = (query_mean * query_mean + luminance_constant) + (
            candidate_mean * candidate_mean
        )
        contrast_norm = (query_variance + contrast_constant) + candidate_variance
        # One instruction, where a division takes several; the denominator is at least 2e9.
        inverse_root = tl.rsqrt(luminance_norm * contrast_norm)
        total += (luminance * inverse_root) * (contrast * inverse_root)
    destination = output + queries[:, None] * candidate_count + candidates[None, :]
    tl.store(destination, total / window_count)
