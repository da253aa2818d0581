"""Duplicate groups and content hashes of a DataFrame of rows."""

import hashlib

import numpy as np
import pandas as pd
import pyarrow as pa

from candidate_data.dataset.columns import TEXT, join_keys

_HASHED_COLUMNS = ("id", "content_sha256", "label", "label_verdict", "group")
_HASH_BATCH_ROWS = 65_536


def get_duplicate_groups(rows: pd.DataFrame) -> np.ndarray:
    """An (N,) number for each row, shared by equal content and by known near-copies."""
    return rows["group"].fillna(rows["content_sha256"]).factorize()[0]


def hash_rows(rows: pd.DataFrame, *extra_columns: str) -> str:
    """Changes with the rows, their order, labels or groups."""
    names = [*_HASHED_COLUMNS, *extra_columns]
    digest = hashlib.sha256()
    for start in range(0, len(rows), _HASH_BATCH_ROWS):
        part = rows[names].iloc[start : start + _HASH_BATCH_ROWS]
        lines = join_keys(*(pa.array(part[name], TEXT, from_pandas=True) for name in names))
        digest.update("\0".join(lines.to_pylist()).encode())
    return digest.hexdigest()
