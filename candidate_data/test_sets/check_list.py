"""Edits of the catalog's list of checks: replacement, shared checks and watched paths."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from candidate_data.dataset import PAIR_SCHEMA, Check, Dataset, Snapshot
from candidate_data.dataset.catalog import (
    NamedTestSet,
    find_relative_source,
    get_relative_source,
    has_test_copy,
)
from candidate_data.dataset.check_names import get_base_name, get_versioned_name
from candidate_data.dataset.checks import compute_test_hash
from candidate_data.dataset.columns import TEXT, Column, is_in
from candidate_data.dataset.files import load_table, store_table


def record_check(
    dataset: Dataset, test: Snapshot, covered: Column, pairs: pa.Table, **fields: Any
) -> Check:
    """Commit a check of the `covered` hashes against `test`, with the other `fields` of `Check`."""
    members = test.stored.select(["source_id", "content_sha256"]).drop_null()
    members = members.rename_columns(["test_id", "test_sha256"])
    covered = pc.unique(pa.table([covered], ["hash"])["hash"].cast(TEXT)).sort()
    for field in PAIR_SCHEMA:
        index = pairs.schema.get_field_index(field.name)
        pairs = pairs.set_column(index, field, pairs[field.name].cast(field.type))
    test_hash = compute_test_hash(members["test_sha256"])
    with dataset.edit_tables() as catalog:
        fields |= store_tables(dataset.path, members, covered, pairs.replace_schema_metadata())
        check = Check(test_hash=test_hash, test_copy=test.path.name, **fields)
        catalog.checks = _add_check(dataset.path, catalog.checks, check, members["test_sha256"])
    return next(check for check in catalog.checks if check.test_hash == test_hash)


def store_tables(root: Path, members: pa.Table, covered: Column, pairs: pa.Table) -> dict[str, Any]:
    """The file fields of a `Check`. Call it inside `Dataset.edit_tables`."""
    tables = {"members": members, "covered": pa.table({"content_sha256": covered}), "pairs": pairs}
    return {name: store_table(root, "tables", table) for name, table in tables.items()}


def _add_check(root: Path, checks: list[Check], new: Check, members: Column) -> list[Check]:
    """`new` takes the index of the first check that it replaces: one whose images it contains.

    A check is kept if its source has lost images, which may still be used for testing, or if
    another test set shares it.
    """
    is_path = new.source is not None and Path(new.source).is_absolute()
    own_paths = {new.source, get_relative_source(root, new.source)} if is_path else set()
    watched_paths, remaining, index = set(filter(None, own_paths)), [], len(checks)
    for old_index, old in enumerate(checks):
        if old.test_hash == new.test_hash:
            new = add_aliases(root, new, old)
        elif test_sets := _list_remaining_test_sets(root, old, new, members):
            paths = [path for path in old.watched_paths if path not in own_paths]
            remaining.append(set_test_sets(root, old, test_sets, paths))
            continue
        watched_paths.update(old.watched_paths)
        index = min(index, old_index)
    remaining.insert(index, new.model_copy(update={"watched_paths": sorted(watched_paths)}))
    return remaining


def _list_remaining_test_sets(
    root: Path, old: Check, new: Check, new_members: Column
) -> list[NamedTestSet]:
    """The test sets of `old` that `new`, which has other images, does not replace."""
    is_subset = is_in(load_table(root, old.members)["test_sha256"], new_members).all()
    test_sets = []
    for test_set in old.test_sets:
        if new.source is not None and test_set.source == new.source:
            if not is_subset:
                name = get_versioned_name(test_set.name, old)
                test_sets.append(test_set.model_copy(update={"source": None, "name": name}))
        elif not (
            is_subset
            and test_set.source is None
            # A check without a stored test set could never cover another row.
            and (_has_same_name(test_set, new) or not has_test_copy(root, old))
        ):
            test_sets.append(test_set)
    return test_sets


def add_aliases(root: Path, check: Check, other: Check) -> Check:
    """`check` with the test sets of `other`, a check of the same images, as aliases."""

    def is_same(test_set: NamedTestSet, existing: NamedTestSet) -> bool:
        if test_set.source is None or existing.source is None:
            return test_set.source is None and _has_same_name(test_set, existing)
        # A project that was copied has the same test set at another absolute path.
        relative_source = find_relative_source(root, other, test_set.source)
        return test_set.source == existing.source or (
            relative_source is not None
            and relative_source == get_relative_source(root, existing.source)
        )

    added = [t for t in other.test_sets if not any(is_same(t, own) for own in check.test_sets)]
    aliases = sorted([*check.aliases, *added], key=lambda alias: (alias.name, alias.source or ""))
    return check.model_copy(update={"aliases": aliases})


def set_test_sets(
    root: Path, check: Check, test_sets: Sequence[NamedTestSet], paths: Sequence[str]
) -> Check:
    """`check` with `test_sets`, which must not be empty, and `paths` as its `watched_paths`."""
    *aliases, primary = test_sets
    changes = primary.model_dump() | {"aliases": aliases, "watched_paths": list(paths)}
    if not has_test_copy(root, primary):
        del changes["test_copy"]
    return check.model_copy(update=changes)


def remove_test_set(root: Path, check: Check, removed: NamedTestSet) -> Check | None:
    """`check` without `removed`, or None if it has no other test set."""
    test_sets = [test_set for test_set in check.test_sets if test_set != removed]
    if not test_sets:
        return None
    kept_paths = {test_set.source for test_set in test_sets}
    kept_paths |= {find_relative_source(root, check, source) for source in kept_paths}
    return set_test_sets(
        root, check, test_sets, [p for p in check.watched_paths if p in kept_paths]
    )


def list_watched_sources(root: Path, check: Check) -> set[str]:
    """Every SOURCE that the images of `check` were read from."""
    sources = {os.path.normpath(root / path) for path in check.watched_paths}
    return sources | {test_set.source for test_set in check.test_sets if test_set.source}


def _has_same_name(test_set: NamedTestSet, other: NamedTestSet | Check) -> bool:
    return get_base_name(test_set.name) == get_base_name(other.name)
