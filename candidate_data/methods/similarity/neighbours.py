"""The nearest unit vectors by inner product, with FAISS or without it."""

import sys
from collections.abc import Callable
from importlib.util import find_spec
from itertools import pairwise

import numpy as np
from numba import njit
from numpy.typing import NDArray

from candidate_data.methods.compute.backends import sum_by_label
from candidate_data.methods.compute.batches import map_batches, split_into_slices
from candidate_data.methods.labels.label_arrays import normalize_rows
from candidate_data.methods.similarity.batching import track_batches
from candidate_data.methods.similarity.descriptors import INT8_SCALE, Floats

Indices = NDArray[np.int64]
# (queries, k) -> similarities and indices, both (queries, k), best first; -1 pads the indices.
Search = Callable[[Floats, int], tuple[Floats, Indices]]

_QUERY_TILE, _VECTOR_TILE = 256, 512
_SCAN_LENGTH = 128
_CLUSTER_SIZE = 2048
_PROBE_COUNT = 16
_KMEANS_ITERATIONS, _SAMPLES_PER_CLUSTER = 5, 48


def is_faiss_usable() -> bool:
    """On macOS, FAISS and torch each load an OpenMP runtime, and the two conflict."""
    return sys.platform != "darwin" and find_spec("faiss") is not None


def build_faiss_search(vectors: Floats) -> Search:
    import faiss

    # Below this size FAISS skips BLAS, which takes three times as long for our batches.
    faiss.cvar.distance_compute_blas_threshold = 2048
    faiss_index = faiss.IndexFlatIP(vectors.shape[1])
    faiss_index.add(vectors)

    def search(queries: Floats, k: int) -> tuple[Floats, Indices]:
        faiss.omp_set_num_threads(1)  # For this thread only: callers search from several.
        return faiss_index.search(queries, k)

    return search


def build_numpy_search(vectors: Floats) -> Search:
    """The same result as `build_faiss_search`."""
    tiles = [vectors[rows].T.copy() for rows in split_into_slices(len(vectors), _VECTOR_TILE)]

    def search(queries: Floats, k: int) -> tuple[Floats, Indices]:
        best, indices = create_empty_ranking(len(queries), k)
        for rows in split_into_slices(len(queries), _QUERY_TILE):
            for index, tile in enumerate(tiles):
                update_top_k(queries[rows] @ tile, index * _VECTOR_TILE, best[rows], indices[rows])
        return best, indices

    return search


class ClusteredIndex:
    """An inverted file index of int8 vectors; exact up to 32,768 vectors.

    It scores a cluster against all of its queries in one matrix product, so pass many at once.
    FAISS is not used because the holdout of `train` must work without it, and because it is slower:
    20,000 queries of 100,000 descriptors take 2.6 core-seconds at a recall@24 of 0.90, against 4.1
    at 0.88 for `IVF512,SQ8` with 64 probes, the fastest of three FAISS 1.16 configurations.
    """

    def __init__(self, parts: list[NDArray[np.int8]]) -> None:
        """Empties `parts`, from `quantise_vectors`, so that no vector is in memory twice."""
        offsets = np.cumsum([0, *map(len, parts)]).tolist()
        batches, count = [slice(*span) for span in pairwise(offsets)], offsets[-1]
        self._cluster_count = -(-count // _CLUSTER_SIZE)
        step = -(-count // (self._cluster_count * _SAMPLES_PER_CLUSTER))
        sample = np.concatenate([part[::step] for part in parts]).astype(np.float32)
        self._search_centroids = build_numpy_search(_fit_centroids(sample, self._cluster_count))

        def assign_clusters(indices: slice) -> NDArray[np.int32]:
            vectors = parts[indices.start].astype(np.float32)
            return self._search_centroids(vectors, 1)[1][:, 0].astype(np.int32)

        results = map_batches(assign_clusters, len(parts), 1)
        cluster = np.concatenate(list(track_batches("Indexing", batches, results)))
        self._order = np.argsort(cluster, kind="stable")
        self._starts = np.append(0, np.bincount(cluster, minlength=self._cluster_count).cumsum())
        self._vectors = np.empty((count, sample.shape[1]), np.int8)
        slots = np.empty_like(self._order)
        slots[self._order] = np.arange(count)
        for rows in reversed(batches):
            self._vectors[slots[rows]] = parts.pop()

    def search(self, queries: Floats, k: int) -> tuple[Floats, Indices]:
        probes = self._search_centroids(queries, min(_PROBE_COUNT, self._cluster_count))[1]
        order = np.argsort(probes, axis=None, kind="stable")
        ends = np.bincount(probes.ravel(), minlength=self._cluster_count).cumsum()
        best, indices = create_empty_ranking(len(queries), k)
        for cluster, query_rows in enumerate(np.split(order // probes.shape[1], ends[:-1])):
            first, last = self._starts[cluster : cluster + 2]
            for start in range(first, last if len(query_rows) else 0, _CLUSTER_SIZE):
                tile = self._vectors[start : min(start + _CLUSTER_SIZE, last)].astype(np.float32)
                for rows in np.split(query_rows, range(_QUERY_TILE, len(query_rows), _QUERY_TILE)):
                    ranking = best[rows], indices[rows]
                    update_top_k(queries[rows] @ tile.T, start, *ranking)
                    best[rows], indices[rows] = ranking
        return best / INT8_SCALE, np.where(indices >= 0, self._order[indices], -1)


def _fit_centroids(vectors: Floats, count: int) -> Floats:
    """Spherical k-means."""
    centroids = vectors[np.random.default_rng(0).choice(len(vectors), count, replace=False)]
    for _ in range(_KMEANS_ITERATIONS):
        nearest = build_numpy_search(normalize_rows(centroids))(vectors, 1)[1][:, 0]
        centroids = sum_by_label(vectors, nearest, count)
    return normalize_rows(centroids)


def create_empty_ranking(n: int, k: int, dtype: type = np.float32) -> tuple[np.ndarray, Indices]:
    return np.full((n, k), -(2**31), dtype), np.full((n, k), -1, np.int64)


@njit(cache=True, nogil=True)
def update_top_k(scores: np.ndarray, offset: int, best: np.ndarray, indices: Indices) -> None:
    """Merge a tile of scores, whose first column is item `offset`, into sorted rankings."""
    last = best.shape[1] - 1
    for row in range(len(scores)):
        for start in range(0, scores.shape[1], _SCAN_LENGTH):
            segment, worst = scores[row, start : start + _SCAN_LENGTH], best[row, last]
            has_better = False
            for i in range(len(segment)):  # Vectorised; rejects nearly every segment.
                has_better |= segment[i] > worst
            if not has_better:
                continue
            for i in range(len(segment)):
                if segment[i] > best[row, last]:
                    slot = last
                    while slot and best[row, slot - 1] < segment[i]:
                        best[row, slot] = best[row, slot - 1]
                        indices[row, slot] = indices[row, slot - 1]
                        slot -= 1
                    best[row, slot], indices[row, slot] = segment[i], offset + start + i
