"""Reads a source's items, and the stored rows, as entries that can be matched."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from candidate_data.dataset import Snapshot, compute_row_id
from candidate_data.dataset.columns import TEXT
from candidate_data.dataset.history_merge import select_withdrawn_rows
from candidate_data.dataset.origins import Origins
from candidate_data.dataset.schema import to_rows
from candidate_data.dataset.writer import require_kind
from candidate_data.ingest.loading import get_file_title, load_item
from candidate_data.ingest.request import ImportRequest
from candidate_data.ingest.row_matching import UNREAD_PREFIX, Entry
from candidate_data.ingest.source_identity import RowGroup
from candidate_data.readers import Item
from candidate_data.reasons import Reason

# Not `url` or `title`, which identify a download and an unread file.
CORRECTED_COLUMNS = ("license", "owner", "page_url")
_UNREAD_REASONS = (Reason.MISSING, Reason.UNREADABLE, Reason.TOO_LARGE, Reason.REMOVED)
_REMOVED_TEXT = "removed"  # The identity of every removed text: its row has no hash any more.


def read_entries(snapshot: Snapshot, request: ImportRequest) -> list[Entry]:
    """One for each item. Repeated items share one object."""
    removed_hashes = snapshot.tombstones.banned.get("content_sha256", set())
    stored_kind = snapshot.catalog.kind
    distinct: dict[str, Entry] = {}
    entries = []
    for item in request.contents.track_items(f"Comparing {request.name}"):
        entry = _create_entry(item, request)
        if item.text is not None and entry.identity in removed_hashes:
            entry.identity = _REMOVED_TEXT
        if item.row:
            entry.provenance = {name: getattr(item.row, name) for name in CORRECTED_COLUMNS}
        else:
            require_kind(snapshot.path, stored_kind, "image" if item.text is None else "text")
            entry.provenance = item.provenance or None
        entry = distinct.setdefault(entry.id, entry)
        if item.keywords:
            entry.keywords = tuple({*entry.keywords, *item.keywords})
        entries.append(entry)
    return entries


def read_withdrawn(snapshot: Snapshot, request: ImportRequest) -> dict[str, Entry]:
    """By id, the received rows that the source omits for a stated reason."""
    history = request.contents.history
    rows = to_rows(select_withdrawn_rows(snapshot, history)) if history else ()
    return {row.id: _create_entry(Item.from_row(row), request) for row in rows}


def _create_entry(item: Item, request: ImportRequest) -> Entry:
    if row := item.row:
        return Entry(row.id, row.source_id, row.label, row.id, item.key, reason=row.reason)
    identity, title = load_item(item).identity, get_file_title(item)
    label = request.labels.get(item.label or "")
    id = compute_row_id(request.name, item.source_id, label, identity)
    identity = identity or f"{UNREAD_PREFIX}{title or ''}"
    return Entry(id, item.source_id, label, identity, item.key, title, is_download=item.is_download)


def read_rows(
    snapshot: Snapshot,
    origins: Origins,
    table: pa.Table,
    entries: Sequence[Entry],
    request: ImportRequest,
) -> list[RowGroup]:
    """The rows of `table`. One that several sources list is in the group of each."""
    keeps_ids = request.contents.keeps_ids
    urls = {entry.identity for entry in entries if entry.is_download}
    is_text = snapshot.kind == "text"
    names = ["id", "source", "source_id", "label", "title", "reason", "url"]
    names.append("content_sha256" if is_text else "source_sha256")
    indices = pa.table({"id": table["id"].cast(TEXT), "index": np.arange(len(table))})
    listings = indices.join(origins.table, "id")
    listings = listings.sort_by([("index", "ascending"), ("location", "ascending")])
    columns = table.select(names).take(listings["index"]).columns
    columns += listings.select(["location", "key", "is_download"]).columns
    groups = defaultdict(list)
    for id, name, source_id, label, title, reason, url, sha256, index, key, is_download in zip(
        *(column.to_pylist() for column in columns), strict=True
    ):
        if keeps_ids:
            identity = id
        elif is_text:
            identity = sha256 or _REMOVED_TEXT
        elif url in urls:
            identity = url
        elif sha256 is None and reason in _UNREAD_REASONS:
            identity = f"{UNREAD_PREFIX}{title or ''}"
        else:
            identity = sha256 or url or id
        key = key or source_id
        row = Entry(id, source_id, label, identity, key, title, reason, bool(is_download))
        groups[request.name if keeps_ids else name, index].append(row)
    return [
        RowGroup(name, None if index is None else origins.locations[index], rows)
        for (name, index), rows in groups.items()
    ]
