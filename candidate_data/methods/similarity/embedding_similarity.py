"""The similarity of the two thumbnails of a match under a pretrained model.

They are mirrored if necessary, but not aligned, so that the result is independent of alignment.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from candidate_data.methods import copy_score
from candidate_data.methods.compute.batches import split_into_slices
from candidate_data.methods.compute.matrices import Matrix
from candidate_data.methods.labels.label_arrays import normalize_rows
from candidate_data.methods.similarity.descriptors import Floats, compute_covariance, sample_images
from candidate_data.methods.similarity.matcher import Matches

_BATCH_SIZE = 1024

Embed = Callable[[np.ndarray], Floats]


@dataclass
class EmbeddingScorer:
    """Cosines after whitening, which centres unrelated images on 0 for any model."""

    embed: Embed | None
    references: Matrix
    _whitening: tuple[Floats, Floats] | None = None  # Fitted on first use.

    def compute_similarity(self, matches: Matches, candidates: Matrix) -> Floats:
        """NaN without `embed`, and for the pairs whose status no embedding could change."""
        similarity = np.full(len(matches), np.nan, np.float32)
        if self.embed is None:
            return similarity
        is_stored = matches.compute_scores() >= copy_score.MIN_STORED_SCORE
        pending_rows = np.flatnonzero(is_stored & ~matches.identical)
        for batch in split_into_slices(len(pending_rows), _BATCH_SIZE):
            rows = pending_rows[batch]
            part = matches[rows]
            queries = candidates[part.candidate]
            queries[part.mirrored == 1] = queries[part.mirrored == 1, :, ::-1]
            distinct, inverse = np.unique(part.reference, return_inverse=True)
            references = self._embed_whitened(self.embed, self.references[distinct])[inverse]
            similarity[rows] = (self._embed_whitened(self.embed, queries) * references).sum(axis=1)
        return similarity

    def _embed_whitened(self, embed: Embed, pixels: np.ndarray) -> Floats:
        if self._whitening is None:
            sample = embed(sample_images(self.references))
            mean = sample.mean(axis=0)
            precision = np.linalg.inv(compute_covariance(sample - mean, ridge=1))
            self._whitening = mean, np.linalg.cholesky(precision).astype(np.float32)
        mean, matrix = self._whitening
        return normalize_rows((embed(pixels) - mean) @ matrix)
