"""Active learning strategies. Each returns indices into the pool, most informative first."""

import numpy as np

from candidate_data.errors import InputError
from candidate_data.methods.compute.backends import Backend, select_backend
from candidate_data.methods.compute.matrices import (
    Matrix,
    compute_column_means,
    compute_row_metric,
    map_rows,
)
from candidate_data.methods.core_set import KCenterGreedy
from candidate_data.methods.labels.label_arrays import (
    MatrixLike,
    compute_margins,
    normalize_rows,
    validate_matrix,
)

_NEIGHBOUR_COUNT = 5
_REFERENCE_ROWS = 4096
_OUTLIER_FRACTION = 0.25
_NOVEL_QUANTILE_BY_EXCESS = (0.0, 0.15), (0.1, 0.7)
_EXPLORATION_FRACTION = 0.1


def select_random(pool_size: int, budget: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).permutation(pool_size)[: _validate_budget(budget)]


def most_certain(probs: MatrixLike, budget: int) -> np.ndarray:
    """The widest margins between the top two classes: the paper's certainty sampling, as worded."""
    margins = compute_row_metric(compute_margins, validate_matrix(probs, "probs"))
    return np.argsort(-margins, kind="stable")[: _validate_budget(budget)]


def least_certain(probs: MatrixLike, budget: int) -> np.ndarray:
    """The narrowest margins: the rows nearest the decision boundary."""
    margins = compute_row_metric(compute_margins, validate_matrix(probs, "probs"))
    return np.argsort(margins, kind="stable")[: _validate_budget(budget)]


def core_set(
    pool: MatrixLike, budget: int, labelled: MatrixLike | None = None, device: str = "cpu"
) -> np.ndarray:
    """k-centre greedy on (N, D) embeddings, given the (M, D) embeddings already labelled."""
    pool, labelled = _validate_embeddings(pool, labelled)
    greedy = KCenterGreedy(pool, labelled, select_backend(device, len(pool)))
    return greedy.select_until(_validate_budget(budget))


def typical_core_set(
    pool: MatrixLike,
    budget: int,
    labelled: MatrixLike | None = None,
    off_topic: np.ndarray | None = None,
    seed: int = 0,
    device: str = "cpu",
) -> np.ndarray:
    """A core-set that selects outliers last, where `core_set` selects them first.

    Outliers are the isolated rows and those in the (N,) `off_topic` mask. Rows far from all
    `labelled` rows may be off topic or a new class, and get a tenth of the `budget`.
    """
    pool, labelled = _validate_embeddings(pool, labelled)
    budget = min(_validate_budget(budget), len(pool))
    centre = compute_column_means(pool, labelled)
    pool, labelled = (
        map_rows(lambda rows: normalize_rows(rows - centre), matrix).materialize_if_small()
        for matrix in (pool, labelled)
    )
    backend = select_backend(device, len(pool))
    similarity = _compute_knn_similarity(pool, pool, seed, backend)
    is_outlier = similarity < np.quantile(similarity, _OUTLIER_FRACTION)
    if off_topic is not None:
        is_outlier |= off_topic
    is_novel = _find_novel_rows(pool, labelled, seed, backend)
    novel_budget = min(round(_EXPLORATION_FRACTION * budget), int((is_novel & ~is_outlier).sum()))
    greedy = KCenterGreedy(pool, labelled, backend)
    greedy.select_until(budget - novel_budget, ~is_outlier & ~is_novel)
    greedy.select_until(budget, ~is_outlier)
    return greedy.select_until(budget)


def _find_novel_rows(pool: Matrix, labelled: Matrix, seed: int, backend: Backend) -> np.ndarray:
    """A mask of the rows far from `labelled`. The threshold rises with the fraction of them."""
    if len(labelled) <= 4 * _NEIGHBOUR_COUNT:
        return np.zeros(len(pool), bool)
    baseline = _compute_knn_similarity(labelled, labelled, seed, backend)
    similarity = _compute_knn_similarity(pool, labelled, seed, backend)
    excess = np.mean(similarity < np.median(baseline)) - 0.5
    return similarity < np.quantile(baseline, np.interp(excess, *_NOVEL_QUANTILE_BY_EXCESS))


def _compute_knn_similarity(
    queries: Matrix, references: Matrix, seed: int, backend: Backend
) -> np.ndarray:
    """Each unit query's cosine to its k-th nearest in a sample of `references`, itself excluded."""
    sample = select_random(len(references), _REFERENCE_ROWS, seed)
    self_columns = np.full(len(queries), -1)
    if queries is references:
        self_columns[sample] = np.arange(len(sample))
    sampled = backend.upload(references[sample])
    k = max(1, min(_NEIGHBOUR_COUNT, len(sample) - 1))

    def measure_chunk(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        cosines, is_sampled = backend.upload(rows) @ sampled.T, columns >= 0
        cosines[backend.upload(is_sampled), backend.upload(columns[is_sampled])] = -1
        return backend.find_kth_largest(cosines, k)

    return compute_row_metric(measure_chunk, queries, self_columns)


def _validate_budget(budget: int) -> int:
    if budget < 0:
        raise InputError(f"`budget` is {budget}. Pass a row count of 0 or more.")
    return budget


def _validate_embeddings(pool: MatrixLike, labelled: MatrixLike | None) -> tuple[Matrix, Matrix]:
    pool = validate_matrix(pool, "pool")
    if labelled is None or 0 in np.shape(labelled):
        return pool, pool[:0]
    labelled = validate_matrix(labelled, "labelled")
    if labelled.shape[1] != pool.shape[1]:
        widths = f"`pool` has {pool.shape[1]} columns and `labelled` has {labelled.shape[1]}"
        raise InputError(f"{widths}. Embed both with one model.")
    return pool, labelled
