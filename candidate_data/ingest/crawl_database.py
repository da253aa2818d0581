"""`crawl.sqlite`: its schema, its connection, and the erasure of removed titles."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import fields
from pathlib import Path

from candidate_data.dataset import Snapshot
from candidate_data.dataset.columns import equals, is_in
from candidate_data.errors import CandidateDataError
from candidate_data.reasons import Reason
from candidate_data.services.protocol import Window

DATABASE_NAME = "crawl.sqlite"
CRAWL_SOURCES = ("flickr", "commons")
WINDOW_COLUMNS = ", ".join(field.name for field in fields(Window))

_SCHEMA = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA cache_size = -65536;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS searches (
    id INTEGER PRIMARY KEY, scope TEXT, source TEXT, label TEXT, keyword TEXT, term TEXT,
    listed INT DEFAULT 0, careful INT DEFAULT 0, depth INT DEFAULT 1, UNIQUE (scope, label, term));
-- Every date range that was requested, with the service's total.
CREATE TABLE IF NOT EXISTS spans (search INT, first INT, last INT, reported INT);
CREATE INDEX IF NOT EXISTS spans_of_search ON spans (search);
-- `state` is open, short (of its total) or doubted (needs a requery). Complete ones are deleted.
CREATE TABLE IF NOT EXISTS windows (search INT, state TEXT, missing INT, {WINDOW_COLUMNS});
CREATE INDEX IF NOT EXISTS windows_by_state ON windows (search, state);
CREATE TABLE IF NOT EXISTS hits (
    search INT, photo TEXT, uploaded INT, problem TEXT, url TEXT, page_url TEXT, owner TEXT,
    license TEXT, title TEXT, taken INT DEFAULT 0, UNIQUE (search, photo));
CREATE INDEX IF NOT EXISTS hits_by_date ON hits (search, uploaded);
CREATE INDEX IF NOT EXISTS untaken_hits ON hits (search, uploaded) WHERE NOT taken;
-- The download queue, in the order of `place`.
CREATE TABLE IF NOT EXISTS items (
    place INTEGER PRIMARY KEY AUTOINCREMENT, source TEXT, label TEXT, photo TEXT, hit INT,
    state TEXT, reason TEXT, UNIQUE (source, label, photo));
CREATE TABLE IF NOT EXISTS parts_seen (path TEXT PRIMARY KEY);
"""


@contextmanager
def open_crawl_database(root: Path) -> Iterator[sqlite3.Connection]:
    path = root / DATABASE_NAME
    try:
        with closing(sqlite3.connect(path, check_same_thread=False)) as db:
            db.executescript(_SCHEMA)
            yield db
    except sqlite3.DatabaseError as error:
        remedy = "Check that the disk has free space and is writable, then run the command again."
        if not isinstance(error, sqlite3.OperationalError):
            remedy = "Delete it and crawl again: that repeats the searches, but no download."
        raise CandidateDataError(f"Cannot use {path} ({error}). {remedy}") from None


def erase_titles(snapshot: Snapshot) -> None:
    """Erase the titles of removed rows, and of listed photos that match a tombstone.

    Their URLs and owners stay, as in the manifest: a later crawl needs them to match tombstones.
    """
    if not (snapshot.path / DATABASE_NAME).exists():
        return
    rows = snapshot.stored.select(["source", "source_id", "reason"])
    is_removed = equals(rows["reason"], Reason.REMOVED)
    rows = rows.filter(is_removed & is_in(rows["source"], CRAWL_SOURCES))
    banned = {
        column: list(snapshot.tombstones.banned.get(column, ()))
        for column in ("url", "page_url", "owner", "keyword")
    }
    banned["source || photo"] = [row["source"] + row["source_id"] for row in rows.to_pylist()]
    is_banned = " OR ".join(f"{column} IN (SELECT value FROM json_each(?))" for column in banned)
    with open_crawl_database(snapshot.path) as db:
        db.execute(
            f"""UPDATE hits SET title = NULL WHERE rowid IN (SELECT hits.rowid
            FROM hits JOIN searches ON id = search WHERE title IS NOT NULL AND ({is_banned}))""",
            list(map(json.dumps, banned.values())),
        )
        db.commit()
        # Pages may hold stale copies of a row. No hit is ever deleted, so their rowids stay.
        db.execute("VACUUM")
