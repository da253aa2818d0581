"""k-centre greedy (Sener and Savarese, 2018): each centre is the row farthest from the others."""

import numpy as np

from candidate_data.methods.compute import matrices
from candidate_data.methods.compute.backends import Backend
from candidate_data.methods.compute.batches import split_into_slices
from candidate_data.methods.compute.matrices import Matrix
from candidate_data.progress import track_progress

_CANDIDATE_COUNT = 1024
_CHUNK_ROWS = 2048
_MAX_CACHED_CELLS = 2**28  # The pool is read once for each batch of centres.


class KCenterGreedy:
    """An (N, D) pool, and each row's squared distance to the nearest labelled or selected row.

    The result equals that of the naive algorithm, which reads the whole pool for every centre. Here
    centres come from the _CANDIDATE_COUNT farthest rows for as long as no other row can be farther.
    With nothing labelled, the first centre is the row nearest the pool's mean.
    """

    def __init__(self, pool: Matrix, labelled: Matrix, backend: Backend) -> None:
        # Centring keeps float32 precise enough for embeddings that lie far from the origin.
        mean = matrices.compute_column_means(pool)
        centred = matrices.map_rows(lambda rows: np.asarray(rows, np.float32) - mean, pool)
        self._points = points = centred.materialize_if_small(_MAX_CACHED_CELLS)
        self._backend = backend
        self._uploaded = backend.upload(points) if isinstance(points, np.ndarray) else None
        self._squared_norms = matrices.compute_row_metric(_compute_squared_norms, points)
        self._squared_distances = np.full(len(pool), np.inf, np.float32)
        self.selected: list[int] = []
        with track_progress("Comparing with the labelled rows", len(labelled)) as bar:
            for rows in split_into_slices(len(labelled), _CHUNK_ROWS):
                self._add_centres(np.asarray(labelled[rows], np.float32) - mean)
                bar.advance(rows.stop - rows.start)

    def select_until(self, total: int, allowed: np.ndarray | bool = True) -> np.ndarray:
        """All selected rows, in order, once there are `total` or no `allowed` row is left."""
        allowed = allowed & (self._squared_distances > -np.inf)
        total = min(total, len(self.selected) + int(allowed.sum()))
        with track_progress("Selecting", total - len(self.selected)) as bar:
            while len(self.selected) < total:
                rows = self._select_batch(total - len(self.selected), allowed)
                self._add_centres(self._points[np.array(rows)])
                self._squared_distances[rows] = -np.inf
                self.selected += rows
                bar.advance(len(rows))
        return np.array(self.selected, np.intp)

    def _add_centres(self, centres: np.ndarray) -> None:
        backend, uploaded = self._backend, self._uploaded
        scaled = backend.upload(-2 * centres)
        norms = backend.upload(_compute_squared_norms(centres)[:, None])
        for rows in split_into_slices(len(self._points), backend.chunk_rows):
            points = backend.upload(self._points[rows]) if uploaded is None else uploaded[rows]
            distances = scaled @ points.T
            distances += norms
            nearest = backend.download(backend.xp.amin(distances, 0)) + self._squared_norms[rows]
            np.minimum(self._squared_distances[rows], nearest, out=self._squared_distances[rows])

    def _select_batch(self, max_count: int, allowed: np.ndarray) -> list[int]:
        distances = np.where(allowed, self._squared_distances, -np.inf)
        if distances.max() == np.inf:
            return [int(np.where(allowed, self._squared_norms, np.inf).argmin())]
        size = min(_CANDIDATE_COUNT, len(distances))
        rows = np.sort(np.argpartition(distances, -size)[-size:])
        points, norms, distances = self._points[rows], self._squared_norms[rows], distances[rows]
        bound = distances.min()
        selected: list[int] = []
        while len(selected) < max_count:
            best = int(distances.argmax())
            if distances[best] < bound or distances[best] == -np.inf:
                break
            selected.append(int(rows[best]))
            np.minimum(distances, norms + norms[best] - 2 * (points @ points[best]), out=distances)
            distances[best] = -np.inf
        return selected


def _compute_squared_norms(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)
