import faiss
import numpy as np
import pytest

from candidate_data.methods.labels.label_arrays import normalize_rows
from candidate_data.methods.similarity import neighbours
from candidate_data.methods.similarity.descriptors import INT8_SCALE, quantise_vectors
from candidate_data.methods.similarity.neighbours import (
    ClusteredIndex,
    build_faiss_search,
    build_numpy_search,
)


@pytest.mark.parametrize("count", [5, 1500])
def test_the_search_without_faiss_equals_faiss(count):
    vectors = np.random.default_rng(count).normal(size=(count + 300, 64)).astype(np.float32)
    faiss.normalize_L2(vectors)
    actual, expected = (
        build_search(vectors[300:])(vectors[:300], 8)[1]
        for build_search in (build_numpy_search, build_faiss_search)
    )
    np.testing.assert_array_equal(actual, expected)


def make_quantised_vectors(count):
    return quantise_vectors(normalize_rows(np.random.default_rng(0).normal(size=(count, 64))))


def test_a_small_clustered_index_is_exact():
    vectors = make_quantised_vectors(9000)
    queries = normalize_rows(vectors[:300] + np.float32(9))
    similarity, indices = ClusteredIndex(np.array_split(vectors, 7)).search(queries, 8)
    expected = build_faiss_search(vectors / np.float32(INT8_SCALE))(queries, 8)[0]
    np.testing.assert_allclose(similarity, expected, atol=1e-5)
    at_indices = np.take_along_axis(queries @ vectors.T / INT8_SCALE, indices, axis=1)
    np.testing.assert_allclose(at_indices, expected, atol=1e-5)


def test_a_large_clustered_index_finds_close_vectors(monkeypatch):
    monkeypatch.setattr(neighbours, "_CLUSTER_SIZE", 64)
    vectors = make_quantised_vectors(20_000)
    queries = normalize_rows(
        vectors[:200] + np.random.default_rng(1).normal(0, 0.4 * 16, (200, 64))
    )
    nearest = ClusteredIndex([vectors]).search(queries, 1)[1]
    assert (nearest[:, 0] == np.arange(200)).mean() > 0.97
