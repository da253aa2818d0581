"""Incremental update of the check against one test set."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from candidate_data.dataset import PAIR_SCHEMA, Check, Dataset, Snapshot
from candidate_data.dataset.checks import LoadedCheck, compute_test_hash
from candidate_data.dataset.columns import TEXT, equals, is_in, join_keys
from candidate_data.duplicates.detector import create_detector, get_thresholds
from candidate_data.duplicates.options import DetectorOptions
from candidate_data.duplicates.rows import UniqueContentRows, find_same_file_pairs
from candidate_data.errors import InputError
from candidate_data.test_sets.check_list import record_check
from candidate_data.test_sets.reading import TestSetReference

_METHOD_OPTIONS = ("embed", "exhaustive")


@dataclass(frozen=True)
class CheckUpdate:
    check: Check
    searched_count: int  # Distinct contents compared by this update.


def update_check(
    dataset: Dataset, test_set: TestSetReference, options: DetectorOptions
) -> CheckUpdate:
    """Given options override those of the previous check, which override the rest of `options`."""
    snapshot, test = dataset.snapshot(), UniqueContentRows.from_snapshot(test_set.copy)
    _require_comparable(snapshot, test_set, test)
    test_hash = compute_test_hash(test.hashes)
    current = next((c for c in snapshot.loaded_checks if c.record.test_hash == test_hash), None)
    other_versions = [
        check
        for check in reversed(snapshot.checks)
        if test_set.source
        and check.test_hash != test_hash
        and any(other.source == test_set.source for other in check.test_sets)
    ]
    candidates = [current.record, *other_versions] if current else other_versions
    is_imported = False
    if previous := min(candidates, key=lambda check: check.is_imported, default=None):
        is_imported = bool(current) and _keeps_imported_method(snapshot, previous, options)
        options = _inherit_options(previous, options, is_imported)
    detector = create_detector(snapshot, options)
    fields: dict[str, Any] = {"name": test_set.name, "source": test_set.source}
    fields |= {"method": detector.method, "is_imported": is_imported}
    fields["suspect_at"], fields["duplicate_at"] = get_thresholds(detector, options)
    reused = current if current and current.record.method == detector.method else None
    pairs, is_finished = PAIR_SCHEMA.empty_table(), None
    if reused:
        pairs, is_finished = _select_reusable(snapshot, reused, test_set.copy)
    new_rows = UniqueContentRows.from_snapshot(snapshot, excluded=is_finished)
    if len(new_rows):
        pairs = detector.find_pairs(new_rows, test, pairs)
    elif reused and not other_versions:
        expected = fields | {"test_copy": test_set.copy.path.name}
        if reused.record.model_dump(include=set(expected)) == expected:
            return CheckUpdate(reused.record, 0)
    chunks = new_rows.hashes.chunks + (reused.covered.chunks if reused else [])
    check = record_check(dataset, test_set.copy, pa.chunked_array(chunks, TEXT), pairs, **fields)
    return CheckUpdate(check, len(new_rows))


def _select_reusable(
    snapshot: Snapshot, check: LoadedCheck, test: Snapshot
) -> tuple[pa.Table, np.ndarray]:
    """The pairs that are still valid, and a mask of the rows that need no search.

    Coverage is by content, which a later row or test file may show to come from a test file.
    """
    is_covered = snapshot.get_coverage_mask(check.record)
    same_files = find_same_file_pairs(snapshot, test)
    if not len(same_files):
        return check.pairs, is_covered
    expected_keys, stored_keys = (
        join_keys(pairs["content_sha256"], pairs["test_sha256"])
        for pairs in (same_files, check.pairs.filter(check.is_identical))
    )
    stale_hashes = same_files["content_sha256"].filter(~is_in(expected_keys, stored_keys))
    pairs = check.pairs.filter(~is_in(check.pairs["content_sha256"], stale_hashes))
    return pairs, is_covered & ~is_in(snapshot.stored["content_sha256"], stale_hashes)


def _require_comparable(
    snapshot: Snapshot, test_set: TestSetReference, test: UniqueContentRows
) -> None:
    if not len(test):
        raise InputError(f"The test set {test_set.name} is empty. Check its path.")
    if snapshot.catalog.kind not in (None, test_set.copy.kind):
        raise InputError(
            f"Cannot compare the {test_set.copy.kind} rows of {test_set.name} with the dataset's "
            f"{snapshot.kind} rows. Give a test set of the same kind."
        )


def _keeps_imported_method(snapshot: Snapshot, check: Check, options: DetectorOptions) -> bool:
    """True while an imported `check` covers all kept rows, and none is the dataset's own."""
    if not check.is_imported or "embed" in options.get_given():
        return False
    is_kept = equals(snapshot.stored["state"], "kept")
    return not (is_kept & (snapshot.is_own | ~snapshot.get_coverage_mask(check))).any()


def _inherit_options(check: Check, options: DetectorOptions, is_imported: bool) -> DetectorOptions:
    """An imported `check` passes on its `embed` only while the result `is_imported` too."""
    given = options.get_given()
    inherited = {name: value for name, value in check.method.items() if name in _METHOD_OPTIONS}
    if check.is_imported and not is_imported:
        inherited = {"exhaustive": options.exhaustive or inherited.get("exhaustive", False)}
    # A `duplicate_at` that was raised to the previous `suspect_at` is reset when that changes.
    if "suspect_at" not in given or check.duplicate_at != check.suspect_at:
        inherited |= {"suspect_at": check.suspect_at, "duplicate_at": check.duplicate_at}
    return options.model_copy(update=inherited | given)
