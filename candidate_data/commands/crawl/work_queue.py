"""The download queue in `crawl.sqlite`, kept consistent with the dataset.

Changes are committed only once the dataset holds every row written so far. After a kill, the queue
may therefore be behind the dataset, which `_sync_with_dataset` repairs, but never ahead of it.
"""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from candidate_data.commands.crawl.search_store import SearchStore
from candidate_data.dataset import Row, Writer, compute_row_id
from candidate_data.dataset.catalog import read_catalog
from candidate_data.dataset.columns import equals, is_in
from candidate_data.dataset.files import load_table
from candidate_data.images import StoredImage
from candidate_data.ingest.crawl_database import CRAWL_SOURCES
from candidate_data.reasons import Reason
from candidate_data.services.protocol import Photo, Search, Window

PENDING_BATCH_SIZE = 256
# These apply to one search: another keyword or licence filter may accept the same photo.
_SEARCH_SPECIFIC_REASONS = (Reason.WRONG_TAG, Reason.LICENSE, Reason.NO_DATE, Reason.MISSING)
_NEVER_RETRIED = (Reason.REMOVED, Reason.OPTED_OUT)
# The arguments of `_build_row`, from a join of hits, searches and items.
_ROW_COLUMNS = """searches.source, searches.label, keyword, hits.photo, uploaded, problem,
    url, page_url, owner, license, title"""


class WorkQueue:
    """A hit is a photo that a search has listed. Only hits within `dates` are selected."""

    def __init__(self, db: sqlite3.Connection, writer: Writer, source: str, dates: Window) -> None:
        self._writer = writer
        self._source = source
        self._dates = dates.first, dates.last
        self._commit_count = writer.commit_count
        self._has_uncommitted_rows = self._is_retrying = False
        self.db = db
        self.searches = SearchStore(db, source, dates)
        self._sync_with_dataset()

    def _sync_with_dataset(self) -> None:
        """Copy the final states written since the last checkpoint, also by `import` or `remove`."""
        parts = read_catalog(self._writer.root).parts
        seen = {path for (path,) in self.db.execute("SELECT path FROM parts_seen")}
        start = next((i for i, part in enumerate(parts) if part.path not in seen), len(parts))
        for part in parts[start:]:
            table = load_table(self._writer.root, part)
            table = table.select(["source", "label", "source_id", "state", "reason"])
            is_final = is_in(table["source"], CRAWL_SOURCES) & ~equals(table["state"], "pending")
            table = table.filter(is_final & ~is_in(table["reason"], _SEARCH_SPECIFIC_REASONS))
            for batch in table.to_batches(10_000):
                self._set_states(zip(*batch.to_pydict().values(), strict=True))
        self.commit_checkpoint(force=True)

    def commit_checkpoint(self, force: bool = False) -> None:
        """Call between steps. Without `force`, it commits the dataset only if the writer has."""
        if force or self._writer.commit_count != self._commit_count:
            self._writer.commit()
            self._commit_count, self._has_uncommitted_rows = self._writer.commit_count, False
            parts = [(part.path,) for part in read_catalog(self._writer.root).parts]
            self.db.executemany("INSERT OR IGNORE INTO parts_seen VALUES (?)", parts)
        if not self._has_uncommitted_rows:
            self.db.commit()

    def get_active_photo_ids(self, label: str) -> set[str]:
        """The photos of a class that are kept or pending."""
        query = "SELECT photo FROM items WHERE (source, label) = (?, ?) AND state != 'rejected'"
        return {photo for (photo,) in self.db.execute(query, (self._source, label))}

    def select_all_hits(self, searches: Iterable[Search], without_download: bool = False) -> int:
        """Select every new hit; with `without_download`, only those that need no download."""
        query = """SELECT rowid FROM hits INDEXED BY untaken_hits WHERE search = ?
            AND NOT taken AND uploaded BETWEEN ? AND ?"""
        if without_download:
            query += """ AND (problem IS NOT NULL OR EXISTS (SELECT 1 FROM searches JOIN items
                USING (source, label) WHERE id = hits.search AND items.photo = hits.photo))"""
        queued_count = 0
        for search in searches:
            records = self.db.execute(query, (search.id, *self._dates))
            queued_count += self.select_hits([hit for (hit,) in records])
        return queued_count

    def select_hits(self, hits: Sequence[int]) -> int:
        """Add a row for each of `hits`, and return the number of rows queued for download."""
        hit_query = f"""SELECT {_ROW_COLUMNS}, state, reason, hit FROM hits JOIN searches
            ON id = search LEFT JOIN items USING (source, label, photo) WHERE hits.rowid = ?"""
        queued_count = 0
        for hit in hits:
            *values, state, reason, queued_hit = self.db.execute(hit_query, (hit,)).fetchone()
            row = _build_row(*values)
            if row.state == "rejected" and state is not None:
                continue
            # For a row that is already kept or rejected, this only adds the keyword.
            if not self._add_row(row):
                self._set_states([(*_get_item_key(row), "rejected", Reason.REMOVED)])
            elif row.state == "rejected":
                continue
            elif self._needs_download(row, state, reason, queued_hit):
                values = [*_get_item_key(row), hit, row.state, row.reason]
                self.db.execute("REPLACE INTO items VALUES (NULL, ?, ?, ?, ?, ?, ?)", values)
                queued_count += 1
            elif queued_hit is None:  # `_sync_with_dataset` found it in the dataset.
                query = "UPDATE items SET hit = ? WHERE (source, label, photo) = (?, ?, ?)"
                self.db.execute(query, (hit, *_get_item_key(row)))
        self.db.executemany("UPDATE hits SET taken = 1 WHERE rowid = ?", zip(hits))
        return queued_count

    def list_pending_rows(self, after: int) -> list[tuple[int, Row]]:
        """The rows after the queue index `after`, each with its index."""
        query = f"""SELECT place, reason, {_ROW_COLUMNS}
            FROM items NOT INDEXED JOIN hits ON hits.rowid = hit JOIN searches ON id = search
            WHERE place > ? AND state = 'pending' AND items.source = ? ORDER BY place LIMIT ?"""
        records = self.db.execute(query, (after, self._source, PENDING_BATCH_SIZE))
        return [(index, _build_row(*values, reason=reason)) for index, reason, *values in records]

    def record_download(self, row: Row, image: StoredImage | None = None) -> None:
        is_added = self._add_row(row, image)
        outcome = (row.state, row.reason) if is_added else ("rejected", Reason.REMOVED)
        query = """UPDATE items SET state = ?, reason = ?
            WHERE (source, label, photo) = (?, ?, ?) AND state != 'kept' """
        self.db.execute(query, (*outcome, *_get_item_key(row)))
        self.commit_checkpoint()

    def is_removed(self, row: Row) -> bool:
        return self._writer.tombstones.matches_row(row)

    def redact_removed_title(self, search: Search, photo: Photo) -> Photo:
        is_removed = self._writer.tombstones.banned and self.is_removed(
            _build_row(self._source, search.label, search.keyword, *photo)
        )
        return photo._replace(title=None) if is_removed else photo

    def retry_rejected(self) -> None:
        self._is_retrying = True
        query = """UPDATE items SET state = 'pending', reason = ?
            WHERE state = 'rejected' AND hit IS NOT NULL AND reason NOT IN (?, ?)"""
        self.db.execute(query, (Reason.NOT_DOWNLOADED, *_NEVER_RETRIED))

    def publish_pending(self) -> None:
        """Mark as pending in the dataset the queued rows that it has as rejected."""
        query = "SELECT photo, label, reason FROM items WHERE (source, state) = (?, 'pending')"
        items = self.db.execute(query, (self._source,))
        reasons = {compute_row_id(self._source, *key): reason for *key, reason in items}
        if reasons:
            self.commit_checkpoint(force=True)  # After a kill, the queue must have these rows.
            self._writer.reopen_rejected(reasons)

    def count_by_reason(self, state: str) -> Counter[str]:
        query = "SELECT reason, count(*) FROM items WHERE (source, state) = (?, ?) GROUP BY reason"
        return Counter(dict(self.db.execute(query, (self._source, state))))

    def count_search_rejections(self) -> Counter[str]:
        """The rows that were rejected without a download, by reason."""
        query = """SELECT problem, count(*) FROM (
            SELECT max(problem) AS problem FROM hits JOIN searches ON id = search
            LEFT JOIN items USING (source, label, photo)
            WHERE source = ? AND taken AND problem IS NOT NULL AND state IS NULL
            GROUP BY label, photo) GROUP BY problem"""
        return Counter(dict(self.db.execute(query, (self._source,))))

    def _add_row(self, row: Row, image: StoredImage | None = None) -> bool:
        self._has_uncommitted_rows = True
        if self._writer.add_row(row, image):
            return True
        query = """UPDATE hits SET title = NULL
            WHERE search IN (SELECT id FROM searches WHERE source = ?) AND photo = ?"""
        self.db.execute(query, (row.source, row.source_id))
        return False

    def _needs_download(
        self, row: Row, state: str | None, reason: str | None, queued_hit: int | None
    ) -> bool:
        if state == "pending":
            query = "SELECT url FROM hits WHERE rowid = ?"
            return self.db.execute(query, (queued_hit,)).fetchone()[0] != row.url
        if state == "rejected":
            return self._is_retrying and queued_hit is None and reason not in _NEVER_RETRIED
        return state is None

    def _set_states(self, items: Iterable[tuple]) -> None:
        query = """INSERT INTO items (source, label, photo, state, reason) VALUES (?, ?, ?, ?, ?)
            ON CONFLICT DO UPDATE SET state = excluded.state, reason = excluded.reason"""
        self.db.executemany(query, items)


def _get_item_key(row: Row) -> tuple[str, str | None, str]:
    return row.source, row.label, row.source_id


def _build_row(
    source: str, label: str, keyword: str, *photo_fields: Any, reason: str = Reason.NOT_DOWNLOADED
) -> Row:
    photo = Photo(*photo_fields)
    has_date = photo.rejection_reason != Reason.NO_DATE
    return Row(
        id=compute_row_id(source, photo.id, label),
        label=label,
        source=source,
        source_id=photo.id,
        keywords=(keyword,),
        state="rejected" if photo.rejection_reason else "pending",
        reason=Reason(photo.rejection_reason or reason),
        url=photo.url,
        page_url=photo.page_url,
        owner=photo.owner,
        title=photo.title,
        license=photo.license,
        uploaded_at=datetime.fromtimestamp(photo.upload_time, UTC) if has_date else None,
    )
