"""The latest label and listing of each row that its source has updated, with a revision number.

The numbers order the exports that list one row. A row without an entry has revision 0.
"""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from candidate_data.dataset.catalog import Catalog, attach_table, load_attachment
from candidate_data.dataset.columns import TEXT, Column, is_in, lookup_values
from candidate_data.dataset.snapshot import Snapshot
from candidate_data.reasons import SUPERSEDED_REASONS

ATTACHMENT = "revisions"
# `reason` is one of `SUPERSEDED_REASONS`, or null if the source lists the row.
SCHEMA = pa.schema({"id": TEXT, "revision": pa.int64(), "label": TEXT, "reason": TEXT})


def get_revisions(snapshot: Snapshot | None) -> pa.Table:
    return (snapshot and snapshot.get_attachment(ATTACHMENT)) or SCHEMA.empty_table()


def select_newer_revisions(revisions: pa.Table, other: pa.Table) -> pa.Table:
    """The entries of `revisions` with a higher number than `other` has for the same id."""
    other_numbers = _get_revision_numbers(other, revisions["id"])
    return revisions.filter(revisions["revision"].to_numpy() > other_numbers)


def merge_revisions(root: Path, catalog: Catalog, incoming: pa.Table) -> None:
    """Keep the highest revision of each id. Call it within `Dataset.edit_tables`."""
    existing = load_attachment(root, catalog, ATTACHMENT, SCHEMA)
    if len(newer := select_newer_revisions(incoming, existing)):
        table = pa.concat_tables([existing.filter(~is_in(existing["id"], newer["id"])), newer])
        attach_table(root, catalog, ATTACHMENT, table.sort_by("id").combine_chunks())


def increment_revisions(root: Path, catalog: Catalog, rows: pa.Table, ids: Collection[str]) -> None:
    """Record the state that `rows` has for `ids`. Call it within `Dataset.edit_tables`."""
    rows = rows.select(["id", "label", "reason"]).filter(is_in(rows["id"], ids))
    existing = load_attachment(root, catalog, ATTACHMENT, SCHEMA)
    numbers = _get_revision_numbers(existing, rows["id"]) + 1
    reasons = pc.if_else(is_in(rows["reason"], SUPERSEDED_REASONS), rows["reason"], None)
    columns = [rows["id"], numbers, rows["label"], reasons]
    merge_revisions(root, catalog, pa.table(columns, schema=SCHEMA))


def _get_revision_numbers(revisions: pa.Table, ids: Column) -> np.ndarray:
    return np.asarray(pc.fill_null(lookup_values(ids, revisions["id"], revisions["revision"]), 0))
