"""Checks against test images that an earlier decoder version read differently."""

from pathlib import Path

import pyarrow as pa

from candidate_data.dataset import PAIR_SCHEMA, Check, Dataset, Snapshot
from candidate_data.dataset.checks import LoadedCheck, compute_test_hash
from candidate_data.dataset.upgrade import HashChange, copy_verdicts, upgrade_rows
from candidate_data.test_sets.check_list import add_aliases, store_tables


def upgrade_checks(dataset: Dataset) -> None:
    """Upgrade the rows and the stored test sets. A check whose test images changed covers nothing.

    Each check is compared with its copy, since it may come from another dataset or a killed run.
    """
    upgrade_rows(dataset)
    snapshot = dataset.snapshot()
    if snapshot.kind == "text":
        return
    for test_set in filter(None, [*snapshot.checks, snapshot.catalog.default_test]):
        if snapshot.has_test_copy(test_set):
            upgrade_rows(Dataset(dataset.tests_dir / test_set.test_copy))
    for check in snapshot.loaded_checks:
        if snapshot.has_test_copy(check.record):
            _reset_if_changed(dataset, check, snapshot.load_test_set(check.record))


def _reset_if_changed(dataset: Dataset, check: LoadedCheck, test: Snapshot) -> None:
    rows = test.stored.filter(test.stored["content_sha256"].is_valid())  # As in `check.members`.
    old_hashes, new_hashes = check.members["test_sha256"], rows["content_sha256"]
    if old_hashes.equals(new_hashes):
        return
    from candidate_data.images import EncodedImage

    hash_pairs = zip(old_hashes.to_pylist(), new_hashes.to_pylist(), strict=True)
    changes = [
        HashChange(old, new, EncodedImage(test.get_blobs(rows.slice(index, 1))[0]).is_opaque_8_bit)
        for index, (old, new) in enumerate(hash_pairs)
        if old != new
    ]
    copy_verdicts(dataset, changes, "other")
    members = pa.table({"test_id": rows["source_id"], "test_sha256": new_hashes})
    no_pairs = PAIR_SCHEMA.empty_table()
    with dataset.edit_tables() as catalog:
        files = store_tables(dataset.path, members, no_pairs["content_sha256"], no_pairs)
        reset = check.record.model_copy(update=files | {"test_hash": compute_test_hash(new_hashes)})
        checks = [reset if other == check.record else other for other in catalog.checks]
        catalog.checks = _merge_equal_checks(dataset.path, checks)


def _merge_equal_checks(root: Path, checks: list[Check]) -> list[Check]:
    """One check for each `test_hash`: the first, which then watches the paths of all."""
    merged: dict[str, Check] = {}
    for check in checks:
        first = add_aliases(root, merged.get(check.test_hash, check), check)
        paths = sorted({*first.watched_paths, *check.watched_paths})
        merged[check.test_hash] = first.model_copy(update={"watched_paths": paths})
    return list(merged.values())
