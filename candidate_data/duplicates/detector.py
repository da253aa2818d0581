"""The detectors. Numba, FAISS and torch are imported only by the first search."""

from typing import Any

import pyarrow as pa

from candidate_data.dataset import PAIR_SCHEMA, Snapshot
from candidate_data.duplicates.options import DetectorOptions
from candidate_data.duplicates.rows import UniqueContentRows as Rows
from candidate_data.errors import InputError
from candidate_data.methods import copy_score

METHOD_VERSION = 1  # Increment it with any change to the image scores, to invalidate stored checks.


class ImageDetector:
    """`method` has everything that the scores depend on. No `Rows` argument may be empty."""

    suspect_at, duplicate_at = copy_score.SUSPECT_THRESHOLD, copy_score.DUPLICATE_THRESHOLD
    min_stored_score = copy_score.MIN_STORED_SCORE

    def __init__(self, options: DetectorOptions) -> None:
        self._options = options
        method_options = {"embed": options.embed, "exhaustive": options.exhaustive}
        self.method: dict[str, Any] = {"version": METHOD_VERSION, **method_options}

    def find_pairs(self, queries: Rows, test: Rows, previous_pairs: pa.Table) -> pa.Table:
        """`previous_pairs` and those of `queries`, with at least the columns of `PAIR_SCHEMA`."""
        from candidate_data.duplicates.images import find_image_pairs

        return find_image_pairs(queries, test, previous_pairs, self._options)

    def find_links(self, queries: Rows, references: Rows, min_score: float) -> pa.Table:
        """Near-duplicates: `content_sha256` of `queries`, `test_sha256` of `references`."""
        from candidate_data.duplicates.images import find_image_links

        return find_image_links(queries, references, min_score, self._options)


class TextDetector:
    """The interface of `ImageDetector`, with the Jaccard similarity of normalised texts."""

    suspect_at = min_stored_score = copy_score.TEXT_SUSPECT_THRESHOLD
    duplicate_at = copy_score.TEXT_DUPLICATE_THRESHOLD

    def __init__(self) -> None:
        self.method: dict[str, Any] = {"name": "text-jaccard", "version": 1}

    def find_pairs(self, queries: Rows, test: Rows, previous_pairs: pa.Table) -> pa.Table:
        return pa.concat_tables([previous_pairs, self.find_links(queries, test, self.suspect_at)])

    def find_links(self, queries: Rows, references: Rows, min_score: float) -> pa.Table:
        from candidate_data.methods.similarity.text_copies import find_matches

        query_texts, reference_texts = (r.snapshot.get_texts(r.rows) for r in (queries, references))
        matches = find_matches(query_texts, reference_texts, min_score)
        nulls = pa.nulls(len(matches.text), pa.float64())
        hashes = [queries.hashes.take(matches.text), references.hashes.take(matches.reference)]
        return pa.table([*hashes, nulls, nulls, matches.similarity], schema=PAIR_SCHEMA)


Detector = ImageDetector | TextDetector


def create_detector(snapshot: Snapshot, options: DetectorOptions) -> Detector:
    return TextDetector() if snapshot.kind == "text" else ImageDetector(options)


def get_thresholds(detector: Detector, options: DetectorOptions) -> tuple[float, float]:
    """`suspect_at` and `duplicate_at`, which is raised to `suspect_at` unless it was given."""
    suspect_at = options.suspect_at or detector.suspect_at
    duplicate_at = options.duplicate_at or detector.duplicate_at
    if suspect_at < detector.min_stored_score:
        raise InputError(
            f"--suspect-at {suspect_at} cannot be below {detector.min_stored_score}: "
            "pairs with lower scores are not stored."
        )
    if duplicate_at < suspect_at and "duplicate_at" in options.get_given():
        raise InputError(f"--duplicate-at {duplicate_at} is below --suspect-at {suspect_at}.")
    return suspect_at, max(duplicate_at, suspect_at)
