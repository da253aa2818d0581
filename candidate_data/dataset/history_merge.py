"""Merges the history of an imported dataset or export (`source`) into `destination`."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from candidate_data.dataset import received, revisions
from candidate_data.dataset.catalog import DECODER_VERSION, attach_table
from candidate_data.dataset.columns import (
    TEXT,
    equals,
    is_in,
    is_valid,
    join_keys,
    lookup_values,
    set_columns,
    to_mask,
)
from candidate_data.dataset.export_metadata import WITHDRAWAL_REASONS, read_omitted_rows
from candidate_data.dataset.former_labels import select_forwarded_labels, store_former_labels
from candidate_data.dataset.snapshot import Snapshot
from candidate_data.dataset.store import Dataset
from candidate_data.dataset.verdicts import Verdict

CONTENT_KINDS = ("label", "pair")  # These are keyed by content, and apply in any dataset.


def select_withdrawn_rows(destination: Snapshot, source: Snapshot) -> pa.Table:
    """The received rows that `source` omits and has withdrawn or revised.

    Each has its latest `label` and superseded `reason`. Call it after `merge_history`.
    """
    omitted = read_omitted_rows(destination, source)
    newer = revisions.select_newer_revisions(*map(revisions.get_revisions, (destination, source)))
    row_mask = is_in(omitted["excluded_because"], WITHDRAWAL_REASONS)
    omitted = omitted.filter(row_mask & ~is_in(omitted["id"], newer["id"]))
    tables = (omitted, _select_unapplied_revisions(destination, source))
    omitted = pa.concat_tables([table.select(["id", "label", "reason"]) for table in tables])
    rows = destination.stored.filter(is_in(destination.stored["id"], omitted["id"]))
    omitted = omitted.take(pc.index_in(rows["id"], omitted["id"]))
    reason = pc.coalesce(omitted["reason"], rows["reason"])
    return set_columns(rows, label=omitted["label"], reason=reason)


def _select_unapplied_revisions(destination: Snapshot, source: Snapshot) -> pa.Table:
    """The revisions that relabel or supersede a received row which `source` does not list."""
    latest = revisions.get_revisions(destination)
    rows = destination.stored.select(["id", "label", "reason"])
    row_mask = ~destination.is_own & is_in(rows["id"], revisions.get_revisions(source)["id"])
    row_mask &= ~is_in(rows["id"], source.stored["id"]) & ~equals(rows["reason"], "removed")
    rows = rows.filter(row_mask)
    latest = latest.filter(is_in(latest["id"], rows["id"]))
    stored_keys = join_keys(rows["id"], rows["label"])
    is_relabelled = ~is_in(join_keys(latest["id"], latest["label"]), stored_keys)
    return latest.filter(is_relabelled | is_valid(latest["reason"]))


def merge_history(dataset: Dataset, source: Snapshot) -> None:
    """Merge verdicts, former labels, revisions, groups and the audit, before adding rows."""
    destination = dataset.snapshot()
    omitted = read_omitted_rows(destination, source)
    dropped_ids = omitted["id"].filter(equals(omitted["excluded_because"], "keyword_dropped"))
    ids = pa.chunked_array([*source.stored["id"].cast(TEXT).chunks, *dropped_ids.chunks], TEXT)
    incoming = [*source.received, received.ReceivedRows.from_sender(ids, source.verdicts)]
    own_ids = destination.stored["id"].filter(destination.is_own)
    received_ids = ids.filter(~is_in(ids, own_ids))
    entries = received.update_received(destination.received, incoming, received_ids)
    former_labels = select_forwarded_labels(source)
    former_labels = former_labels.filter(is_in(former_labels["id"], received_ids))
    # Includes rows that are not stored here: an older export may still bring them.
    revised = revisions.get_revisions(source)
    revised = revised.filter(~is_in(revised["id"], own_ids))
    root = dataset.path
    with dataset.edit_tables() as catalog:
        for name in ("groups", "audit"):
            table = source.get_attachment(name)
            if table is not None and name not in catalog.attachments:
                attach_table(root, catalog, name, table, **source.catalog.attachments[name].details)
        attach_table(root, catalog, received.ATTACHMENT, received.serialize_received(entries))
        store_former_labels(root, catalog, former_labels)
        revisions.merge_revisions(root, catalog, revised)
    _add_newer_verdicts(dataset, [v for v in source.verdicts if v.kind in CONTENT_KINDS])


def remap_changed_hashes(dataset: Dataset, source: Snapshot) -> None:
    """Copy verdicts to the new hashes of rows that the import resized or downloaded again."""
    destination = dataset.snapshot()
    tables = (source.stored, read_omitted_rows(destination, source))
    sent = pa.concat_tables([table.select(["id", "content_sha256"]) for table in tables])
    stored = destination.stored
    stored_hashes = lookup_values(sent["id"], stored["id"], stored["content_sha256"])
    is_changed = to_mask(pc.not_equal(stored_hashes, sent["content_sha256"]))
    old, new = sent["content_sha256"].filter(is_changed), stored_hashes.filter(is_changed)
    # An earlier decoder may have shown the image blank, so `different` could clear a leak.
    is_current = source.catalog.decoder_version >= DECODER_VERSION
    verdicts = [v for v in source.verdicts if is_current or v.decision != "different"]
    copy_verdicts_to_hashes(dataset, verdicts, zip(old.to_pylist(), new.to_pylist(), strict=True))


def copy_verdicts_to_hashes(
    dataset: Dataset,
    verdicts: Iterable[Verdict],
    hash_changes: Iterable[tuple[str, str]],
    field: Literal["subject", "other"] = "subject",
) -> None:
    """For each (old, new) content hash, copy to `new` the verdicts whose `field` is `old`."""
    new_hashes = defaultdict(set)
    for old, new in hash_changes:
        new_hashes[old].add(new)
    copies = [
        verdict.model_copy(update={field: new})
        for verdict in verdicts
        if verdict.kind in CONTENT_KINDS
        for new in sorted(new_hashes.get(getattr(verdict, field), ()))
    ]
    if copies:
        _add_newer_verdicts(dataset, copies)


def _add_newer_verdicts(dataset: Dataset, verdicts: list[Verdict]) -> None:
    # A correction can be dated before the verdict that it corrects, if the clocks disagree.
    decided_at: dict[tuple[str, str, str], datetime] = {}
    for verdict in dataset.snapshot().verdict_log:
        decided_at[verdict.key] = max(verdict.at, decided_at.get(verdict.key, verdict.at))
    dataset.add_verdicts(v for v in verdicts if v.key not in decided_at or v.at > decided_at[v.key])
