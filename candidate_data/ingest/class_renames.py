"""Makes the verdicts that name a class follow it when its source renames it."""

import logging
import shlex
from collections import Counter, defaultdict
from datetime import timedelta

import pyarrow as pa
import pyarrow.compute as pc

from candidate_data.dataset import Snapshot, Verdict
from candidate_data.dataset.columns import equals, is_in
from candidate_data.dataset.manifest import get_current_labels
from candidate_data.dataset.verdicts import select_latest
from candidate_data.ingest.update_planning import UpdatePlan
from candidate_data.reasons import SUPERSEDED_REASONS

log = logging.getLogger(__name__)

MIN_RENAMED_ROWS = 2  # One row is no evidence of a rename: it may have been mislabelled.


def forward_class_verdicts(snapshot: Snapshot, plan: UpdatePlan) -> list[Verdict]:
    """The verdicts to add for the classes that `plan` renames. `snapshot` precedes the update.

    One that could change other rows is not added; a warning names the command for it.
    The rows that `plan` leaves out do not keep a former name in use.
    """
    renames = _find_renames(plan)
    if not renames or not snapshot.verdicts:
        return []
    stored = snapshot.stored
    changed_ids = [*plan.reasons, *plan.deleted_ids, *(row.id for row, _ in plan.changes)]
    is_changed = is_in(stored["id"], changed_ids)
    other_rows = stored.filter(~is_changed & ~is_in(stored["reason"], SUPERSEDED_REASONS))
    stored_labels, other_labels = get_current_labels(stored), get_current_labels(other_rows)
    target_counts = Counter(new for new, _ in renames.values())
    targeting = [v for v in snapshot.verdicts if v.decision in ("relabel", "merge")]
    verdicts, merged_names = [], {}
    for old, (new, row_count) in renames.items():
        verdicts += _forward_drops(snapshot, old, new, other_rows)
        is_new_class = new not in stored_labels and new not in snapshot.merges
        is_renamed = is_new_class and row_count >= MIN_RENAMED_ROWS and target_counts[new] == 1
        stale = [v for v in targeting if v.value == old]
        if is_renamed:
            verdicts += _forward_confirms(snapshot, plan, old, new)
        if is_renamed and old not in other_labels:
            verdicts += [_replace_target(verdict, new) for verdict in stale]
        elif stale and old not in snapshot.merges:
            problem = f"relabels or merges still target {old!r}"
            _warn_not_forwarded(old, new, problem, "merge-classes", old, "--into", new)
        if is_renamed and snapshot.merges.get(old, new) != new:
            merged_names[old] = new
    # A merge can have both its class and its target renamed.
    merges = select_latest(v for v in (*snapshot.verdicts, *verdicts) if v.kind == "class")
    return verdicts + [
        merge.model_copy(update={"subject": merged_names[merge.subject]})
        for merge in merges
        if merge.decision and merge.subject in merged_names
    ]


def _forward_confirms(snapshot: Snapshot, plan: UpdatePlan, old: str, new: str) -> list[Verdict]:
    stored = snapshot.stored
    ids = [row.id for row, entry in plan.changes if (row.label, entry.label) == (old, new)]
    hashes = set(stored["content_sha256"].filter(is_in(stored["id"], ids)).to_pylist())
    latest = {verdict.key: verdict for verdict in snapshot.verdicts}
    copies = [
        verdict.model_copy(update={"other": new})
        for verdict in snapshot.verdicts
        if verdict.decision == "confirm" and verdict.other == old and verdict.subject in hashes
    ]
    return [copy for copy in copies if copy.key not in latest or latest[copy.key].at < copy.at]


def _forward_drops(snapshot: Snapshot, old: str, new: str, other_rows: pa.Table) -> list[Verdict]:
    latest = {verdict.key: verdict for verdict in snapshot.verdicts}
    keywords = pc.list_flatten(other_rows["keywords"].filter(equals(other_rows["label"], new)))
    copies = []
    for drop in snapshot.verdicts:
        if drop.decision != "drop" or drop.other != old:
            continue
        copy = drop.model_copy(update={"other": new})
        existing = latest.get(copy.key)
        if existing and (existing.decision == "drop" or existing.at > drop.at):
            continue
        if equals(keywords, drop.subject).any():
            problem = f"the keyword {drop.subject!r} is not dropped for that class"
            _warn_not_forwarded(old, new, problem, "drop-keyword", drop.subject, "--class", new)
        else:
            copies.append(copy)
    return copies


def _warn_not_forwarded(old: str, new: str, problem: str, *command: str) -> None:
    message = "The source's rows of %r are now in %r, but %s. If they are one class, run `%s`."
    log.warning(message, old, new, problem, shlex.join(command))


def _find_renames(plan: UpdatePlan) -> dict[str, tuple[str, int]]:
    """Each label that is no longer listed: the label of most of its rows, and their count."""
    new_labels: dict[str, Counter[str | None]] = defaultdict(Counter)
    for row, entry in plan.changes:
        if row.label and row.label != entry.label:
            new_labels[row.label][entry.label] += 1
    listed_labels = {e.label for e in plan.entries if not e.is_superseded} if new_labels else set()
    renames = {}
    for old, counts in new_labels.items():
        ((new, row_count),) = counts.most_common(1)
        if new and old not in listed_labels and 2 * row_count > counts.total():
            renames[old] = new, row_count
    return renames


def _replace_target(verdict: Verdict, target: str) -> Verdict:
    """A relabel becomes just newer than its original, so that an export's importer adopts it."""
    delay = timedelta(microseconds=verdict.decision == "relabel")
    return verdict.model_copy(update={"value": target, "at": verdict.at + delay})
