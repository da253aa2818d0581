"""Merging the checks of an imported dataset or export into the destination's."""

import shutil
from itertools import product
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from candidate_data.dataset import Check, Dataset, Snapshot
from candidate_data.dataset.catalog import has_test_copy
from candidate_data.dataset.checks import LoadedCheck
from candidate_data.dataset.columns import is_in
from candidate_data.dataset.export_metadata import remove_local_paths
from candidate_data.duplicates.detector import create_detector, get_thresholds
from candidate_data.duplicates.options import DetectorOptions
from candidate_data.test_sets.check_list import add_aliases, store_tables


def adopt_checks(dataset: Dataset, source: Snapshot, options: DetectorOptions) -> None:
    """Call it before adding the rows that the checks exclude. The default test set is unchanged.

    A new check also covers the destination's rows, so `options` cap its thresholds.
    """
    suspect_at, duplicate_at = get_thresholds(create_detector(source, options), options)
    existing = {check.record.test_hash: check for check in dataset.snapshot().loaded_checks}
    root = dataset.path
    for check in source.checks:
        _copy_test_set(source.path / "tests" / check.test_copy, dataset.tests_dir)
    with dataset.edit_tables() as catalog:
        checks = {check.test_hash: check for check in catalog.checks}
        for incoming in source.loaded_checks:
            record = incoming.record
            if record.test_hash in existing:
                merged = _merge_checks(root, existing[record.test_hash], incoming)
                checks[record.test_hash] = add_aliases(root, merged, remove_local_paths(record))
                continue
            changes = store_tables(root, incoming.members, incoming.covered, incoming.pairs) | {
                "watched_paths": [
                    path for path in record.watched_paths if Path(path).is_absolute()
                ],
                "suspect_at": min(suspect_at, record.suspect_at),
                "duplicate_at": min(duplicate_at, record.duplicate_at),
                "is_imported": True,
            }
            checks[record.test_hash] = record.model_copy(update=changes)
        # A test set that grew has another hash. Its check also applies to the previous version.
        for (test_hash, previous), incoming in product(existing.items(), source.loaded_checks):
            if not has_test_copy(root, previous.record) and _is_subset(previous, incoming):
                current = LoadedCheck(root, checks[test_hash])
                checks[test_hash] = _merge_checks(root, current, incoming)
        catalog.checks = list(checks.values())
    _drop_subsumed_checks(dataset)


def _drop_subsumed_checks(dataset: Dataset) -> None:
    """Drop each check that came without its test set, if a stored test set has all its images.

    It could never cover another row, and the larger check excludes every row that it excludes.
    """
    snapshot = dataset.snapshot()
    stored = [check for check in snapshot.loaded_checks if snapshot.has_test_copy(check.record)]
    subsumed_hashes = {
        check.record.test_hash
        for check in snapshot.loaded_checks
        if check not in stored and any(_is_subset(check, other) for other in stored)
    }
    if subsumed_hashes:
        with dataset.edit_tables() as catalog:
            catalog.checks = [c for c in catalog.checks if c.test_hash not in subsumed_hashes]


def _is_subset(check: LoadedCheck, other: LoadedCheck) -> bool:
    """Whether the test set of `check` is a proper subset of the other."""
    is_member = is_in(check.members["test_sha256"], other.members["test_sha256"])
    return check.record.test_hash != other.record.test_hash and bool(is_member.all())


def _merge_checks(root: Path, destination: LoadedCheck, source: LoadedCheck) -> Check:
    if destination.record.method != source.record.method:
        # Imported rows stay `unchecked` until the destination's method scores them.
        return destination.record
    new_pairs = source.pairs.filter(
        ~is_in(source.pairs["content_sha256"], destination.covered)
        & is_in(source.pairs["test_sha256"], destination.members["test_sha256"])
    )
    covered = pa.chunked_array([*destination.covered.chunks, *source.covered.chunks])
    pairs = pa.concat_tables([destination.pairs, new_pairs], promote_options="permissive")
    files = store_tables(root, destination.members, pc.unique(covered).sort(), pairs)
    return destination.record.model_copy(update=files)


def _copy_test_set(source_directory: Path, tests_dir: Path) -> None:
    target = tests_dir / source_directory.name
    if source_directory.is_dir() and not target.exists():
        partial = tests_dir / f".{source_directory.name}"
        ignore = shutil.ignore_patterns("cache")
        shutil.copytree(source_directory, partial, dirs_exist_ok=True, ignore=ignore)
        partial.rename(target)
