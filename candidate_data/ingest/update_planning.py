"""Compares a source with the rows of its earlier imports, before anything is written."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import pyarrow as pa

from candidate_data.dataset import Snapshot, compute_row_id
from candidate_data.dataset.columns import TEXT, equals, is_in, lookup_values
from candidate_data.dataset.origins import Location, Origin, Origins, make_origin
from candidate_data.ingest.entries import CORRECTED_COLUMNS, read_entries, read_rows, read_withdrawn
from candidate_data.ingest.loading import load_item
from candidate_data.ingest.request import ImportRequest, get_columns
from candidate_data.ingest.row_matching import (
    Entry,
    find_copied_rows,
    match_entries,
    partition_unmatched_rows,
)
from candidate_data.ingest.saved_settings import get_saved_sources
from candidate_data.ingest.source_identity import partition_groups, select_candidate_rows
from candidate_data.reasons import Reason

Corrections = dict[str, Mapping[str, object]]  # The new values by column, then by row id.


@dataclass
class UpdatePlan:
    entries: list[Entry]  # One for each item, in order, with the `id` and `label` of its row.
    origins: dict[Location | None, dict[str, Origin]] = field(default_factory=dict)
    former_names: list[str] = field(default_factory=list)  # Of a source that was renamed.
    renamed_ids: list[str] = field(default_factory=list)  # These rows take its current name.
    changes: list[tuple[Entry, Entry]] = field(default_factory=list)  # (row, entry)
    copies: list[tuple[Entry, Entry]] = field(default_factory=list)  # See `find_copied_rows`.
    corrections: Corrections = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)  # By id, of the rows to leave out.
    deleted_ids: list[str] = field(default_factory=list)  # Rejected rows whose file is repaired.
    unlisted_count: int = 0  # Rows that are no longer listed, but stay as they are.


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """A plan has several acyclic objects for each row. Scanning them cost a third of an import."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_pause_garbage_collection()
def plan_update(snapshot: Snapshot, request: ImportRequest) -> UpdatePlan | None:
    """None if the dataset has no rows that this source could have listed."""
    stored, origins, keeps_ids = snapshot.stored, Origins(snapshot), request.contents.keeps_ids
    row_mask = select_candidate_rows(snapshot, origins, request)
    # Rows that have taken another name keep the ids that were derived from this one.
    if not row_mask.any() and request.name not in get_saved_sources(snapshot.catalog):
        return None
    plan = UpdatePlan(read_entries(snapshot, request))
    own_ids = set(stored["id"].filter(~row_mask).to_pylist()) if keeps_ids else set()
    entries = [entry for entry in dict.fromkeys(plan.entries) if entry.id not in own_ids]
    groups = read_rows(snapshot, origins, stored.filter(row_mask), entries, request)
    withdrawn = read_withdrawn(snapshot, request)
    own_groups, other_groups = partition_groups(groups, [*entries, *withdrawn.values()], request)
    listed_rows = {row.id: row for group in own_groups for row in group.rows}
    other_rows = {row.id: row for group in other_groups for row in group.rows}
    # A row that another source lists too is not this one's to change.
    rows = [row for row in listed_rows.values() if row.id not in other_rows]
    withdrawn_rows = [row for row in rows if row.id in withdrawn]
    if keeps_ids:
        entries += [withdrawn[row.id] for row in withdrawn_rows]
        rows_by_id = listed_rows | other_rows
        matches = {entry: rows_by_id[entry.id] for entry in entries if entry.id in rows_by_id}
    else:
        # After a rename, a shared row keeps the name of the source that still has it.
        ids = {row.id for group in other_groups if group.name == request.name for row in group.rows}
        matches = match_entries(entries, rows, [r for r in other_rows.values() if r.id in ids])
    new_entries = [entry for entry in entries if entry not in matches]
    if new_entries and not keeps_ids:
        _assign_unused_ids(new_entries, set(stored["id"].to_pylist()))
    plan.changes = _apply_matches(matches, has_labels=bool(request.contents.classes))
    plan.copies = find_copied_rows(new_entries, list(listed_rows.values()))
    correctable = [entry for entry in matches if keeps_ids or entry.id not in other_rows]
    plan.corrections = _find_corrections(stored, correctable)
    plan.former_names = sorted({group.name for group in own_groups} - {request.name})
    plan.renamed_ids = [row.id for row in rows] if plan.former_names else []
    matched_rows = set(matches.values())
    unmatched_rows = [row for row in rows if row not in matched_rows]
    plan.origins[request.location] = _get_origins([*unmatched_rows, *entries])
    # The other sources no longer list a superseded row, and a received row has one sender.
    shared_ids = listed_rows.keys() | {row.id for row in matched_rows}
    shared_ids -= {row.id for row in matched_rows if row.is_superseded or keeps_ids}
    for group in other_groups:
        shared_rows = [row for row in group.rows if row.id in shared_ids]
        plan.origins.setdefault(group.location, {}).update(_get_origins(shared_rows))
    changed_entries = [*new_entries, *(entry for _, entry in plan.changes)]
    replaced, unlisted = partition_unmatched_rows(unmatched_rows, changed_entries)
    unlisted += withdrawn_rows if request.options.sync else []
    _plan_exclusions(plan, stored, request, replaced, unlisted)
    return plan


def _apply_matches(matches: Mapping[Entry, Entry], has_labels: bool) -> list[tuple[Entry, Entry]]:
    """Give each entry the id of its row. Returns each (row, entry) that differs."""
    changes = []
    for entry, row in matches.items():
        entry.id = row.id
        if not has_labels:  # Probably a forgotten --label-column.
            entry.label = row.label
        is_edited = entry.source_id != row.source_id or entry.label != row.label
        if is_edited or entry.is_superseded != row.is_superseded:
            changes.append((row, entry))
    return changes


def _get_origins(entries: Sequence[Entry]) -> dict[str, Origin]:
    return {e.id: make_origin(e.key, e.source_id, e.is_download) for e in entries}


def _plan_exclusions(
    plan: UpdatePlan,
    stored: pa.Table,
    request: ImportRequest,
    replaced: list[Entry],
    unlisted: list[Entry],
) -> None:
    """Set `reasons`, `deleted_ids` and `unlisted_count`. Rejected rows keep their reason."""
    rejected_ids = set(stored["id"].filter(equals(stored["state"], "rejected")).to_pylist())
    left_out = unlisted
    if not request.options.sync:
        left_out = _find_reassigned_rows(stored, request, unlisted, plan.entries)
    reasons = {row.id: Reason.REPLACED.value for row in replaced}
    reasons |= {row.id: Reason.UNLISTED.value for row in left_out}
    reasons |= {row.id: str(entry.reason) for row, entry in plan.changes if entry.is_superseded}
    plan.reasons = {id: reason for id, reason in reasons.items() if id not in rejected_ids}
    plan.deleted_ids = [row.id for row in replaced if row.id in rejected_ids]
    plan.unlisted_count = len({row.id for row in unlisted} - rejected_ids - reasons.keys())


def _find_reassigned_rows(
    stored: pa.Table, request: ImportRequest, rows: Sequence[Entry], entries: Sequence[Entry]
) -> list[Entry]:
    """The unlisted `rows` whose content, URL, path or table id is now in another split."""
    if not rows:
        return []
    identities, urls, keys = set(), set(), set()
    for item in request.source.read_other_splits(request.contents, get_columns(request.options)):
        identities.add(load_item(item).identity)
        if item.url:
            urls.add(item.url)
        if item.key and not request.contents.split:  # Otherwise keys are relative to their split.
            keys.add(item.key)
    if any(entry.key in keys for entry in entries):  # The keys start again in each split.
        keys.clear()
    url_ids = set(stored["id"].filter(is_in(stored["url"], urls)).to_pylist())
    return [r for r in rows if r.identity in identities or r.id in url_ids or r.key in keys]


def _find_corrections(rows: pa.Table, entries: Sequence[Entry]) -> Corrections:
    """Each entry has the `id` of its row. A column that the source lacks erases nothing."""
    corrections: Corrections = {}
    removed_ids = set(rows["id"].filter(equals(rows["reason"], Reason.REMOVED.value)).to_pylist())
    provenances = {e.id: e.provenance for e in entries if e.provenance and e.id not in removed_ids}
    for name in CORRECTED_COLUMNS:
        listed = {id: values[name] for id, values in provenances.items() if name in values}
        stored = lookup_values(pa.array(list(listed), TEXT), rows["id"], rows[name]).to_pylist()
        pairs = zip(listed.items(), stored, strict=True)
        if changed := {id: value for (id, value), stored_value in pairs if value != stored_value}:
            corrections[name] = changed
    return corrections


def _assign_unused_ids(new_entries: Sequence[Entry], stored_ids: set[str]) -> None:
    """An edited row keeps its id, so a new entry in its former position needs another."""
    for entry in new_entries:
        while entry.id in stored_ids:
            entry.id = compute_row_id(entry.id, entry.source_id, entry.label, entry.identity)
