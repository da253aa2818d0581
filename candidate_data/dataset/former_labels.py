"""The labels under which a source listed each row's content before it corrected them.

A label verdict is keyed by the collected label, so one that names a former label is copied to
the current one.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from candidate_data.dataset.catalog import Catalog, attach_table, load_attachment, read_catalog
from candidate_data.dataset.columns import TEXT, is_in, join_keys, lookup_values, to_mask
from candidate_data.dataset.snapshot import Snapshot
from candidate_data.dataset.verdicts import Verdict, get_label_keys, get_verdict_keys
from candidate_data.reasons import SUPERSEDED_REASONS

ATTACHMENT = "former_labels"
SCHEMA = pa.schema({"id": TEXT, "content_sha256": TEXT, "label": TEXT})


def load_former_labels(root: Path, catalog: Catalog) -> pa.Table:
    return load_attachment(root, catalog, ATTACHMENT, SCHEMA)


def store_former_labels(root: Path, catalog: Catalog, added: pa.Table) -> None:
    """Call it within `Dataset.edit_tables`."""
    if len(added):
        table = pa.concat_tables([load_former_labels(root, catalog), added])
        table = table.group_by(SCHEMA.names).aggregate([])
        table = table.sort_by([(name, "ascending") for name in SCHEMA.names])
        attach_table(root, catalog, ATTACHMENT, table)


def select_forwarded_labels(snapshot: Snapshot) -> pa.Table:
    return _add_current_labels(snapshot).drop_columns("current_label")


def _add_current_labels(snapshot: Snapshot, former_labels: pa.Table | None = None) -> pa.Table:
    """The `former_labels` (default: all) whose verdicts are forwarded, with `current_label`."""
    if former_labels is None:
        former_labels = snapshot.get_attachment(ATTACHMENT) or SCHEMA.empty_table()
    rows = snapshot.stored.select([*SCHEMA.names, "reason"])
    rows = rows.filter(is_in(rows["content_sha256"], former_labels["content_sha256"]))
    current_labels = lookup_values(former_labels["id"], rows["id"], rows["label"])
    keys = get_label_keys(former_labels)
    # If another row still has that content and label, the verdict is about that row.
    current_keys = get_label_keys(rows.filter(~is_in(rows["reason"], SUPERSEDED_REASONS)))
    forwarded_keys = join_keys(former_labels["content_sha256"], current_labels)
    row_mask = is_in(former_labels["id"], rows["id"]) & ~is_in(keys, current_keys)
    row_mask &= to_mask(pc.not_equal(keys, forwarded_keys))
    return former_labels.append_column("current_label", current_labels).filter(row_mask)


def list_active_verdicts(snapshot: Snapshot) -> list[Verdict]:
    """The active verdicts, received ones included. A forwarded verdict is listed once."""
    latest = {verdict.key: verdict for verdict in (*snapshot.verdicts, *snapshot.received_verdicts)}
    replaced_keys = {
        ("label", former["content_sha256"], former["label"] or "")
        for former in _add_current_labels(snapshot).to_pylist()
        if ("label", former["content_sha256"], former["current_label"] or "") in latest
    }
    return [v for key, v in latest.items() if v.decision and key not in replaced_keys]


def forward_verdicts(
    root: Path, get_snapshot: Callable[[], Snapshot], verdicts: Sequence[Verdict]
) -> list[Verdict]:
    """Copies, under the current labels, of the new `verdicts` that name former labels.

    A verdict that was given on the current label is not replaced.
    """
    former_labels = load_former_labels(root, read_catalog(root))
    keys = get_verdict_keys(v for v in verdicts if v.kind == "label")
    former_labels = former_labels.filter(is_in(get_label_keys(former_labels), keys))
    if not len(former_labels):
        return []
    snapshot = get_snapshot()  # Only now: a snapshot of a large dataset is slow.
    histories = defaultdict(list)
    for verdict in (*snapshot.verdict_log, *verdicts):
        histories[verdict.key].append(verdict)
    copies = []
    for former in _add_current_labels(snapshot, former_labels).to_pylist():
        history = histories["label", former["content_sha256"], former["label"] or ""]
        copy = history[-1].model_copy(update={"other": former["current_label"] or ""})
        if copy.decision == "confirm":  # It only withdraws an earlier copy.
            copy = copy.model_copy(update={"decision": None})
        existing = histories[copy.key]
        # A copy has the `at` of its original.
        replaces_copy = existing and existing[-1].at in {v.at for v in history[:-1]}
        if replaces_copy or (copy.decision and not existing):
            copies.append(copy)
    return copies
