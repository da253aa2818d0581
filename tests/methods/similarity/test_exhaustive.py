import numpy as np
import pytest
import torch
from skimage.metrics import structural_similarity

from candidate_data.methods.similarity import exhaustive, exhaustive_gpu
from candidate_data.methods.similarity.ssim import (
    SsimQueries,
    compute_paired_l2,
    compute_paired_ssim,
)
from tests.photos import add_noise, draw_photos

CPU = torch.device("cpu")


def make_edge_case_images():
    """Extremes of brightness and contrast, where float32 sums lose precision first."""
    rng = np.random.default_rng(0)
    solids = [np.full((32, 32, 3), level, np.uint8) for level in (0, 1, 128, 254, 255)]
    speckled = [add_noise(solid, 1, sigma=1) for solid in solids]
    binary = [rng.integers(0, 2, (32, 32, 3), np.uint8) * 255 for _ in range(2)]
    return np.stack([*solids, *speckled, *binary, *draw_photos(range(3))])


def compute_reference_ssim(queries, references):
    return np.array(
        [[structural_similarity(a, b, channel_axis=2) for b in references] for a in queries]
    )


def compute_reference_l2(queries, references):
    return np.array(
        [np.linalg.norm((references / 255 - a / 255).reshape(-1, 3072), axis=1) for a in queries]
    )


def test_every_form_of_ssim_equals_scikit_image():
    images = make_edge_case_images()
    expected = compute_reference_ssim(images, images)
    queries, references = np.indices(expected.shape).reshape(2, -1)
    np.testing.assert_allclose(SsimQueries(images).compute_ssim(images), expected, atol=1e-4)
    np.testing.assert_allclose(
        compute_paired_ssim(images[queries], images[references]), expected.flat, atol=1e-4
    )
    ranking = exhaustive_gpu.rank_by_ssim(images, images, CPU)
    np.testing.assert_allclose(ranking.values, -np.sort(-expected), atol=1e-4)


def test_l2_has_pixels_scaled_to_one():
    images = make_edge_case_images()
    expected = compute_reference_l2(images, images[::-1]).diagonal()
    np.testing.assert_allclose(compute_paired_l2(images, images[::-1]), expected, rtol=1e-6)


@pytest.mark.parametrize("queries", [3, 40])  # The float product, and int8 where the CPU has it.
@pytest.mark.parametrize("search", ["cpu", "gpu"])
def test_rank_by_l2_is_exact_across_tiles(monkeypatch, queries, search):
    monkeypatch.setattr(exhaustive, "_L2_TILE", 70)
    monkeypatch.setattr(exhaustive, "_QUERY_BATCH_SIZE", 33)
    monkeypatch.setattr(exhaustive_gpu, "_TILE", 33)
    candidates = np.concatenate([make_edge_case_images(), draw_photos(range(100, 250))])
    tests = np.concatenate([candidates[[0, 4]], draw_photos(range(queries - 2))])
    if search == "cpu":
        ranking = exhaustive.rank_by_l2(tests, candidates)
    else:
        ranking = exhaustive_gpu.rank_by_l2(tests, candidates, CPU)
    expected = compute_reference_l2(tests, candidates)
    np.testing.assert_allclose(ranking.values, np.sort(expected)[:, :100], rtol=1e-6)
    at_indices = np.take_along_axis(expected, ranking.indices, 1)
    np.testing.assert_allclose(ranking.values, at_indices, rtol=1e-6)


@pytest.mark.parametrize("search", ["cpu", "gpu"])
def test_rank_by_ssim_is_exact_across_tiles(monkeypatch, search):
    monkeypatch.setattr(exhaustive, "_SSIM_TILE", 70)
    monkeypatch.setattr(exhaustive, "_QUERY_BATCH_SIZE", 2)
    monkeypatch.setattr(exhaustive_gpu, "_TILE", 70)
    tests, candidates = draw_photos(range(3)), draw_photos(range(2, 152))
    if search == "cpu":
        ranking = exhaustive.rank_by_ssim(tests, candidates)
    else:
        ranking = exhaustive_gpu.rank_by_ssim(tests, candidates, CPU)
    expected = compute_reference_ssim(tests, candidates)
    np.testing.assert_allclose(ranking.values, -np.sort(-expected)[:, :100], atol=1e-4)
    at_indices = np.take_along_axis(expected, ranking.indices, 1)
    np.testing.assert_allclose(ranking.values, at_indices, atol=1e-4)


def test_ties_go_to_the_earlier_candidate_and_short_lists_are_not_padded():
    candidates = draw_photos([1, 0, 0, 2])
    for search in (exhaustive.rank_by_l2, exhaustive.rank_by_ssim):
        indices = search(draw_photos([0]), candidates).indices
        assert indices.shape == (1, 4)
        assert indices[0, :2].tolist() == [1, 2]


def test_pruned_l2_search_equals_the_dense_one_also_for_ties_and_extremes(monkeypatch):
    monkeypatch.setattr(exhaustive, "_select_int8_matmul", lambda _: exhaustive._multiply_as_float)
    images = np.concatenate([make_edge_case_images(), draw_photos(range(40))])
    # The bound is tight for flat images, whose projection loses nothing.
    flat = np.broadcast_to(np.arange(256, dtype=np.uint8)[:, None, None, None], (256, 32, 32, 3))
    candidates = np.concatenate([flat[::2], draw_photos(range(20, 150)), images, flat[::-1]])
    queries = np.concatenate([images, flat[::15]])
    expected = exhaustive.rank_by_l2(queries, candidates)  # One tile, which is never pruned.
    monkeypatch.setattr(exhaustive, "_L2_TILE", 70)
    monkeypatch.setattr(exhaustive, "_MAX_UNPRUNED_FRACTION", 1)
    actual = exhaustive.rank_by_l2(queries, candidates)
    np.testing.assert_array_equal(actual.indices, expected.indices)
    np.testing.assert_array_equal(actual.values, expected.values)
