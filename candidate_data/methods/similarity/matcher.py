"""Find the candidates that are near-duplicates of reference images, all 32x32 thumbnails.

Each candidate has its own shortlist of references, so its result is independent of the other
candidates: a reference can have any number of duplicates, and batching changes no result.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Self

import numpy as np
from numba import njit
from numpy.typing import NDArray

from candidate_data.methods import copy_score
from candidate_data.methods.compute.batches import map_batches, split_into_slices
from candidate_data.methods.compute.matrices import Matrix
from candidate_data.methods.similarity import alignment, neighbours
from candidate_data.methods.similarity.batching import track_batches
from candidate_data.methods.similarity.borders import ImageVariants
from candidate_data.methods.similarity.descriptors import (
    DIMENSIONS,
    INDEXED_WINDOWS,
    INITIAL_POSES,
    INT8_SCALE,
    REFERENCE_WINDOWS,
    SIDE,
    DescriptorExtractor,
    Floats,
    Pixels,
    quantise_vectors,
)
from candidate_data.methods.similarity.neighbours import Indices

_MAX_BLOCK_SIZE = 40_000  # A reference takes about 15 kB.
_BATCH_SIZE = 512
_NEIGHBOR_COUNT = 16  # For each of the candidate and its mirror image.
_SHORTLIST_SIZE = 12
_MIN_ALIGNED_PAIRS = 2
_MIN_LAYOUT, _HIGH_LAYOUT = 0.5, 0.7
_MIN_CORRELATIONS = (0.65, 0.35)  # At 16x16 and at 32x32.

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Matches:
    """Aligned pairs. `copy_score.compute_score` describes the measures."""

    candidate: Indices
    reference: Indices
    mirrored: Indices
    layout: Floats
    detail: Floats
    kth_neighbor_similarity: Floats
    texture_score: Floats
    identical: Mask

    def __len__(self) -> int:
        return len(self.candidate)

    def __getitem__(self, rows: np.ndarray | slice) -> "Matches":
        return Matches(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def concatenate(cls, parts: Iterable[Self]) -> Self:
        parts = list(parts)
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def compute_scores(self, embedding: Floats | None = None) -> Floats:
        measures = self.detail, self.layout, self.kth_neighbor_similarity, self.texture_score
        return np.where(self.identical, 1, copy_score.compute_score(*measures, embedding))


class NearDuplicateMatcher:
    """Holds `references` in memory, so they must not exceed one block of `split_references`."""

    def __init__(
        self,
        references: Pixels,
        use_faiss: bool = False,
        extractor: DescriptorExtractor | None = None,
    ) -> None:
        self._index_by_hash = {hash(image.tobytes()): i for i, image in enumerate(references)}
        self._extractor = extractor or DescriptorExtractor.fit(references)
        self._references = ImageVariants.from_pixels(references)
        self._variant_count = len(self._references.image_index)
        parts = map_batches(self._prepare_references, self._variant_count, _BATCH_SIZE)
        vectors, self._descriptors, *self._pyramid = map(np.concatenate, zip(*parts, strict=True))
        build_search = neighbours.build_faiss_search if use_faiss else neighbours.build_numpy_search
        self._search = build_search(vectors.reshape(-1, DIMENSIONS))

    def _prepare_references(self, rows: slice) -> tuple[np.ndarray, ...]:
        grey = self._references.grey[rows]
        descriptors = self._extractor.extract_windows(grey, REFERENCE_WINDOWS)
        indexed = descriptors[:, [0, *range(1 - len(INDEXED_WINDOWS), 0)]]
        pyramid = (alignment.normalise_contrast(grey, side) for side in (SIDE // 2, SIDE))
        return indexed, quantise_vectors(descriptors), *pyramid

    def find_matches(
        self,
        candidates: Matrix,
        min_score: float = copy_score.MIN_STORED_SCORE,
        forced_pairs: Indices | None = None,
    ) -> Matches:
        """The pairs that score at least `min_score`, and all `forced_pairs`.

        `forced_pairs` is (P, 2): candidate and reference. `candidates` must not be empty.
        """
        pairs = np.empty((0, 2), int) if forced_pairs is None else np.unique(forced_pairs, axis=0)
        forced_candidates = pairs[:, 0].copy()

        def match_rows(rows: slice) -> Matches:
            first, last = np.searchsorted(forced_candidates, [rows.start, rows.stop])
            batch_pairs = pairs[first:last] - (rows.start, 0)
            matches = self._match_batch(candidates[rows], batch_pairs, min_score)
            matches.candidate[:] += rows.start
            return matches

        return Matches.concatenate(map_batches(match_rows, len(candidates), _BATCH_SIZE))

    def _match_batch(self, pixels: Pixels, forced_pairs: Indices, min_score: float) -> Matches:
        queries, references = ImageVariants.from_pixels(pixels), self._references
        descriptors = self._extractor.extract_with_mirror(queries.grey)
        # Uniform thumbnails have no gradients, so equal ones are looked up by hash.
        equal = np.array([self._index_by_hash.get(hash(image.tobytes()), -1) for image in pixels])
        equal_pairs = np.column_stack([np.arange(len(equal)), equal])[equal >= 0]
        forced_pairs = np.concatenate([forced_pairs, equal_pairs])
        shortlist = self._build_shortlist(descriptors[:, :, 0])
        both_flips = [np.insert(forced_pairs, 2, flip, axis=1) for flip in (0, 1)]
        pairs = np.concatenate([shortlist, *both_flips])
        forced = np.arange(len(pairs)) >= len(shortlist)

        start, layout = _select_initial_poses(descriptors, self._descriptors, pairs)
        kept, poses = self._align_pairs(queries.grey, pairs, INITIAL_POSES[start], layout, forced)
        pairs, layout, forced = pairs[kept], layout[kept], forced[kept]
        detail, texture = alignment.measure_detail(queries.grey, references.grey, pairs, poses)

        candidate, reference = queries.image_index[pairs[:, 0]], references.image_index[pairs[:, 1]]
        key, is_identical = self._get_keys(candidate, reference), equal[candidate] == reference
        kth_detail = _find_kth_detail(candidate[~forced], key[~forced], detail[~forced], len(equal))
        measures = layout, detail, kth_detail[candidate], texture, is_identical
        matches = Matches(candidate, reference, pairs[:, 2], *measures)
        score = matches.compute_scores()
        is_best = rank_in_groups(key, score + 1e-3 * detail) == 0
        return matches[is_best & (np.isin(key, key[forced]) | (score >= min_score))]

    def _get_keys(self, queries: Indices, references: Indices) -> Indices:
        return queries * self._variant_count + references

    def _build_shortlist(self, descriptors: Floats) -> Indices:
        """(P, 3): candidate, reference, and 1 where the candidate is mirrored."""
        similarity, hits = self._search(descriptors.reshape(-1, DIMENSIONS), _NEIGHBOR_COUNT)
        query, similarity, hits = np.nonzero(hits >= 0)[0], similarity[hits >= 0], hits[hits >= 0]
        pairs = np.column_stack([query // 2, hits // len(INDEXED_WINDOWS), query % 2])
        best_window = np.unique(self._get_keys(query, pairs[:, 1]), return_index=True)[1]
        pairs, similarity = pairs[best_window], similarity[best_window]
        return pairs[rank_in_groups(pairs[:, 0], similarity) < _SHORTLIST_SIZE]

    def _align_pairs(
        self, grey: Floats, pairs: Indices, poses: Floats, layout: Floats, forced: Mask
    ) -> tuple[Indices, Floats]:
        """The indices and poses of the pairs that align. Each costlier stage gets fewer pairs."""
        rank = rank_in_groups(pairs[:, 0], np.where(forced, -1, layout))
        is_promising = (rank < _MIN_ALIGNED_PAIRS) | (layout >= _MIN_LAYOUT)
        flip_rank = rank_in_groups(2 * self._get_keys(pairs[:, 0], pairs[:, 1]) + forced, layout)
        kept = np.flatnonzero(np.where(forced, flip_rank == 0, is_promising))
        poses = poses[kept]
        for references, min_correlation in zip(self._pyramid, _MIN_CORRELATIONS, strict=True):
            images = alignment.normalise_contrast(grey, references.shape[1])
            correlation = alignment.refine_poses(images, references, pairs[kept], poses)
            # A deformed duplicate agrees in layout although its pixels correlate poorly.
            threshold = np.where(layout[kept] >= _HIGH_LAYOUT, min_correlation / 2, min_correlation)
            is_aligned = forced[kept] | (correlation >= threshold)
            kept, poses = kept[is_aligned], poses[is_aligned]
        return kept, poses


def _find_kth_detail(candidate: Indices, key: Indices, detail: Floats, count: int) -> Floats:
    """For each of `count` candidates, `detail` of its reference at `NEIGHBOR_RANK`, else 0."""
    is_best = rank_in_groups(key, detail) == 0
    candidate, detail = candidate[is_best], detail[is_best]
    is_kth = rank_in_groups(candidate, detail) == copy_score.NEIGHBOR_RANK - 1
    kth_detail = np.zeros(count, np.float32)
    kth_detail[candidate[is_kth]] = detail[is_kth]
    return kth_detail


def flag_near_duplicates(references: Pixels, candidates: Matrix) -> Mask:
    """Which candidates reach `SUSPECT_THRESHOLD`. Needs neither an embedding model nor FAISS."""
    blocks = split_references(len(references)) if len(candidates) else []
    batches = split_into_slices(len(candidates), 16 * _BATCH_SIZE)

    def iter_flagged_indices() -> Iterator[Indices]:
        for block in blocks:
            matcher = NearDuplicateMatcher(references[block])
            for rows in batches:
                matches = matcher.find_matches(candidates[rows], copy_score.SUSPECT_THRESHOLD)
                yield matches.candidate + rows.start

    mask = np.zeros(len(candidates), bool)
    for rows in track_batches("Looking for copies", batches * len(blocks), iter_flagged_indices()):
        mask[rows] = True
    return mask


def split_references(count: int) -> list[slice]:
    """Blocks of equal size, at most `_MAX_BLOCK_SIZE`."""
    edges = np.linspace(0, count, -(-count // _MAX_BLOCK_SIZE) + 1).astype(int).tolist()
    return [slice(start, stop) for start, stop in pairwise(edges)]


def rank_in_groups(group: Indices, value: Floats) -> Indices:
    """0 for the largest value of each group, 1 for the next, and so on."""
    order = np.lexsort((-value, group))
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order)) - np.searchsorted(group[order], group[order])
    return ranks


@njit(cache=True, nogil=True, fastmath=True)
def _select_initial_poses(
    queries: Floats, references: NDArray[np.int8], pairs: Indices
) -> tuple[Indices, Floats]:
    """For each pair, the index in `INITIAL_POSES` with the highest cosine, and that cosine."""
    chosen, best = np.zeros(len(pairs), np.int64), np.full(len(pairs), -INT8_SCALE, np.float32)
    window_count = references.shape[1]
    for pair in range(len(pairs)):
        query, reference, flip = pairs[pair, 0], pairs[pair, 1], pairs[pair, 2]
        for start in range(window_count + queries.shape[2]):
            crop, window = (0, start) if start < window_count else (start - window_count, 0)
            dot = np.float32(0)
            for i in range(DIMENSIONS):
                dot += queries[query, flip, crop, i] * np.float32(references[reference, window, i])
            if dot > best[pair]:
                chosen[pair], best[pair] = start, dot
    return chosen, best / np.float32(INT8_SCALE)
