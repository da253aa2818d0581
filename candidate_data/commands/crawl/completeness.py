"""Counts each keyword's collected and unreachable photos."""

import sqlite3
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

import pyarrow as pa

from candidate_data.commands.crawl.result import KeywordCount
from candidate_data.dataset import Dataset
from candidate_data.reasons import Reason
from candidate_data.services.protocol import Search


def count_keyword_rows(db: sqlite3.Connection, search: Search) -> KeywordCount:
    def fetch_int(query: str) -> int:
        return int(db.execute(query, (search.id,)).fetchone()[0])

    states: Counter[str] = Counter()
    rejected: Counter[str] = Counter()
    for search_reason, state, reason, count in db.execute(
        """SELECT problem, state, reason, count(*) FROM hits JOIN searches ON id = search
        LEFT JOIN items USING (source, label, photo) WHERE search = ? AND taken GROUP BY 1, 2, 3""",
        (search.id,),
    ):
        states["rejected" if search_reason else state] += count
        if search_reason or state == "rejected":
            rejected[reason if reason == Reason.REMOVED else search_reason or reason] += count
    listed = search.listed_count
    reported = fetch_int("SELECT total(reported) FROM spans WHERE search = ?") or listed
    unlisted = reported - listed
    missing = fetch_int("SELECT total(missing) FROM windows WHERE search = ? AND state != 'open'")
    is_open = fetch_int("SELECT count(*) FROM windows WHERE search = ? AND state = 'open'")
    # Neighbouring windows may miss the same photos, so the overall total is more accurate.
    if unlisted > 0:
        missing = min(missing, unlisted) if is_open else unlisted
    return KeywordCount(
        class_name=search.label,
        keyword=search.keyword,
        reported=reported,
        found=states.total(),
        kept=states["kept"],
        rejected=dict(rejected.most_common()),
        pending=states["pending"],
        unreachable=missing,
        not_taken=listed - states.total() + (max(unlisted - missing, 0) if is_open else 0),
    )


def attach_completeness(dataset: Dataset, counts: Sequence[KeywordCount], finished: bool) -> None:
    """For `status` and `report`. `rejected` is a list of (reason, rows) there."""
    types = {"class_name": pa.string(), "keyword": pa.string()}
    types["rejected"] = pa.map_(pa.string(), pa.int64())
    schema = pa.schema({name: types.get(name, pa.int64()) for name in KeywordCount.__annotations__})
    table = pa.Table.from_pylist([asdict(count) for count in counts], schema)
    dataset.store_attachment("completeness", table, {"finished": finished})
