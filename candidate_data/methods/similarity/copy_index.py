"""Near-duplicates within any number of images, in approximately linear time.

An index of descriptors gives each candidate a shortlist of references. A `NearDuplicateMatcher`
then compares a batch of candidates with only those.
"""

import numpy as np

from candidate_data.methods.compute.batches import get_thread_count, map_batches, split_into_slices
from candidate_data.methods.compute.matrices import Matrix
from candidate_data.methods.similarity.batching import map_with_progress, track_batches
from candidate_data.methods.similarity.borders import ImageVariants
from candidate_data.methods.similarity.descriptors import (
    DIMENSIONS,
    FULL_WINDOW,
    INDEXED_WINDOWS,
    DescriptorExtractor,
    quantise_vectors,
)
from candidate_data.methods.similarity.matcher import Matches, NearDuplicateMatcher, rank_in_groups
from candidate_data.methods.similarity.neighbours import ClusteredIndex, Indices

SEARCH_BATCH_SIZE = 32_768
_EXTRACT_BATCH_SIZE = 1024
_MATCH_BATCH_SIZE = 256
_NEIGHBOR_COUNT = 24  # Five are the candidate's own windows.
_MIN_SHORTLIST_SIZE, _MAX_SHORTLIST_SIZE = 2, 12
_MIN_SIMILARITY = 0.72  # For the references beyond `_MIN_SHORTLIST_SIZE`.


class NearDuplicateIndex:
    """Takes about 350 bytes for each image. The images themselves may stay on disk."""

    def __init__(self, images: Matrix) -> None:
        self._images = images
        self._extractor = DescriptorExtractor.fit(images)
        parts = map_with_progress(
            "Describing images", self._extract_descriptors, len(images), _EXTRACT_BATCH_SIZE
        )
        descriptors, image_indices, hashes = map(list, zip(*parts, strict=True))
        self._image_indices = np.concatenate(image_indices)
        self._index = ClusteredIndex(descriptors)
        # Uniform thumbnails have no gradients, so equal ones are looked up by hash. As in
        # `NearDuplicateMatcher`, a hash maps to its last image.
        reversed_hashes = np.concatenate(hashes)[::-1]
        _, first, inverse = np.unique(reversed_hashes, return_index=True, return_inverse=True)
        self._equal_indices = len(images) - 1 - first[inverse][::-1]

    def _extract_descriptors(self, rows: slice) -> tuple[np.ndarray, ...]:
        pixels = self._images[rows]
        variants = ImageVariants.from_pixels(pixels)
        vectors = quantise_vectors(self._extractor.extract_windows(variants.grey, INDEXED_WINDOWS))
        hashes = np.array([hash(image.tobytes()) for image in pixels])
        return vectors.reshape(-1, DIMENSIONS), variants.image_index + rows.start, hashes

    def find_matches(self, candidates: Indices, min_score: float) -> Matches:
        """The pairs from `min_score` between the images at `candidates` and any other image."""
        count, batch_size = len(candidates), -(-len(candidates) // get_thread_count())
        parts = map_batches(lambda rows: self._find_shortlists(candidates[rows]), count, batch_size)
        shortlists = np.concatenate(list(parts))

        def match_batch(rows: slice) -> Matches:
            # One candidate is added, because the matcher needs at least one reference.
            references = np.setdiff1d(np.append(shortlists[rows], candidates[rows.start]), [-1])
            matcher = NearDuplicateMatcher(self._images[references], extractor=self._extractor)
            matches = matcher.find_matches(self._images[candidates[rows]], min_score)
            matches.candidate[:] = candidates[rows][matches.candidate]
            matches.reference[:] = references[matches.reference]
            return matches[matches.candidate != matches.reference]

        return Matches.concatenate(map_batches(match_batch, count, _MATCH_BATCH_SIZE))

    def find_all_matches(self, min_score: float) -> Matches:
        batches = split_into_slices(len(self._images), SEARCH_BATCH_SIZE)
        parts = (self.find_matches(np.arange(rows.start, rows.stop), min_score) for rows in batches)
        return Matches.concatenate(track_batches("Grouping copies", batches, parts))

    def _find_shortlists(self, candidates: Indices) -> Indices:
        """(N, 13) references, padded with -1. The last column is an equal image."""
        vectors, vector_queries = [], []
        for rows in split_into_slices(len(candidates), _EXTRACT_BATCH_SIZE):
            variants = ImageVariants.from_pixels(self._images[candidates[rows]])
            descriptors = self._extractor.extract_with_mirror(variants.grey, FULL_WINDOW)
            vectors.append(descriptors.reshape(-1, DIMENSIONS))
            vector_queries.append(np.repeat(variants.image_index + rows.start, 2))
        ranking = self._index.search(np.concatenate(vectors), _NEIGHBOR_COUNT)
        similarity, hits = ranking[0].ravel(), ranking[1].ravel()
        query = np.repeat(np.concatenate(vector_queries), _NEIGHBOR_COUNT)
        reference = self._image_indices[hits // len(INDEXED_WINDOWS)]
        keep = (hits >= 0) & (reference != candidates[query])
        query, reference, similarity = query[keep], reference[keep], similarity[keep]
        is_best = rank_in_groups(query * len(self._images) + reference, similarity) == 0
        query, reference, similarity = query[is_best], reference[is_best], similarity[is_best]
        rank = rank_in_groups(query, similarity)
        max_size = np.where(similarity >= _MIN_SIMILARITY, _MAX_SHORTLIST_SIZE, _MIN_SHORTLIST_SIZE)
        keep = rank < max_size
        shortlists = np.full((len(candidates), _MAX_SHORTLIST_SIZE + 1), -1)
        shortlists[query[keep], rank[keep]] = reference[keep]
        equal_indices = self._equal_indices[candidates]
        shortlists[:, -1] = np.where(equal_indices != candidates, equal_indices, -1)
        return shortlists
