"""The searches in `crawl.sqlite`, with their windows and listed photos. `WorkQueue` commits."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, fields
from typing import NamedTuple

from candidate_data.ingest.crawl_database import WINDOW_COLUMNS
from candidate_data.services.protocol import Search, Window, WindowResult


class Candidate(NamedTuple):
    hit_id: int
    photo_id: str
    upload_time: int
    is_selected: bool


class SearchStore:
    def __init__(self, db: sqlite3.Connection, source: str, dates: Window) -> None:
        self._db = db
        self._source = source
        self._dates = dates.first, dates.last

    def open_search(self, scope: str, label: str, keyword: str, term: str) -> Search:
        """Find or create a search. Open the windows that need a requery, and any for new dates."""
        query = """INSERT OR IGNORE INTO searches (scope, source, label, keyword, term)
            VALUES (?, ?, ?, ?, ?)"""
        self._db.execute(query, (scope, self._source, label, keyword, term))
        query = """SELECT id, label, keyword, term, listed, careful, depth FROM searches
            WHERE (scope, label, term) = (?, ?, ?)"""
        search = Search(*self._db.execute(query, (scope, label, term)).fetchone())
        query = "UPDATE windows SET state = 'open' WHERE search = ? AND state = 'doubted'"
        self._db.execute(query, (search.id,))
        query = "SELECT first, last FROM spans WHERE search = ? ORDER BY first"
        covered = self._db.execute(query, (search.id,)).fetchall()
        for first, last in _find_gaps(*self._dates, covered):
            self._db.execute("INSERT INTO spans VALUES (?, ?, ?, NULL)", (search.id, first, last))
            self._open_windows(search, [Window(first, last)])
        return search

    def list_others(self, current: Sequence[Search]) -> list[Search]:
        """The latest search of each keyword and source that only earlier runs requested."""
        current_keys = {(self._source, search.label, search.term) for search in current}
        query = """SELECT source, max(id), label, keyword, term, listed, careful, depth
            FROM searches GROUP BY source, label, term ORDER BY 2"""
        searches = ((source, Search(*values)) for source, *values in self._db.execute(query))
        return [s for source, s in searches if (source, s.label, s.term) not in current_keys]

    def get_next_window(
        self, search: Search, max_depth: int | None = None
    ) -> tuple[int, Window] | None:
        query = f"""SELECT rowid, {WINDOW_COLUMNS} FROM windows WHERE search = ? AND state = 'open'
            AND last >= ? AND first <= ? AND depth <= coalesce(?, depth) ORDER BY rowid DESC"""
        record = self._db.execute(query, (search.id, *self._dates, max_depth)).fetchone()
        return record and (record[0], Window(*record[1:]))

    def get_listed_times(self, search: Search, window: Window) -> dict[str, int]:
        query = "SELECT photo, uploaded FROM hits WHERE search = ? AND uploaded BETWEEN ? AND ?"
        return dict(self._db.execute(query, (search.id, window.first, window.last)))

    def record_result(
        self, search: Search, window_id: int, window: Window, result: WindowResult
    ) -> None:
        query = f"INSERT OR IGNORE INTO hits VALUES ({search.id}, ?, ?, ?, ?, ?, ?, ?, ?, 0)"
        search.listed_count += self._db.executemany(query, result.photos).rowcount
        search.pagination_unreliable |= result.pagination_unreliable
        self.save_search(search)
        query = """UPDATE spans SET reported = max(?, coalesce(reported, 0))
            WHERE (search, first, last) = (?, ?, ?)"""
        self._db.execute(query, (result.reported_count, search.id, window.first, window.last))
        if result.missing_count or result.needs_requery:
            state = "doubted" if result.needs_requery else "short"
            query = "UPDATE windows SET state = ?, missing = ? WHERE rowid = ?"
            self._db.execute(query, (state, result.missing_count, window_id))
        else:
            self._db.execute("DELETE FROM windows WHERE rowid = ?", (window_id,))
        self._open_windows(search, result.children[::-1])

    def save_search(self, search: Search) -> None:
        self._db.execute(
            "UPDATE searches SET listed = ?, careful = ?, depth = ? WHERE id = ?",
            (search.listed_count, search.pagination_unreliable, search.depth, search.id),
        )

    def get_reported_count(self, search: Search) -> int:
        query = "SELECT total(reported) FROM spans WHERE search = ? AND last >= ? AND first <= ?"
        return int(self._db.execute(query, (search.id, *self._dates)).fetchone()[0])

    def list_candidates(self, search: Search) -> list[Candidate]:
        query = """SELECT rowid, photo, uploaded, taken FROM hits
            WHERE search = ? AND uploaded BETWEEN ? AND ? AND problem IS NULL"""
        return list(map(Candidate._make, self._db.execute(query, (search.id, *self._dates))))

    def _open_windows(self, search: Search, windows: Iterable[Window]) -> None:
        query = f"INSERT INTO windows VALUES ({search.id}, 'open', 0{', ?' * len(fields(Window))})"
        self._db.executemany(query, map(astuple, windows))


def _find_gaps(first: int, last: int, covered: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    for start, end in [*covered, (last + 1, last + 1)]:
        if first < start and first <= last:
            yield first, min(start - 1, last)
        first = max(first, end + 1)
