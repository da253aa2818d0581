"""The searches of `exhaustive` on a GPU. Neither FAISS nor Triton is required."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from candidate_data.methods.compute.batches import split_into_slices
from candidate_data.methods.compute.device_memory import MicroBatcher, explain_out_of_memory
from candidate_data.methods.compute.devices import is_triton_usable
from candidate_data.methods.compute.matrices import Matrix
from candidate_data.methods.kernels.ssim_constants import C1, C2, WINDOW
from candidate_data.methods.similarity.descriptors import Pixels
from candidate_data.methods.similarity.exhaustive import TOP_K, Ranking

_TILE = 2048
_WINDOW_BATCH_SIZE = 13  # Half a row: each intermediate of a full tile is 218 MB.

# Maps a tile of candidates to (queries, candidates) similarities.
Scorer = Callable[[Tensor], Tensor]
ScorerFactory = Callable[[Tensor], Scorer]  # Takes the queries.


def rank_by_l2(queries: Pixels, candidates: Matrix, device: torch.device) -> Ranking:
    indices, best = _rank_in_tiles(_make_l2_scorer, queries, candidates, device)
    return Ranking(indices.numpy(), (best.neg().double().sqrt() / 255).float().numpy())


def rank_by_ssim(queries: Pixels, candidates: Matrix, device: torch.device) -> Ranking:
    indices, best = _rank_in_tiles(_make_ssim_scorer, queries, candidates, device)
    return Ranking(indices.numpy(), best.numpy())


def _make_l2_scorer(queries: Tensor) -> Scorer:
    return partial(_compute_negated_squared_l2, queries)


def _make_ssim_scorer(queries: Tensor) -> Scorer:
    if not is_triton_usable(queries.device):
        return partial(_compute_ssim, queries)
    from candidate_data.methods.kernels.ssim import compute_ssim, extract_windows

    query_windows = extract_windows(queries)
    return lambda candidates: compute_ssim(query_windows, extract_windows(candidates))


@torch.inference_mode()
@explain_out_of_memory("Free some, or use --device cpu.")
def _rank_in_tiles(
    make_scorer: ScorerFactory, queries: Pixels, candidates: Matrix, device: torch.device
) -> tuple[Tensor, Tensor]:
    """(queries, TOP_K) indices and scores, on the host. Tiles shrink until they fit in memory."""
    batcher = MicroBatcher()

    def rank_all_queries() -> tuple[Tensor, Tensor]:
        tile_size = min(_TILE, batcher.size)
        rankings = [
            _rank_candidates(make_scorer(part), candidates, device, tile_size)
            for part in torch.tensor(queries, device=device).split(tile_size)
        ]
        indices, best = map(torch.cat, zip(*rankings, strict=True))
        return indices.cpu(), best.cpu()

    return batcher.retry_until_fit(rank_all_queries, _TILE)


def _rank_candidates(
    score: Scorer, candidates: Matrix, device: torch.device, tile_size: int
) -> tuple[Tensor, Tensor]:
    best_indices = best = None
    for rows in split_into_slices(len(candidates), tile_size):
        scores = score(torch.tensor(candidates[rows], device=device))
        indices = torch.arange(rows.start, rows.stop, device=device).expand_as(scores)
        if best_indices is not None and best is not None:
            scores, indices = torch.cat([best, scores], 1), torch.cat([best_indices, indices], 1)
        best, kept = scores.topk(min(TOP_K, rows.stop))
        best_indices = indices.gather(1, kept)
    assert best_indices is not None and best is not None, "`candidates` must not be empty."
    return best_indices, best


def _compute_negated_squared_l2(queries: Tensor, candidates: Tensor) -> Tensor:
    """Exact, even under TF32: it holds int8 values, and float32 any sum of 1,024 products."""
    a, b = (pixels.flatten(1).float() - 128 for pixels in (queries, candidates))
    dots = sum((x @ y.T).int() for x, y in zip(a.chunk(3, 1), b.chunk(3, 1), strict=True))
    norm_a, norm_b = (rows.int().square().sum(1, dtype=torch.int32) for rows in (a, b))
    return 2 * dots - norm_a[:, None] - norm_b


def _compute_ssim(queries: Tensor, candidates: Tensor) -> Tensor:
    """In each window, the numerator and the denominator are both inner products."""
    total = torch.zeros((len(queries), len(candidates)), device=queries.device)
    window_count = 0
    for channel in range(3):
        numerator_a, denominator_a = _compute_factors(queries[..., channel], left=True)
        numerator_b, denominator_b = _compute_factors(candidates[..., channel], left=False)
        window_count += len(numerator_a)
        for start in range(0, len(numerator_a), _WINDOW_BATCH_SIZE):
            part = slice(start, start + _WINDOW_BATCH_SIZE)
            numerator = numerator_a[part] @ numerator_b[part].mT
            total += numerator.div_(denominator_a[part] @ denominator_b[part].mT).sum(0)
    return total / window_count


def _compute_factors(planes: Tensor, left: bool) -> tuple[Tensor, Tensor]:
    """One side's factors of the numerator (windows, N, 100) and denominator (windows, N, 4)."""
    patches = planes.float().unfold(1, WINDOW, 1).unfold(2, WINDOW, 1)
    patches = patches.permute(1, 2, 0, 3, 4).flatten(3).flatten(0, 1)
    mean = patches.mean(2, keepdim=True)
    deviations = (patches - mean) / (WINDOW**2 - 1) ** 0.5
    variance, one = deviations.square().sum(2, keepdim=True), torch.ones_like(mean)
    numerator = [2**0.5 * mean, C1**0.5 * one], [2**0.5 * deviations, C2**0.5 * one]
    # x + y is the inner product of (x, 1) and (1, y).
    order = 1 if left else -1
    denominator = [mean**2 + C1 / 2, one][::order], [variance + C2 / 2, one][::order]
    return _multiply_factors(*numerator), _multiply_factors(*denominator)


def _multiply_factors(first: list[Tensor], second: list[Tensor]) -> Tensor:
    """The factor whose inner products are the products of those of `first` and `second`."""
    return (torch.cat(first, 2)[..., None] * torch.cat(second, 2)[..., None, :]).flatten(2)
