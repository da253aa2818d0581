"""Takedowns: the tombstone is committed first, then the content is deleted from every file."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from candidate_data.dataset import Dataset, Snapshot, Writer, compute_row_id
from candidate_data.dataset.catalog import edit_catalog
from candidate_data.dataset.columns import equals, is_in, to_mask
from candidate_data.dataset.files import FileRef, store_table
from candidate_data.dataset.origins import Origins
from candidate_data.dataset.shards import open_shard, store_shard
from candidate_data.dataset.tombstones import ATTACHMENT, Tombstones
from candidate_data.ingest.crawl_database import CRAWL_SOURCES, erase_titles
from candidate_data.progress import track_progress

CONTENT_HASHES = ("content_sha256", "source_sha256")


def expand_tombstones(snapshot: Snapshot, requested: Tombstones) -> Tombstones:
    """`requested`, plus the values that identify the matching rows' content under any name."""
    rows = snapshot.merged
    row_mask = requested.get_mask(rows)
    is_crawled = is_in(rows["source"], CRAWL_SOURCES)
    # Another size of a crawled photo has another URL and other bytes, but the same page.
    row_mask |= is_crawled & is_in(rows["page_url"], rows["page_url"].filter(row_mask & is_crawled))
    for name in CONTENT_HASHES:
        row_mask |= is_in(rows[name], rows[name].filter(row_mask))
    matches = rows.filter(row_mask)
    identifiers = Tombstones.from_columns(matches, ("id", *CONTENT_HASHES))
    urls = Tombstones.from_columns(matches.filter(_get_download_mask(snapshot, matches)), ("url",))
    urls |= Tombstones.from_columns(rows.filter(row_mask & is_crawled), ("page_url",))
    # A URL that other stored content has too does not identify an image.
    other_rows = rows.select(["url", "page_url"]).filter(~row_mask & equals(rows["state"], "kept"))
    return requested | identifiers | urls.exclude_rows(other_rows)


def _get_download_mask(snapshot: Snapshot, rows: pa.Table) -> np.ndarray:
    """Whether `url` is the address of each row's content, as opposed to a page that it cites."""
    # The id of a download hashes its URL. An update changes the other hashed columns but not the
    # id, so it records the answer. Received rows and those of release 0.2.0 have no such record.
    is_recorded = to_mask(Origins(snapshot).get_column(rows["id"], "is_download"))
    columns = (rows[name].to_pylist() for name in ("id", "url", "source", "source_id", "label"))
    hashes_url = [
        id == compute_row_id(source, source_id, label, url or "")
        for id, url, source, source_id, label in zip(*columns, strict=True)
    ]
    return is_recorded | is_in(rows["source"], CRAWL_SOURCES) | np.array(hashes_url, bool)


def apply_takedown(dataset: Dataset, writer: Writer, tombstones: Tombstones) -> None:
    """Idempotent: it also finishes a takedown that was interrupted."""
    writer.commit()
    writer.tombstones |= tombstones
    dataset.store_attachment(ATTACHMENT, writer.tombstones.to_table())

    snapshot = dataset.snapshot()
    if not snapshot.stored.equals(snapshot.merged):
        (dataset.path / "report.html").unlink(missing_ok=True)  # It holds thumbnails.
        rows, shards = _repack_shards(snapshot)
        part = store_table(dataset.path, "parts", rows)
        with edit_catalog(dataset.path) as catalog:
            catalog.parts, catalog.shards = [part], shards
    writer.delete_unreferenced_files()
    for entry in dataset.cache_dir.glob("*"):
        if entry.is_file():
            entry.unlink()
        elif entry.name != "shards":  # Deleted with their shards. Others may hold any content.
            shutil.rmtree(entry)
    erase_titles(snapshot)


def _repack_shards(snapshot: Snapshot) -> tuple[pa.Table, list[FileRef]]:
    """The rows and shards, with only the images that a row points to."""
    rows = snapshot.stored
    names = pa.array([shard.path for shard in snapshot.catalog.shards], rows["shard"].type)
    shard_of_row = pc.fill_null(pc.index_in(rows["shard"], names), len(names)).to_numpy().copy()
    slots = pc.fill_null(rows["slot"], 0).to_numpy().copy()
    order = np.argsort(shard_of_row, kind="stable")
    starts = np.searchsorted(shard_of_row[order], np.arange(1, len(names) + 1))
    packed: list[FileRef | None] = []
    with track_progress("Rewriting shards", len(names)) as bar:
        for shard, row_indices in zip(
            snapshot.catalog.shards, np.split(order, starts), strict=False
        ):
            used_slots, slots[row_indices] = np.unique(slots[row_indices], return_inverse=True)
            if 0 < len(used_slots) < shard.rows:
                images = open_shard(snapshot.path / shard.path).take(used_slots)
                shard = store_shard(snapshot.path, images.to_pylist())
            packed.append(shard if len(used_slots) else None)
            bar.advance()
    paths = pa.array([shard and shard.path for shard in (*packed, None)], names.type)
    rows = rows.drop_columns(["shard", "slot"]).append_column("shard", paths.take(shard_of_row))
    rows = rows.append_column("slot", pa.array(slots, pa.int32(), mask=shard_of_row == len(names)))
    return rows, list(dict.fromkeys(filter(None, packed)))
