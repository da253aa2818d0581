"""Operations on Arrow columns and tables. A mask is a boolean NumPy array."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Column = Any  # pa.Array or pa.ChunkedArray
TEXT = pa.large_string()  # URLs or texts can exceed the 2 GB of a plain string column.
TIMESTAMP = pa.timestamp("us", tz="UTC")


def make_scalar(value: object, dtype: pa.DataType = TEXT) -> pa.Scalar:
    return pa.scalar(value, dtype)


def to_mask(condition: Column) -> np.ndarray:
    """A NumPy mask in which null is False."""
    return pc.fill_null(condition, False).to_numpy(zero_copy_only=False)


def equals(column: Column, value: str) -> np.ndarray:
    return to_mask(pc.equal(column, value))


def is_valid(column: Column) -> np.ndarray:
    return to_mask(pc.is_valid(column))


def is_in(column: Column, values: Column | Collection[str]) -> np.ndarray:
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        values = pa.array(list(values), column.type)
    return to_mask(pc.is_in(column, values, skip_nulls=True))


def count_values(column: Column) -> Counter[str]:
    """The count of each non-null value, in descending order."""
    counts = pc.value_counts(column.drop_null()).sort("descending", by="counts")
    return Counter({entry["values"]: entry["counts"] for entry in counts.to_pylist()})


def has_keyword(rows: pa.Table, requested_keywords: Collection[str]) -> np.ndarray:
    keywords = rows["keywords"].combine_chunks()
    is_match = is_in(keywords.flatten(), requested_keywords)
    row_indices = pc.list_parent_indices(keywords).to_numpy()[is_match]
    return np.bincount(row_indices, minlength=len(rows)) > 0


def lookup_values(keys: Column, table_keys: Column, table_values: Column) -> Column:
    """For each key, the value at the index of its first match in `table_keys`, else null."""
    if not len(table_keys):
        return pa.nulls(len(keys), table_values.type)
    return table_values.take(pc.index_in(keys, table_keys.cast(keys.type), skip_nulls=True))


def map_values(keys: Column, mapping: Mapping[str, str]) -> Column:
    """`mapping.get` of each key."""
    return lookup_values(keys, pa.array([*mapping], TEXT), pa.array([*mapping.values()], TEXT))


def replace_where(mask: np.ndarray, new: Column, old: Column) -> Column:
    return pc.if_else(pa.array(mask), new, old) if mask.any() else old


def set_columns(table: pa.Table, **columns: Column) -> pa.Table:
    """Replace each of `columns`, or append it if `table` has no column of that name."""
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns)


def join_keys(*columns: Column) -> Column:
    """One key from several text columns; null counts as empty."""
    return pc.binary_join_element_wise(*columns, make_scalar("\0"), null_handling="replace")


def select_first_true(conditions: dict[str, np.ndarray]) -> pa.Array:
    """For each row, the name of the first condition that holds, else null."""
    choice = np.select(list(conditions.values()), list(range(len(conditions))), len(conditions))
    return pa.array([*conditions, None], TEXT).take(choice)
