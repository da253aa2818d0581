"""The rates at which edited duplicates and unrelated images are flagged.

python -m benchmarks.overlap_thresholds [--embed none]
"""

import argparse
from collections.abc import Callable

import numpy as np
from PIL import Image

from benchmarks.edits import EDITS, LOOK_ALIKES, encode_jpeg
from benchmarks.overlap_data import load_thumbnails, make_thumbnails, read_encoded_images
from candidate_data.duplicates.images import load_embedder
from candidate_data.images import decode_image
from candidate_data.methods.copy_score import DUPLICATE_THRESHOLD, SUSPECT_THRESHOLD
from candidate_data.methods.similarity.embedding_similarity import EmbeddingScorer
from candidate_data.methods.similarity.matcher import NearDuplicateMatcher

Scorer = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]


def create_scorer(embed: str) -> Scorer:
    embedder = load_embedder(embed, "cpu")

    def score(test: np.ndarray, candidates: np.ndarray) -> tuple[np.ndarray, ...]:
        matches = NearDuplicateMatcher(test, use_faiss=True).find_matches(candidates)
        embedding = EmbeddingScorer(embedder, test).compute_similarity(matches, candidates)
        return matches.candidate, matches.reference, matches.compute_scores(embedding)

    return score


def format_rates(candidate: np.ndarray, score: np.ndarray, rows: np.ndarray) -> str:
    flagged, duplicate = (
        np.isin(rows, candidate[score >= threshold]).mean()
        for threshold in (SUSPECT_THRESHOLD, DUPLICATE_THRESHOLD)
    )
    return f"{flagged:6.1%} held back, {duplicate:6.1%} duplicate"


def make_stored_thumbnails(images: list[Image.Image]) -> np.ndarray:
    return make_thumbnails([encode_jpeg(image, 85) for image in images])


def report_edited_photos(
    scorers: dict[str, Scorer], others: np.ndarray, rng: np.random.Generator
) -> None:
    """Each photo and its edit, in both directions, in a test set padded to 2,000 images."""
    photos = [decode_image(data) for data in read_encoded_images("photos")]
    originals, rows = make_stored_thumbnails(photos), np.arange(len(photos))
    filler = others[: 2000 - len(photos)]
    for name, edit in EDITS.items():
        edits = make_stored_thumbnails([edit(photo, rng) for photo in photos])
        for side, test, candidates in (("candidate", originals, edits), ("test", edits, originals)):
            line = f"{name:10} in the {side:9}"
            for embed, score in scorers.items():
                candidate, reference, value = score(np.concatenate([test, filler]), candidates)
                is_original = candidate == reference
                other_count = int((value[~is_original] >= DUPLICATE_THRESHOLD).sum())
                rates = format_rates(candidate[is_original], value[is_original], rows)
                line += f" | {embed}: {rates}, {other_count} other"
            print(line, flush=True)


def report_flag_rates(
    scorers: dict[str, Scorer], name: str, test: np.ndarray, candidates: np.ndarray
) -> None:
    line = f"{name:16} {len(candidates):5} against {len(test):5}"
    for embed, score in scorers.items():
        candidate, _, value = score(test, candidates)
        line += f" | {embed}: {format_rates(candidate, value, np.arange(len(candidates)))}"
    print(line, flush=True)


def report_look_alikes(scorers: dict[str, Scorer], rng: np.random.Generator) -> None:
    edits = list(EDITS.values())[:9]
    for name, draw in LOOK_ALIKES.items():
        drawn = [draw(rng) for _ in range(800)]
        pixels = make_stored_thumbnails(drawn)
        report_flag_rates(scorers, name, pixels[:400], pixels[400:])
        report_flag_rates(scorers, name, pixels[:10], pixels[400:])
        copies = make_stored_thumbnails([edits[i % len(edits)](drawn[i], rng) for i in range(180)])
        report_flag_rates(scorers, "  edited copies", pixels[:400], copies)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--embed", nargs="+", default=["mobilenetv3-small", "none"])
    scorers = {embed: create_scorer(embed) for embed in parser.parse_args().embed}
    rng = np.random.default_rng(7)
    small = rng.permutation(load_thumbnails("tiny_imagenet"))
    cifar100 = rng.permutation(load_thumbnails("offtopic"))
    report_edited_photos(scorers, small, rng)
    print("Images that are not edits of a test image (CIFAR-100 has real copies of its own):")
    report_flag_rates(
        scorers, "calibration", np.concatenate([small, cifar100[:5000]]), cifar100[5000:11000]
    )
    report_flag_rates(
        scorers, "other classes", load_thumbnails("cifar10_test"), cifar100[11000:21000]
    )
    report_flag_rates(scorers, "tiny imagenet", small[:2000], small[2000:])
    report_look_alikes(scorers, rng)


if __name__ == "__main__":
    main()
