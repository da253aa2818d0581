"""The rows that a detector compares, and the pairs of rows that come from one file."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from candidate_data.dataset import Snapshot
from candidate_data.dataset.columns import equals, is_in


@dataclass(frozen=True)
class UniqueContentRows:
    """Kept rows of a snapshot, one for each content, in the order of their hashes."""

    snapshot: Snapshot
    rows: pa.Table

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot, excluded: np.ndarray | None = None) -> Self:
        rows = snapshot.stored.select(["id", "content_sha256", "state", "shard", "slot"])
        is_kept = equals(rows["state"], "kept")
        rows = rows.filter(is_kept if excluded is None else is_kept & ~excluded)
        distinct = pc.unique(rows["content_sha256"]).sort()
        return cls(snapshot, rows.take(pc.index_in(distinct, rows["content_sha256"])))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def hashes(self) -> pa.ChunkedArray:
        return self.rows["content_sha256"]


def find_same_file_pairs(snapshot: Snapshot, test: Snapshot) -> pa.Table:
    """The `content_sha256` and `test_sha256` of each file that was stored at two sizes."""
    test_keys = _list_keys(test).rename_columns(["test_sha256", "key"])
    keys = _list_keys(snapshot)
    keys = _drop_duplicates(keys.filter(is_in(keys["key"], test_keys["key"])))
    pairs = keys.join(_drop_duplicates(test_keys), "key", join_type="inner").drop_columns("key")
    return _drop_duplicates(pairs.filter(pc.field("content_sha256") != pc.field("test_sha256")))


def _list_keys(snapshot: Snapshot) -> pa.Table:
    """Each kept content under both its hashes: an array's `source_sha256` is a content hash."""
    rows = snapshot.stored.select(["content_sha256", "source_sha256"])
    rows = rows.filter(equals(snapshot.stored["state"], "kept"))
    return pa.concat_tables(
        pa.table({"content_sha256": rows["content_sha256"], "key": keys}) for keys in rows.columns
    )


def _drop_duplicates(table: pa.Table) -> pa.Table:
    return table.group_by(table.column_names, use_threads=False).aggregate([])
