"""From a source's items to rows."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import repeat, zip_longest
from typing import Any

import pyarrow.compute as pc

from candidate_data.dataset import Row, Snapshot, Writer, compute_row_id
from candidate_data.dataset.columns import equals, is_in
from candidate_data.dataset.origins import Origin, make_origin
from candidate_data.errors import InputError
from candidate_data.images import Fit, StoredImage, UnreadableImageError, prepare_image
from candidate_data.images.thread_pool import map_images
from candidate_data.ingest.loading import LoadedItem, get_file_title, load_item
from candidate_data.ingest.row_matching import Entry
from candidate_data.progress import track_progress
from candidate_data.readers import Contents, Item
from candidate_data.reasons import Reason

BATCH_ROWS = 512
BATCH_BYTES = 2**25
MAX_REJECTION_DETAILS = 20


@dataclass
class ItemCounts:
    """Every item is counted once: as a repeat, as known, or by the state of its new row."""

    repeats: int = 0
    known: int = 0
    added: Counter[str] = field(default_factory=Counter)
    rejected: Counter[str] = field(default_factory=Counter)
    rejections: list[str] = field(default_factory=list)  # The first few, by name.
    pending_ids: list[str] = field(default_factory=list)
    origins: dict[str, Origin] = field(default_factory=dict)  # Of new rows, without `entries`.


def store_items(
    writer: Writer,
    snapshot: Snapshot,
    contents: Contents,
    name: str,
    labels: Mapping[str, str],
    entries: Sequence[Entry] | None,
    size: int | None = None,
    fit: Fit = "keep",
) -> ItemCounts:
    """Add the items that `before` lacks. `labels` gives the dataset's name for a source label.

    `entries` has each item's row id and label, if the source was compared with stored rows.
    """
    stored_keywords = _get_stored_keywords(snapshot, None if contents.keeps_ids else name)
    if entries is not None and all(_is_stored(entry, stored_keywords) for entry in entries):
        known_count = len({entry.id for entry in entries})
        return ItemCounts(known=known_count, repeats=len(entries) - known_count)
    counts = ItemCounts()
    with track_progress(f"Reading {name}", contents.item_count) as bar:
        fresh = _iter_new_rows(
            writer, stored_keywords, contents, name, labels, entries, counts, bar.advance
        )
        for row, outcome in decode_rows(fresh, size, fit):
            _store_row(writer, row, outcome, counts)
    return counts


def decode_rows(
    rows: Iterator[tuple[Row, LoadedItem]], size: int | None = None, fit: Fit = "keep"
) -> Iterator[tuple[Row, StoredImage | UnreadableImageError | None]]:
    for batch in _iter_batches(rows):
        raw = [loaded.data or b"" for _, loaded in batch if _needs_decoding(loaded, size)]
        decoded = iter(map_images(partial(_try_prepare, size=size, fit=fit), raw))
        for row, loaded in batch:
            outcome = next(decoded) if _needs_decoding(loaded, size) else loaded.image
            yield row, loaded.error or outcome


def _is_stored(entry: Entry, stored_keywords: Mapping[str, tuple[str, ...]]) -> bool:
    keywords = stored_keywords.get(entry.id)
    return keywords is not None and (not entry.keywords or set(entry.keywords).issubset(keywords))


def _iter_new_rows(
    writer: Writer,
    stored_keywords: Mapping[str, tuple[str, ...]],
    contents: Contents,
    name: str,
    labels: Mapping[str, str],
    entries: Sequence[Entry] | None,
    counts: ItemCounts,
    advance: Callable[[], None],
) -> Iterator[tuple[Row, LoadedItem]]:
    def read_item(item: Item, entry: Entry | None) -> tuple[Row, LoadedItem]:
        loaded = load_item(item)
        return item.row or create_row(loaded, name, labels, entry), loaded

    seen: dict[str, tuple[str, ...]] = {}
    for item, entry in _pair_items(contents, entries, name):
        advance()
        result = None
        if entry is None:
            result = read_item(item, None)
            id = result[0].id
        else:  # Its content was hashed already, and is read again only if it must be stored.
            id = entry.id
        earlier = seen.get(id, stored_keywords.get(id))
        if earlier is None:
            seen[id] = item.keywords
            if entry is None:
                counts.origins[id] = make_origin(item.key, item.source_id, item.is_download)
            yield result or read_item(item, entry)
            continue
        if id in seen:
            counts.repeats += 1
        else:
            counts.known += 1
        seen[id] = earlier
        if not set(item.keywords).issubset(earlier):
            seen[id] = earlier + item.keywords
            row, _ = result or read_item(item, entry)
            # A pending version adds its keywords, and changes nothing else.
            writer.add_row(replace(row, state="pending", reason=Reason.NOT_DOWNLOADED))


def _pair_items(
    contents: Contents, entries: Sequence[Entry] | None, name: str
) -> Iterator[tuple[Item, Entry | None]]:
    if entries is None:
        yield from zip(contents.iter_items(), repeat(None))
        return
    for item, entry in zip_longest(contents.iter_items(), entries):
        if (
            item is None
            or entry is None
            or (item.row is None and item.source_id != entry.source_id)
        ):
            raise InputError(f"{name} changed while it was being read. Import it again.")
        yield item, entry


def _get_stored_keywords(snapshot: Snapshot, source: str | None) -> dict[str, tuple[str, ...]]:
    """The keywords of each row that needs no second reading."""
    rows = snapshot.stored.select(["id", "keywords", "state", "reason", "source"])
    # A file that was missing may be there now, and a private address may be allowed now.
    retried = is_in(rows["reason"], (Reason.MISSING, Reason.PRIVATE_ADDRESS))
    rows = rows.filter(~equals(rows["state"], "pending") & ~retried)
    if source is not None:
        rows = rows.filter(pc.equal(rows["source"], source))
    return dict(zip(rows["id"].to_pylist(), map(tuple, rows["keywords"].to_pylist()), strict=True))


def create_row(
    loaded: LoadedItem, name: str, labels: Mapping[str, str], entry: Entry | None = None
) -> Row:
    item = loaded.item
    fields: dict[str, Any] = dict(item.provenance)
    if item.url:
        fields |= {"url": item.url, "state": "pending", "reason": Reason.NOT_DOWNLOADED}
    elif item.text is not None and not item.text.strip():
        fields |= {"state": "rejected", "reason": Reason.EMPTY_TEXT}
    elif loaded.data is not None:
        fields["source_sha256"] = loaded.identity
    elif loaded.error:
        fields["title"] = get_file_title(item)
    label = entry.label if entry else labels.get(item.label or "")
    id = entry.id if entry else compute_row_id(name, item.source_id, label, loaded.identity)
    return Row(id, label, name, item.source_id, item.keywords, text=item.text, **fields)


def _iter_batches(rows: Iterator[tuple[Row, LoadedItem]]) -> Iterator[list[tuple[Row, LoadedItem]]]:
    batch, byte_count = [], 0
    for row, loaded in rows:
        batch.append((row, loaded))
        byte_count += len(loaded.data or b"")
        if len(batch) >= BATCH_ROWS or byte_count >= BATCH_BYTES:
            yield batch
            batch, byte_count = [], 0
    yield batch


def _needs_decoding(loaded: LoadedItem, size: int | None) -> bool:
    return loaded.data is not None and (loaded.image is None or size is not None)


def _try_prepare(data: bytes, size: int | None, fit: Fit) -> StoredImage | UnreadableImageError:
    try:
        return prepare_image(data, size, fit)
    except UnreadableImageError as error:
        return error


def _store_row(
    writer: Writer, row: Row, outcome: StoredImage | UnreadableImageError | None, counts: ItemCounts
) -> None:
    image = outcome if isinstance(outcome, StoredImage) else None
    if isinstance(outcome, UnreadableImageError) and row.state == "kept":
        row = replace(row, state="rejected", reason=outcome.reason, content_sha256=None)
        if len(counts.rejections) < MAX_REJECTION_DETAILS:
            counts.rejections.append(f"{row.source_id}: {outcome.detail}")
    if not writer.add_row(row, image):
        row = replace(row, state="rejected", reason=Reason.REMOVED)
    counts.added[row.state] += 1
    if row.state == "pending":
        counts.pending_ids.append(row.id)
    elif row.state == "rejected":
        counts.rejected[str(row.reason)] += 1
