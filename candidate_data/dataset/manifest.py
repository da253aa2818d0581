"""The manifest, derived from stored rows, scores and verdicts."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from candidate_data.dataset.checks import LoadedCheck, derive_overlap_columns
from candidate_data.dataset.columns import (
    TEXT,
    TIMESTAMP,
    Column,
    equals,
    is_in,
    is_valid,
    join_keys,
    lookup_values,
    map_values,
    replace_where,
    select_first_true,
    to_mask,
)
from candidate_data.dataset.received import ReceivedRows
from candidate_data.dataset.schema import LOCATION_FIELDS, MANIFEST_SCHEMA
from candidate_data.dataset.verdicts import (
    Verdict,
    get_label_keys,
    get_verdict_keys,
    resolve_merges,
)
from candidate_data.reasons import SUPERSEDED_REASONS

Scopes = Sequence[tuple[np.ndarray, ReceivedRows]]  # Each entry, with a mask of its rows.
AUDIT_COLUMNS = ("label_score", "label_suspect", "suggested_label")
SNAPSHOT_SCHEMA = pa.schema(
    [*MANIFEST_SCHEMA, ("label_verdict", TEXT), ("collected_class", TEXT), *LOCATION_FIELDS]
)


def join_measurements(
    stored: pa.Table, checks: Sequence[LoadedCheck], groups: pa.Table | None, audit: pa.Table | None
) -> pa.Table:
    """The columns that no verdict changes: groups, audit scores, and coverage by `test_hash`."""
    content = stored["content_sha256"]
    columns = {check.record.test_hash: is_in(content, check.covered) for check in checks}
    columns["content_number"] = _factorize_column(content)
    if groups:
        columns["group"] = lookup_values(content, groups["content_sha256"], groups["group"])
    if audit:
        names = [*AUDIT_COLUMNS, "audited_label"]
        scores = lookup_values(stored["id"], audit["id"], audit.select(names).to_struct_array())
        columns |= {name: pc.struct_field(scores, name) for name in names}
    return pa.table(columns)


def derive_decisions(
    stored: pa.Table,
    measurements: pa.Table,
    checks: Sequence[LoadedCheck],
    pairs: pa.Table,
    verdicts: Sequence[Verdict],
    received: Sequence[ReceivedRows],
) -> pa.Table:
    """The columns that depend on verdicts: overlap, label and the reason for an exclusion."""
    coverage = [to_mask(measurements[check.record.test_hash]) for check in checks]
    covered = np.logical_and.reduce([np.full(len(stored), bool(checks)), *coverage])
    overlap = derive_overlap_columns(stored["content_sha256"], covered, checks, pairs, verdicts)
    scopes = [(is_in(stored["id"], entry.ids), entry) for entry in received if entry.verdicts]
    label, collected_class, decision = _derive_labels(stored, verdicts, scopes)
    is_dropped = _has_only_dropped_keywords(stored, collected_class, verdicts, scopes)
    exclusions = {
        **{reason: equals(stored["reason"], reason) for reason in ("removed", *SUPERSEDED_REASONS)},
        **{state: equals(stored["state"], state) for state in ("rejected", "pending")},
        **{status: equals(overlap["overlap"], status) for status in ("duplicate", "suspect")},
        "unchecked": bool(checks) & ~is_valid(overlap["overlap"]),
        "label_rejected": equals(decision, "reject"),
        "unlabelled": ~is_valid(label),
        # A non-null `label_verdict` overrides the `keyword_dropped` exclusion.
        "keyword_dropped": is_dropped & ~is_valid(decision),
    }
    excluded_because = select_first_true(exclusions)
    can_conflict = ~exclusions["label_rejected"] & ~is_in(stored["reason"], SUPERSEDED_REASONS)
    columns = overlap | {
        "label": label,
        "label_verdict": decision,
        "collected_class": collected_class,
        "label_conflict": _find_conflicts(measurements["content_number"], label, can_conflict),
        "usable": pc.is_null(excluded_because),
        "excluded_because": excluded_because,
    }
    if "audited_label" in measurements.column_names:
        merges = resolve_merges(verdicts)
        columns |= _get_current_audit_columns(measurements, label, decision, merges)
    return pa.table(columns)


def _derive_labels(
    stored: pa.Table, verdicts: Sequence[Verdict], scopes: Scopes
) -> tuple[Column, Column, Column]:
    """The columns `label`, `collected_class` and `label_verdict`."""
    decision, new_label, decided_at = _lookup_label_verdicts(stored, verdicts)
    collected = stored["label"]
    for in_scope, entry in scopes:
        merges = resolve_merges(entry.verdicts)
        collected = replace_where(in_scope, _rename_labels(collected, merges), collected)
        # A label that was chosen after the export is not subject to the sender's merges.
        is_from_sender = in_scope & to_mask(pc.less_equal(decided_at, entry.latest_verdict_at))
        new_label = replace_where(is_from_sender, _rename_labels(new_label, merges), new_label)
    merges = resolve_merges(verdicts)
    collected = _rename_labels(collected, merges)
    return pc.coalesce(_rename_labels(new_label, merges), collected), collected, decision


def _get_current_audit_columns(
    measurements: pa.Table, label: Column, decision: Column, merges: dict[str, str]
) -> dict[str, Column]:
    """`AUDIT_COLUMNS` after `merges`. They are null once a merge has resolved the finding, or the
    label differs from `audited_label`, unless the row has a `decision`."""
    columns = {name: measurements[name] for name in AUDIT_COLUMNS}
    columns["suggested_label"] = _rename_labels(columns["suggested_label"], merges)
    is_class = is_in(columns["suggested_label"], pc.unique(label).drop_null())
    is_current = is_valid(decision) | (
        to_mask(pc.equal(_rename_labels(measurements["audited_label"], merges), label))
        & ~to_mask(pc.equal(columns["suggested_label"], label))
    )
    columns["suggested_label"] = pc.if_else(is_class, columns["suggested_label"], None)
    return {name: pc.if_else(is_current, column, None) for name, column in columns.items()}


def assemble_manifest(stored: pa.Table, *derived: pa.Table) -> pa.Table:
    columns = {name: table[name] for table in (stored, *derived) for name in table.column_names}
    columns["original_label"] = stored["label"]
    arrays = [
        columns[f.name].cast(f.type) if f.name in columns else pa.nulls(len(stored), f.type)
        for f in SNAPSHOT_SCHEMA
    ]
    return pa.table(arrays, schema=SNAPSHOT_SCHEMA)


def get_current_labels(rows: pa.Table) -> set[str]:
    """The labels of the rows that no later import has superseded."""
    labels = rows["label"].filter(~is_in(rows["reason"], SUPERSEDED_REASONS))
    return set(pc.unique(labels).drop_null().to_pylist())


def _rename_labels(labels: Column, names: dict[str, str]) -> Column:
    return pc.coalesce(map_values(labels, names), labels) if names else labels


def _lookup_label_verdicts(stored: pa.Table, verdicts: Sequence[Verdict]) -> tuple[Column, ...]:
    """For each row, its label verdict's decision, new label and time."""
    label_verdicts = [v for v in verdicts if v.kind == "label" and v.decision]
    if not label_verdicts:
        nulls = pa.nulls(len(stored), TEXT)
        return nulls, nulls, pa.nulls(len(stored), TIMESTAMP)
    match = pc.index_in(get_label_keys(stored), get_verdict_keys(label_verdicts))
    decisions = pa.array([v.decision for v in label_verdicts], TEXT)
    labels = pa.array([v.value if v.decision == "relabel" else None for v in label_verdicts], TEXT)
    times = pa.array([v.at for v in label_verdicts], TIMESTAMP)
    return decisions.take(match), labels.take(match), times.take(match)


def _has_only_dropped_keywords(
    stored: pa.Table, collected_class: Column, verdicts: Sequence[Verdict], scopes: Scopes
) -> np.ndarray:
    logs = [(np.ones(len(stored), bool), verdicts), *((mask, e.verdicts) for mask, e in scopes)]
    drops = [(mask, log) for mask, log in logs if any(v.decision == "drop" for v in log)]
    if not drops:
        return np.zeros(len(stored), bool)
    keywords = stored["keywords"].combine_chunks()
    rows = pc.list_parent_indices(keywords).to_numpy()
    words, labels = keywords.flatten().cast(TEXT), stored["label"].take(rows)
    is_dropped = np.zeros(len(rows), bool)
    for in_scope, scoped_verdicts in drops:
        dropped = get_verdict_keys(v for v in scoped_verdicts if v.decision == "drop")
        merged = _rename_labels(labels, resolve_merges(scoped_verdicts))
        for classes in (labels, merged, collected_class.take(rows), pa.nulls(len(rows), TEXT)):
            is_dropped |= in_scope[rows] & is_in(join_keys(words, classes), dropped)
    total = np.bincount(rows, minlength=len(stored))
    return (total > 0) & (np.bincount(rows[is_dropped], minlength=len(stored)) == total)


def _find_conflicts(content_numbers: Column, label: Column, row_mask: np.ndarray) -> pa.Array:
    """For each row, whether its content has several labels among the rows of `row_mask`."""
    content_codes, labels = content_numbers.to_numpy(), _factorize_column(label)
    row_mask = row_mask & (content_codes > 0) & (labels > 0)
    # Whichever of a content's labels is written last, any other differs from it.
    one_label = np.zeros(len(content_codes) + 1, labels.dtype)
    one_label[content_codes[row_mask]] = labels[row_mask]
    conflicting = np.zeros(len(content_codes) + 1, bool)
    conflicting[content_codes[row_mask & (labels != one_label[content_codes])]] = True
    return pa.array(conflicting[content_codes])


def _factorize_column(column: pa.ChunkedArray) -> np.ndarray:
    """A number from 1 for each distinct value, and 0 for null."""
    return pc.fill_null(pc.dictionary_encode(column.combine_chunks()).indices, -1).to_numpy() + 1
