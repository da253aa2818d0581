"""Manifest parts, merged into one row for each id."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from candidate_data.dataset.catalog import Catalog
from candidate_data.dataset.columns import equals, replace_where, to_mask
from candidate_data.dataset.files import load_table
from candidate_data.dataset.schema import PART_SCHEMA


def merge_parts(root: Path, catalog: Catalog) -> pa.Table:
    """The latest non-pending version of each row (else the latest), with all its keywords.

    The order depends on the rows alone, so an interrupted job gives the same table.
    """
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        parts = list(pool.map(lambda ref: load_table(root, ref).cast(PART_SCHEMA), catalog.parts))
    if not parts:
        return PART_SCHEMA.empty_table()
    versions = pa.concat_tables(parts)
    del parts
    row_of_version = pc.dictionary_encode(versions["id"].combine_chunks()).indices.to_numpy()
    version_count = len(versions)
    priority = np.arange(version_count) + version_count * ~equals(versions["state"], "pending")
    best = np.zeros(row_of_version.max() + 1, np.int64)
    np.maximum.at(best, row_of_version, priority)
    selected = best % version_count

    order = _argsort_naturally(versions.select(["source", "source_id", "id"]).take(selected))
    keywords = _union_keywords(versions["keywords"], np.argsort(order)[row_of_version])
    columns = dict(zip(versions.column_names, versions.columns, strict=True))
    del versions
    columns["keywords"], version_indices = keywords, selected[order]
    is_unchanged = np.array_equal(version_indices, np.arange(version_count))
    for name in columns:  # One at a time, so that only one column is in memory twice.
        if name != "keywords":
            columns[name] = columns[name].combine_chunks()
            pa.default_memory_pool().release_unused()
            columns[name] = columns[name] if is_unchanged else columns[name].take(version_indices)
    return pa.table(columns, PART_SCHEMA)


def _argsort_naturally(rows: pa.Table) -> np.ndarray:
    names = rows["source_id"]
    names = replace_where(to_mask(pc.ascii_is_decimal(names)), pc.ascii_lpad(names, 20, "0"), names)
    keys = pa.table({"source": rows["source"], "name": names, "id": rows["id"]})
    return pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]).to_numpy()


def _union_keywords(column: pa.ChunkedArray, row_of_version: np.ndarray) -> pa.ListArray:
    keywords = column.combine_chunks()
    words = keywords.flatten()
    vocabulary = pc.unique(words).sort()
    width = max(len(vocabulary), 1)
    rows = row_of_version[pc.list_parent_indices(keywords).to_numpy()]
    pairs = np.sort(rows * width + pc.index_in(words, vocabulary).to_numpy())
    pairs = pairs[np.diff(pairs, prepend=-1) != 0]
    offsets = np.searchsorted(pairs // width, np.arange(row_of_version.max() + 2))
    return pa.ListArray.from_arrays(offsets.astype(np.int32), vocabulary.take(pairs % width))
