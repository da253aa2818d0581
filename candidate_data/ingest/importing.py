"""Adds a SOURCE to a dataset, or updates its rows."""

import logging
from dataclasses import replace

from candidate_data.dataset import Dataset
from candidate_data.dataset.catalog import read_catalog
from candidate_data.dataset.columns import is_in
from candidate_data.dataset.history_merge import remap_changed_hashes
from candidate_data.dataset.snapshot import is_manifest_cached
from candidate_data.dataset.upgrade import upgrade_rows
from candidate_data.errors import InputError
from candidate_data.ingest.class_names import join_stored_classes, resolve_classes
from candidate_data.ingest.item_storage import store_items
from candidate_data.ingest.loading import warn_of_ignored_files
from candidate_data.ingest.options import IngestOptions
from candidate_data.ingest.receiving import HistoryHooks, apply_newer_revisions, receive_history
from candidate_data.ingest.redecoding import redecode_rows
from candidate_data.ingest.request import ImportRequest, get_columns
from candidate_data.ingest.result import ImportCounts, ImportResult
from candidate_data.ingest.saved_settings import get_class_list, save_source_settings
from candidate_data.ingest.update_planning import plan_update
from candidate_data.ingest.updating import apply_update
from candidate_data.readers import Source

log = logging.getLogger(__name__)


def import_source(
    dataset: Dataset, source: Source, options: IngestOptions, hooks: HistoryHooks | None = None
) -> ImportResult:
    """Add a source's rows, or update them if it was imported before."""
    if source.path and source.path.resolve() == dataset.path:
        raise InputError(f"{dataset.path} cannot be imported into itself. Name another with -d.")
    contents = source.read_contents(get_columns(options))
    result = import_contents(ImportRequest(dataset, source, contents, options), hooks)
    if is_manifest_cached(read_catalog(dataset.path)):
        _ = dataset.snapshot().table  # Fills the cache, so that the next command starts at once.
    return result


def import_contents(request: ImportRequest, hooks: HistoryHooks | None = None) -> ImportResult:
    warn_of_ignored_files(request.contents)
    counts = ImportCounts()
    _write_rows(request, hooks or HistoryHooks(), counts)
    incomplete = _download_rows(request, counts) if counts.pending_ids else None
    if request.contents.history:
        remap_changed_hashes(request.dataset, request.contents.history)
    return counts.to_result(request.name, len(request.contents.ignored_files), incomplete)


def _write_rows(request: ImportRequest, hooks: HistoryHooks, counts: ImportCounts) -> None:
    dataset, history = request.dataset, request.contents.history
    catalog = read_catalog(dataset.path)
    class_list = get_class_list(request.options.classes, catalog)
    classes = resolve_classes(request, catalog, class_list)  # It may fail: nothing is written yet.
    if dataset.exists:
        upgrade_rows(dataset)
    with dataset.open_writer() as writer:
        redecoded_count = redecode_rows(request, writer)
        request.contents = apply_newer_revisions(dataset.snapshot(), request.contents)
        if history:
            receive_history(request, writer, hooks, counts)
            classes = {spec.name: spec for spec in request.contents.classes}
        else:
            classes = join_stored_classes(classes, dataset.snapshot().catalog)
        request.labels = {label: spec.name for label, spec in classes.items()}
        snapshot = dataset.snapshot()
        plan = None if request.is_append_only else plan_update(snapshot, request)
        former_names = plan.former_names if plan else []
        if not history:
            save_source_settings(request, former_names, class_list)
        if former_names:
            log.info("%s is now %s; updating its rows.", ", ".join(former_names), request.name)
        order = {spec.name: index for index, spec in enumerate(class_list)}
        specs = sorted(classes.values(), key=lambda spec: order.get(spec.name, len(class_list)))
        writer.declare_classes(specs)
        if plan:  # Stored rows are updated first: after a kill, only new rows are left to add.
            counts.changes, counts.unlisted = apply_update(request, writer, snapshot, plan)
        counts.changes = replace(counts.changes, redecoded=redecoded_count)
        store_items(request, writer, plan.entries if plan else None, counts)


def _download_rows(request: ImportRequest, counts: ImportCounts) -> str | None:
    """Download the pending rows and recount them. Returns `ImportResult.incomplete`."""
    from candidate_data.ingest.download import download_pending

    incomplete = download_pending(request.dataset, request.options, counts.pending_ids).incomplete
    rows = request.dataset.snapshot().stored.select(["id", "state", "reason"])
    rows = rows.filter(is_in(rows["id"], counts.pending_ids))
    counts.states["pending"] = 0
    counts.states.update(rows["state"].to_pylist())
    counts.reasons.update(rows["reason"].drop_null().to_pylist())
    return incomplete
