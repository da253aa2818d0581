"""Tombstones: the ids, URLs, owners, keywords and hashes of rows that `remove` has deleted."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from candidate_data.dataset.catalog import Catalog, load_attachment
from candidate_data.dataset.columns import has_keyword, is_in, set_columns
from candidate_data.dataset.schema import Row
from candidate_data.reasons import Reason

ATTACHMENT = "tombstones"
SCHEMA = pa.schema({"field": pa.string(), "value": pa.string()})
# Null in a removed row. It keeps its id, label and source, so that row counts stay complete.
ERASED_COLUMNS = ("content_sha256", "width", "height", "text", "title", "shard", "slot")


class Tombstones:
    """Banned values by field, which is a column name or `keyword`."""

    def __init__(self, banned: dict[str, set[str]] | None = None) -> None:
        self.banned = {field: values for field, values in (banned or {}).items() if values}

    @classmethod
    def load(cls, root: Path, catalog: Catalog) -> "Tombstones":
        banned: dict[str, set[str]] = {}
        for entry in load_attachment(root, catalog, ATTACHMENT, SCHEMA).to_pylist():
            banned.setdefault(entry["field"], set()).add(entry["value"])
        return cls(banned)

    @classmethod
    def from_columns(cls, rows: pa.Table, fields: Iterable[str]) -> "Tombstones":
        return cls({field: set(rows[field].drop_null().to_pylist()) for field in fields})

    def exclude_rows(self, rows: pa.Table) -> "Tombstones":
        """These tombstones without the values that match any of `rows`."""
        remaining = {}
        for field, values in self.banned.items():
            column = pc.list_flatten(rows["keywords"]) if field == "keyword" else rows[field]
            remaining[field] = values - set(column.filter(is_in(column, values)).to_pylist())
        return Tombstones(remaining)

    def __or__(self, other: "Tombstones") -> "Tombstones":
        unions = {f: values | self.banned.get(f, set()) for f, values in other.banned.items()}
        return Tombstones(self.banned | unions)

    def to_table(self) -> pa.Table:
        entries = sorted((f, value) for f, values in self.banned.items() for value in values)
        return pa.Table.from_pylist([{"field": f, "value": v} for f, v in entries], SCHEMA)

    def matches_row(self, row: Row) -> bool:
        return any(
            not values.isdisjoint(row.keywords if field == "keyword" else (getattr(row, field),))
            for field, values in self.banned.items()
        )

    def get_mask(self, rows: pa.Table) -> np.ndarray:
        """`matches_row` for each of `rows`."""
        row_mask = np.zeros(rows.num_rows, bool)
        for field, values in self.banned.items():
            is_keyword = field == "keyword"
            row_mask |= has_keyword(rows, values) if is_keyword else is_in(rows[field], values)
        return row_mask


def erase_rows(rows: pa.Table, removed: np.ndarray) -> pa.Table:
    """Turn the `removed` rows of a part into rejected rows without content."""
    if not removed.any():
        return rows
    values = {"state": "rejected", "reason": Reason.REMOVED.value, **dict.fromkeys(ERASED_COLUMNS)}
    columns = {
        name: pc.if_else(removed, pa.scalar(value, rows[name].type), rows[name])
        for name, value in values.items()
    }
    return set_columns(rows, **columns)
