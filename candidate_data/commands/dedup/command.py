import logging
from collections.abc import Mapping
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow.compute as pc

from candidate_data.commands.declaration import command
from candidate_data.commands.dedup.options import DedupOptions
from candidate_data.commands.dedup.result import CheckSummary, DedupResult
from candidate_data.commands.dedup.summary import list_flagged_pairs, summarize_check
from candidate_data.dataset import Dataset, Snapshot
from candidate_data.dataset.columns import equals
from candidate_data.duplicates.groups import update_groups
from candidate_data.errors import InputError
from candidate_data.ingest.importing import import_source
from candidate_data.ingest.options import IngestOptions
from candidate_data.ingest.source_store import SourceStore, describe_unread_rows, select_unread_rows
from candidate_data.reasons import Reason
from candidate_data.test_sets import TestSetManager, upgrade_checks

# These apply to later checks too, such as one that `train --test` starts.
_SAVED_OPTIONS = ("embed", "suspect_at", "duplicate_at")

log = logging.getLogger(__name__)


def _load_saved_options(dataset: Dataset, given: Mapping[str, Any]) -> dict[str, Any]:
    return {} if "train" in given else dataset.load_settings("dedup")


@command(DedupOptions, load_saved=_load_saved_options)
def dedup(dataset: Dataset, options: DedupOptions) -> DedupResult:
    """Without `test`, `within` or `forget`, every earlier check is brought up to date."""
    if options.train is None:
        return _check_dataset(dataset, options)
    return _compare_sources(options.train, options)


def _check_dataset(dataset: Dataset, options: DedupOptions) -> DedupResult:
    upgrade_checks(dataset)
    previous_checks = dataset.snapshot().checks
    test_sets = TestSetManager(dataset, options.pipeline)
    updates, forgotten, still_checked = [], [], list[str]()
    if options.forget:
        if options.is_flag("test") and options.test:
            raise InputError("--forget and --test cannot be combined. Run `dedup` once for each.")
        if options.confirm:
            options.confirm(f"Let copies of {options.forget} into training and exports?")
        name, still_checked = test_sets.forget_test_set(options.forget)
        forgotten = [name]
    elif options.test:
        updates = test_sets.add_test_sets(options.test, options)
    elif options.check or not options.within:
        if not previous_checks:
            raise InputError("No test set is checked yet. Give --test SOURCE, or only --within.")
        updates = test_sets.update_checks(options)
    groups = update_groups(dataset, options) if options.within else None
    if saved := {k: value for k, value in options.get_given().items() if k in _SAVED_OPTIONS}:
        dataset.save_settings("dedup", dataset.load_settings("dedup") | saved)

    snapshot, incomplete = dataset.snapshot(), None
    checks = [summarize_check(snapshot, update, options.allow_identical) for update in updates]
    if options.check and not options.forget:
        unresolved = _describe_unresolved_overlaps(checks, options.allow_identical)
        incomplete = " ".join(filter(None, [unresolved, _describe_uncompared_rows(snapshot)]))
    overlap = snapshot.table["overlap"].filter(equals(snapshot.table["state"], "kept"))
    return DedupResult(
        rows=len(overlap),
        duplicates=int(equals(overlap, "duplicate").sum()),
        suspects=int(equals(overlap, "suspect").sum()),
        checks=checks,
        within=groups,
        forgotten=forgotten,
        up_to_date=snapshot.checks == previous_checks and not (groups and groups.searched),
        incomplete=incomplete or None,
        still_checked=still_checked,
    )


def _describe_unresolved_overlaps(checks: list[CheckSummary], allow_identical: bool) -> str | None:
    failed = [check for check in checks if check.unresolved]
    if not failed:
        return None
    counts = ", ".join(f"{check.unresolved:,} with {check.name}" for check in failed)
    message = f"Unresolved overlaps: {counts}. Record verdicts for them with `review`."
    if not allow_identical and any(check.identical for check in failed):
        message += " Identical copies need `remove`, or --allow-identical."
    return message


def _describe_uncompared_rows(snapshot: Snapshot) -> str | None:
    # A rejected download is never usable, and is checked like a new row if a retry succeeds.
    is_failed_download = (
        (pc.field("state") == "rejected")
        & (pc.field("reason") != Reason.MISSING.value)
        & pc.field("url").is_valid()
        # A row of an exported manifest has the hash and size of the sender's download.
        & (pc.field("source_sha256").is_null() | pc.field("width").is_valid())
    )
    rows = select_unread_rows(snapshot).filter(~is_failed_download)
    if not len(rows):
        return None
    return (
        f"{len(rows):,} rows could not be compared: {describe_unread_rows(rows)}. Repair and "
        f"fetch them again, or remove them, as with `remove --id {rows['id'][0]}`."
    )


def _compare_sources(train: str, options: DedupOptions) -> DedupResult:
    if options.forget or not (options.test or options.within):
        raise InputError("With TRAIN, name a test set with --test, or give --within.")
    sources = SourceStore.from_pipeline(options.pipeline)
    for spec in options.test:
        sources.locate(spec)  # A typo is reported before the long import.
    with TemporaryDirectory(prefix="candidate-data-") as directory:
        dataset = Dataset(directory)
        ingest_options = options.pipeline.resolve(IngestOptions, "import")
        imported = import_source(dataset, sources.locate(train, "train"), ingest_options)
        for rejection in imported.rejections:
            log.warning("Not compared: %s", rejection)
        result = _check_dataset(dataset, options)
        snapshot = dataset.snapshot()
        pairs = list_flagged_pairs(snapshot, len(options.test) > 1) if options.test else None
        kept, unread = snapshot.kept, select_unread_rows(snapshot)
    grouped = kept[kept["group"].notna() & kept["group"].duplicated(keep=False)]
    groups = sorted(grouped.groupby("group")["source_id"].agg(sorted), key=len, reverse=True)
    failures = []
    if options.check and any(check.unresolved for check in result.checks):
        leaked_count = result.duplicates + result.suspects
        failures.append(f"{leaked_count:,} rows overlap the test set. Remove them.")
    if options.check and len(unread):
        failures.append(
            f"{len(unread):,} rows could not be compared: {describe_unread_rows(unread)}. "
            "Repair or delete them."
        )
    return replace(
        result,
        pairs=pairs,
        groups=groups if options.within else None,
        rejected=imported.rejected,
        incomplete=imported.incomplete or " ".join(failures) or None,
    )
