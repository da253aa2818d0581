"""Adopting an imported dataset's or export's history, without changing the importer's rows."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from candidate_data.dataset import ClassSpec, Dataset, Snapshot, Verdict, Writer
from candidate_data.dataset.columns import equals, is_in
from candidate_data.dataset.history_merge import merge_history
from candidate_data.dataset.tombstones import Tombstones
from candidate_data.ingest.takedowns import apply_takedown, expand_tombstones
from candidate_data.readers.labels import match_classes
from candidate_data.reasons import SUPERSEDED_REASONS

log = logging.getLogger(__name__)

ConfirmRemoval = Callable[[str], bool]


@dataclass(frozen=True)
class HistoryHooks:
    """Without `adopt_checks`, the source's checks are not taken over."""

    adopt_checks: Callable[[Snapshot], None] | None = None
    confirm_removal: ConfirmRemoval | None = None


@dataclass(frozen=True)
class RemovalCounts:
    """Stored rows whose content the source has taken down."""

    removed: int = 0
    unconfirmed: int = 0


def receive_history(
    dataset: Dataset,
    writer: Writer,
    source: Snapshot,
    classes: Sequence[ClassSpec],
    hooks: HistoryHooks,
) -> RemovalCounts:
    """Call it before adding the rows, so that none is stored without what holds it back."""
    before = dataset.snapshot()
    tombstones, counts = _select_tombstones(before, source, hooks.confirm_removal)
    if hooks.adopt_checks:
        hooks.adopt_checks(source)
    merge_history(dataset, source)
    # Received rows keep their ids and labels, so another spelling of a class is merged into it.
    decided = {verdict.subject for verdict in before.verdicts if verdict.kind == "class"}
    dataset.add_verdicts(
        Verdict(kind="class", subject=name, decision="merge", value=match.name)
        for name, match in match_classes(classes, before.catalog.classes).items()
        if name != match.name and name not in decided and name not in source.merges
    )
    if tombstones.banned:
        apply_takedown(dataset, writer, tombstones)
    return counts


def _select_tombstones(
    destination: Snapshot, source: Snapshot, confirm_removal: ConfirmRemoval | None
) -> tuple[Tombstones, RemovalCounts]:
    """The source's tombstones, without those that match own rows unless that is confirmed."""
    rows = destination.stored
    # These two match content that the source has never seen.
    skipped_fields = ("keyword", "owner") if len(rows) else ("keyword",)
    banned = {
        f: values for f, values in source.tombstones.banned.items() if f not in skipped_fields
    }
    if not banned:
        return Tombstones(), RemovalCounts()
    tombstones = expand_tombstones(destination, Tombstones(banned))
    has_content = equals(rows["state"], "kept") | is_in(rows["reason"], SUPERSEDED_REASONS)
    own_rows = rows.filter(tombstones.get_mask(rows) & has_content & destination.is_own)
    question = (
        f"The source took down {len(own_rows):,} of this dataset's own rows. Remove them too?"
    )
    unconfirmed_count = 0
    if len(own_rows) and not (confirm_removal and confirm_removal(question)):
        tombstones, unconfirmed_count = tombstones.exclude_rows(own_rows), len(own_rows)
        log.warning(
            "The source took down %d of this dataset's own rows, such as %s. They are kept; "
            "import again with --yes to remove them.",
            unconfirmed_count,
            own_rows["id"][0].as_py(),
        )
    return tombstones, RemovalCounts(
        int((tombstones.get_mask(rows) & has_content).sum()), unconfirmed_count
    )
