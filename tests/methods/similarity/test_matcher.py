import numpy as np
import pytest
from PIL import Image, ImageOps

from benchmarks.edits import EDITS, LOOK_ALIKES, encode_jpeg
from candidate_data.images import decode_thumbnail
from candidate_data.methods.copy_score import DUPLICATE_THRESHOLD, SUSPECT_THRESHOLD
from candidate_data.methods.similarity.alignment import align_thumbnails
from candidate_data.methods.similarity.matcher import NearDuplicateMatcher, flag_near_duplicates
from tests.photos import add_noise, crop_image, draw_photo, draw_photos, shift_image


def make_thumbnails(images):
    return np.stack([decode_thumbnail(encode_jpeg(image, 85), 32, "stretch") for image in images])


def compute_best_scores(matcher, candidates):
    matches, best = matcher.find_matches(candidates), np.zeros(len(candidates))
    np.maximum.at(best, matches.candidate, matches.compute_scores())
    return best


@pytest.fixture(scope="module")
def references():
    return draw_photos(range(300))


@pytest.fixture(scope="module")
def matcher(references):
    return NearDuplicateMatcher(references, use_faiss=True)


@pytest.mark.parametrize(
    "edit",
    [
        shift_image,
        lambda x: shift_image(x, 2, 2),
        crop_image,
        np.fliplr,
        lambda x: np.fliplr(shift_image(x)),
    ],
)
def test_shifted_cropped_and_mirrored_copies_are_duplicates(references, matcher, edit):
    matches = matcher.find_matches(
        np.stack([edit(image) for image in references[:50]]), DUPLICATE_THRESHOLD
    )
    assert matches.candidate.tolist() == matches.reference.tolist() == list(range(50))


def test_unrelated_images_are_clear(matcher):
    assert compute_best_scores(matcher, draw_photos(range(1000, 1500))).max() < SUSPECT_THRESHOLD


@pytest.mark.parametrize("edit", [name for name in EDITS if name != "retake"])
def test_edits_of_large_images_are_found_in_either_direction(references, edit):
    rng = np.random.default_rng(0)
    large = [Image.fromarray(draw_photo(seed, 320, 240)) for seed in range(2000, 2025)]
    originals, edited = (
        make_thumbnails(large),
        make_thumbnails([EDITS[edit](image, rng) for image in large]),
    )
    for tests, candidates in ((originals, edited), (edited, originals)):
        matches = NearDuplicateMatcher(np.concatenate([tests, references])).find_matches(
            candidates, SUSPECT_THRESHOLD
        )
        assert len(matches) >= 24
        assert (matches.candidate == matches.reference).all()


def test_a_letterboxed_mirror_image_is_a_duplicate(matcher):
    boxed = ImageOps.expand(Image.fromarray(draw_photo(7, 160, 90)), (30, 35, 6, 35), "white")
    candidate = make_thumbnails([ImageOps.mirror(boxed)])
    matches = matcher.find_matches(candidate, DUPLICATE_THRESHOLD)
    assert (matches.reference.tolist(), matches.mirrored.tolist()) == ([7], [1])


@pytest.mark.parametrize("kind", LOOK_ALIKES)
def test_look_alikes_are_not_duplicates_and_few_are_suspects(kind):
    rng = np.random.default_rng(0)
    pixels = make_thumbnails([LOOK_ALIKES[kind](rng) for _ in range(400)])
    best = compute_best_scores(NearDuplicateMatcher(pixels[:200]), pixels[200:])
    assert (best >= DUPLICATE_THRESHOLD).mean() <= 0.005
    assert (best >= SUSPECT_THRESHOLD).mean() <= (0 if kind == "sky" else 0.2)


def test_a_copy_is_found_although_the_references_contain_many_versions_of_it(references):
    versions = [add_noise(shift_image(draw_photo(900), n % 3, n // 3 % 3), n) for n in range(60)]
    matcher = NearDuplicateMatcher(np.concatenate([references, versions]))
    candidates = np.stack(
        [add_noise(crop_image(draw_photo(900), 2), 99), np.fliplr(draw_photo(900))]
    )
    assert compute_best_scores(matcher, candidates).min() >= DUPLICATE_THRESHOLD


def test_a_result_does_not_depend_on_the_other_candidates(references, matcher):
    candidates = np.stack([add_noise(shift_image(image), 0, sigma=25) for image in references[:90]])
    parts = [compute_best_scores(matcher, part) for part in np.array_split(candidates, 7)]
    np.testing.assert_allclose(
        np.concatenate(parts), compute_best_scores(matcher, candidates), atol=1e-3
    )


def test_flag_near_duplicates_covers_every_block_and_uniform_images(monkeypatch):
    monkeypatch.setattr("candidate_data.methods.similarity.matcher._MAX_BLOCK_SIZE", 4)
    red, blue = (np.full((32, 32, 3), colour, np.uint8) for colour in ((255, 0, 0), (0, 0, 255)))
    holdout = np.stack([*draw_photos(range(5)), red])
    others = np.stack(
        [shift_image(draw_photo(0)), draw_photo(50), np.fliplr(draw_photo(4)), red, blue]
    )
    assert flag_near_duplicates(holdout, others).tolist() == [True, False, True, True, False]
    assert flag_near_duplicates(holdout[:0], others).tolist() == [False] * 5
    assert flag_near_duplicates(holdout, others[:0]).tolist() == []


@pytest.mark.parametrize("seed", range(6))
def test_align_recovers_the_window_and_the_mirror(seed):
    rng = np.random.default_rng(seed)
    width, height = rng.uniform(0.78, 1, 2)
    left, top = rng.uniform(0, (1 - width, 1 - height))
    large = Image.fromarray(draw_photo(seed, 128, 128))
    box = tuple(128 * np.array([left, top, left + width, top + height]))
    part = np.asarray(large.resize((32, 32), box=box))
    alignment = align_thumbnails(np.fliplr(part) if seed % 2 else part, draw_photo(seed))
    assert alignment.mirrored == bool(seed % 2)
    actual_box = [alignment.left, alignment.top, alignment.width, alignment.height]
    np.testing.assert_allclose(actual_box, [left, top, width, height], atol=0.015)
