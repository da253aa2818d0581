"""Applies an `UpdatePlan` to the stored rows in one commit, before any new row is added."""

from collections.abc import Collection, Sequence

import pyarrow as pa

from candidate_data.dataset import Dataset, Snapshot, Writer
from candidate_data.dataset.catalog import Attachment, Catalog
from candidate_data.dataset.columns import TEXT, is_in, lookup_values, replace_where, to_mask
from candidate_data.dataset.files import load_table, store_table
from candidate_data.dataset.former_labels import SCHEMA as FORMER_LABELS_SCHEMA
from candidate_data.dataset.former_labels import store_former_labels
from candidate_data.dataset.manifest import get_current_labels
from candidate_data.dataset.origins import Origins
from candidate_data.dataset.revisions import increment_revisions
from candidate_data.ingest.class_renames import forward_class_verdicts
from candidate_data.ingest.request import ImportRequest
from candidate_data.ingest.result import RowChanges
from candidate_data.ingest.row_matching import Entry
from candidate_data.ingest.takedowns import apply_takedown
from candidate_data.ingest.update_planning import Corrections, UpdatePlan
from candidate_data.reasons import Reason


def apply_update(
    request: ImportRequest, writer: Writer, snapshot: Snapshot, plan: UpdatePlan
) -> tuple[RowChanges, int]:
    """The changes, and the number of rows that are no longer listed but stay as they are."""
    dataset = request.dataset
    relabelled = [(row, entry) for row, entry in plan.changes if row.label != entry.label]
    former_labels = _list_former_labels(snapshot, [*relabelled, *plan.copies])
    new_labels = [entry.label or "" for _, entry in (*relabelled, *plan.copies)]
    _copy_label_verdicts(dataset, snapshot, former_labels, new_labels)
    if relabelled:
        dataset.add_verdicts(forward_class_verdicts(dataset.snapshot(), plan))
    restored_ids = [row.id for row, e in plan.changes if row.is_superseded and not e.is_superseded]
    with dataset.edit_tables() as catalog:
        if plan.changes or plan.reasons or plan.deleted_ids or plan.renamed_ids or plan.corrections:
            rows = _edit_rows(snapshot.merged, plan, restored_ids, request.name)
            catalog.parts = [store_table(dataset.path, "parts", rows)] if len(rows) else []
            emptied = get_current_labels(snapshot.merged) - get_current_labels(rows)
            emptied -= set(request.labels.values())
            catalog.classes = [spec for spec in catalog.classes if spec.name not in emptied]
            relabelled_ids = [row.id for row, _ in relabelled]
            _drop_audit_scores(snapshot, catalog, relabelled_ids)
            if not request.contents.keeps_ids:  # Received rows have their sender's revisions.
                revised_ids = [*relabelled_ids, *plan.reasons, *restored_ids]
                increment_revisions(dataset.path, catalog, rows, revised_ids)
        store_former_labels(dataset.path, catalog, former_labels)
        Origins(snapshot).store(dataset.path, catalog, plan.origins)
    updated = dataset.snapshot()
    if updated.stored is not updated.merged and not updated.stored.equals(updated.merged):
        # A corrected `owner` or `page_url` has a tombstone, so that content must be deleted.
        apply_takedown(dataset, writer, updated.tombstones)
    replaced_count = sum(reason == Reason.REPLACED for reason in plan.reasons.values())
    changes = RowChanges(
        relabelled=len(relabelled),
        moved=sum(row.source_id != entry.source_id for row, entry in plan.changes),
        replaced=replaced_count,
        restored=len(restored_ids),
        left_out=len(plan.reasons) - replaced_count,
        provenance_corrected=len({id for values in plan.corrections.values() for id in values}),
    )
    return changes, plan.unlisted_count


def _edit_rows(rows: pa.Table, plan: UpdatePlan, restored_ids: list[str], name: str) -> pa.Table:
    """Superseded rows keep their content, so restoring one needs no second download."""
    has_content = to_mask(rows["shard"].is_valid()) | to_mask(rows["text"].is_valid())
    empty_ids = rows["id"].filter(is_in(rows["id"], restored_ids) & ~has_content).to_pylist()
    values_by_column: Corrections = {
        "source": dict.fromkeys(plan.renamed_ids, name),
        "source_id": {entry.id: entry.source_id for _, entry in plan.changes},
        "label": {entry.id: entry.label for _, entry in plan.changes},
        "state": dict.fromkeys(plan.reasons, "rejected")
        | dict.fromkeys(restored_ids, "kept")
        | dict.fromkeys(empty_ids, "pending"),
        "reason": plan.reasons
        | dict.fromkeys(restored_ids)
        | dict.fromkeys(empty_ids, Reason.NOT_DOWNLOADED.value),
        **plan.corrections,
    }
    rows = rows.filter(~is_in(rows["id"], plan.deleted_ids))
    for column, values in values_by_column.items():
        ids = pa.array(list(values), TEXT)
        new = lookup_values(rows["id"], ids, pa.array(list(values.values()), rows[column].type))
        edited = replace_where(is_in(rows["id"], ids), new, rows[column])
        rows = rows.set_column(rows.schema.get_field_index(column), rows.field(column), edited)
    return rows


def _list_former_labels(snapshot: Snapshot, changes: Sequence[tuple[Entry, Entry]]) -> pa.Table:
    """For each (row, entry): the entry's id, with the row's content hash and label."""
    row_ids = pa.array([row.id for row, _ in changes], TEXT)
    hashes = lookup_values(row_ids, snapshot.stored["id"], snapshot.stored["content_sha256"])
    columns = [[entry.id for _, entry in changes], hashes, [row.label for row, _ in changes]]
    return pa.table(columns, schema=FORMER_LABELS_SCHEMA)


def _copy_label_verdicts(
    dataset: Dataset, snapshot: Snapshot, former_labels: pa.Table, new_labels: Sequence[str]
) -> None:
    """A label verdict is keyed by the collected label, so it is repeated under the new one.

    `confirm` is not: it agreed with the label that the source has now withdrawn.
    """
    verdicts = {(v.subject, v.other): v for v in snapshot.verdicts if v.kind == "label"}
    if not verdicts or not new_labels:
        return
    copies = []
    for former, label in zip(former_labels.to_pylist(), new_labels, strict=True):
        verdict = verdicts.get((former["content_sha256"], former["label"] or ""))
        existing = verdicts.get((former["content_sha256"], label))
        if verdict and verdict.decision != "confirm" and (not existing or existing.at < verdict.at):
            copies.append(verdict.model_copy(update={"other": label}))
    dataset.add_verdicts(copies)


def _drop_audit_scores(snapshot: Snapshot, catalog: Catalog, ids: Collection[str]) -> None:
    """The scores of `ids` apply to their former labels."""
    if ids and (audit := catalog.attachments.get("audit")):
        scores = load_table(snapshot.path, audit.file)
        file = store_table(snapshot.path, "tables", scores.filter(~is_in(scores["id"], ids)))
        details = audit.details | {"inputs": None}
        catalog.attachments["audit"] = Attachment(file=file, details=details)
