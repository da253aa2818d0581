import pyarrow.compute as pc

from candidate_data.commands.declaration import command
from candidate_data.commands.remove.options import RemoveOptions
from candidate_data.commands.remove.result import RemoveResult
from candidate_data.dataset import Dataset, Snapshot
from candidate_data.dataset.columns import equals
from candidate_data.dataset.tombstones import Tombstones
from candidate_data.dataset.upgrade import upgrade_rows
from candidate_data.errors import InputError
from candidate_data.ingest.takedowns import apply_takedown, expand_tombstones
from candidate_data.readers.labels import normalize_label


@command(RemoveOptions)
def remove(dataset: Dataset, options: RemoveOptions) -> RemoveResult:
    upgrade_rows(dataset)  # An earlier decoder gave different images one content hash.
    snapshot = dataset.snapshot()
    requested = _build_tombstones(snapshot, options)
    was_removed = equals(snapshot.stored["reason"], "removed")
    row_mask = expand_tombstones(snapshot, requested).get_mask(snapshot.merged) & ~was_removed
    if options.confirm:
        action = f"Remove {row_mask.sum():,} rows permanently"
        options.confirm(f"{action}, and reject them in later crawls and imports?")
    with dataset.open_writer() as writer:
        apply_takedown(dataset, writer, expand_tombstones(dataset.snapshot(), requested))
    after = dataset.snapshot()
    removed_count = int(equals(after.stored["reason"], "removed").sum() - was_removed.sum())
    return RemoveResult(removed_count, [run.path.name for run in after.runs() if run.stale])


def _build_tombstones(snapshot: Snapshot, options: RemoveOptions) -> Tombstones:
    given = options.ids, options.urls, options.owners, options.keywords
    if not any(given):
        raise InputError("No rows are selected. Give --id, --url, --owner or --keyword.")
    ids, urls, owners, keywords = ({value.strip() for value in values} for values in given)
    for id in ids:
        snapshot.get_row_index(id)  # Raises for an unknown id.
    urls = {url.rstrip("/") + suffix for url in urls for suffix in ("", "/")}
    normalized = set(map(normalize_label, keywords))
    stored_keywords = pc.unique(pc.list_flatten(snapshot.stored["keywords"])).to_pylist()
    keywords |= {keyword for keyword in stored_keywords if normalize_label(keyword) in normalized}
    banned = {"id": ids, "url": urls, "page_url": urls, "owner": owners, "keyword": keywords}
    return Tombstones(banned)
