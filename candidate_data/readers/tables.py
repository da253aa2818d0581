"""Parquet, CSV and JSONL tables of images, paths, URLs or text."""

import json
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, compress, repeat
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from candidate_data.classes.wordnet import WNID
from candidate_data.csv_files.reading import normalize_column_name, read_delimited, read_lines
from candidate_data.dataset import ClassSpec
from candidate_data.errors import InputError
from candidate_data.readers.items import AbsentSourceError, Contents, Item, ReadRequest, to_text
from candidate_data.readers.labels import UnusableLabelsError, create_class_specs, decode_labels
from candidate_data.readers.splits import select_split_rows

log = logging.getLogger(__name__)

TABLE_SUFFIXES = (".parquet", ".pq", ".csv", ".tsv", ".txt", ".jsonl", ".ndjson")
CONTENT_COLUMNS = ("image", "path", "url", "text")
DEFAULT_COLUMNS = {
    "content": CONTENT_COLUMNS,
    "label": ("class_name", "label"),
    "id": ("id", "index"),
    "keyword": ("keyword", "keywords"),
}
SINGLE_LINE_COLUMNS = ("image", "path", "url")
PROVENANCE_COLUMNS = ("url", "page_url", "owner", "title", "license")
BATCH_BYTES = 2**25


def can_read(path: Path) -> bool:
    return path.name.lower().endswith(TABLE_SUFFIXES)


def read_contents(request: ReadRequest) -> Contents:
    path = request.path
    with _translate_parquet_errors(path):
        table = _Table(request)
        row_mask, other_splits = select_split_rows(request, table.iter_values("split"))
        if not any(row_mask):
            raise AbsentSourceError(f"{path} has no rows.")
        values = list(table.iter_values(None if request.columns.unlabelled else table.label_column))
        if any(isinstance(value, list | dict) for value in values):
            raise UnusableLabelsError(f"{path}: each row needs one label. Set --label-column.")
        class_names = table.get_class_names()
        labels = decode_labels(values, class_names, path)
        labels = [label if keep else None for label, keep in zip(labels, row_mask, strict=True)]
        classes = _list_classes(table, labels)
    used = (table.content_column, table.id_column, table.keyword_column, *PROVENANCE_COLUMNS)
    unused = [name for name in table.names if name not in (*used, "split")]
    if unused and not table.label_column:
        message = "%s has no column class_name or label, so its rows are unlabelled. Not used: %s."
        log.warning(message, path.name, ", ".join(unused))
    return Contents(
        lambda: _iter_items(table, labels, row_mask),
        sum(row_mask),
        classes,
        label_row_counts={} if class_names else Counter(filter(None, labels)),
        other_splits=other_splits,
        has_columns=True,
    )


class _Table:
    """Columns by normalized name. Parquet is read one batch at a time."""

    def __init__(self, request: ReadRequest) -> None:
        self.path = path = request.path
        requested = {role: getattr(request.columns, role) for role in DEFAULT_COLUMNS}
        self._loaded: dict[str, list[Any]] = {}
        self._metadata: dict[bytes, bytes] = {}
        if path.suffix.lower() in (".parquet", ".pq"):
            file = pq.ParquetFile(path)
            names, self._metadata = file.schema_arrow.names, file.schema_arrow.metadata or {}
            self.row_count = file.metadata.num_rows
        else:
            if path.suffix.lower() in (".jsonl", ".ndjson"):
                self._loaded = _read_jsonl(path)
            else:
                expected = [*chain(*DEFAULT_COLUMNS.values()), *filter(None, requested.values())]
                self._loaded = read_delimited(path, expected, SINGLE_LINE_COLUMNS).to_pydict()
            names, self.row_count = self._loaded, len(next(iter(self._loaded.values()), ()))
        self.names = {normalize_column_name(name): name for name in names}
        self.content_column, self.label_column, self.id_column, self.keyword_column = (
            self._select_column(role, name) for role, name in requested.items()
        )
        if self.content_column not in CONTENT_COLUMNS:
            raise InputError(
                f"{path} needs its content in a column named image, path, url or text. "
                f"It has: {', '.join(self.names.values()) or 'no columns'}."
            )

    def iter_values(self, name: str | None) -> Iterator[Any]:
        if name not in self.names:
            return repeat(None, self.row_count)
        if self._loaded:
            return iter(self._loaded[name])
        row_bytes = self.path.stat().st_size // max(self.row_count, 1) + 1
        batch_size = min(max(BATCH_BYTES // row_bytes, 1), 8192)
        file = pq.ParquetFile(self.path, buffer_size=2**20)
        batches = file.iter_batches(batch_size, columns=[self.names[name]])
        return chain.from_iterable(batch.column(0).to_pylist() for batch in batches)

    def get_class_names(self) -> list[str]:
        """The names of a Hugging Face ClassLabel column."""
        info = json.loads(self._metadata.get(b"huggingface", "{}")).get("info", {})
        column = self.names.get(self.label_column or "")
        return info.get("features", {}).get(column, {}).get("names", [])

    def _select_column(self, role: str, requested: str | None) -> str | None:
        if requested is None:
            return next((name for name in DEFAULT_COLUMNS[role] if name in self.names), None)
        if normalize_column_name(requested) not in self.names:
            raise InputError(
                f"{self.path} has no column {requested!r} for --{role}-column. "
                f"It has: {', '.join(self.names.values())}."
            )
        return normalize_column_name(requested)


@contextmanager
def _translate_parquet_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except pa.ArrowException as error:
        raise InputError(f"{path} is not a valid Parquet file: {error}") from None


def _iter_items(table: _Table, labels: list[str | None], row_mask: list[bool]) -> Iterator[Item]:
    first_source_ids: dict[Path | str, str] = {}
    directory = f"{table.path.parent}{os.sep}"
    extra_names = [name for name in PROVENANCE_COLUMNS if name in table.names]
    names = (table.content_column, table.id_column, table.keyword_column, *extra_names)
    with _translate_parquet_errors(table.path):
        rows = enumerate(zip(labels, *map(table.iter_values, names), strict=True))
        for number, (label, value, id, keyword, *extras) in compress(rows, row_mask):
            fields = _parse_content(table.content_column, value, table.path, number)
            key = to_text(id)
            source_id = key or str(number)
            location = fields.get("url") or fields.get("image")
            if id is None and isinstance(location, Path | str):  # A repeat is not a new row.
                source_id = first_source_ids.setdefault(location, source_id)
            if key is None and isinstance(location, Path):
                key = str(location).removeprefix(directory)
            fields["provenance"] = dict(zip(extra_names, map(to_text, extras), strict=True))
            keywords = map(to_text, keyword if isinstance(keyword, list) else [keyword])
            yield Item(source_id, label, tuple(filter(None, keywords)), key=key, **fields)


def _list_classes(table: _Table, labels: list[str | None]) -> list[ClassSpec]:
    wnids = defaultdict(set)
    for label, wnid in set(zip(labels, map(to_text, table.iter_values("wnid")), strict=True)):
        if wnid and WNID.fullmatch(wnid):
            wnids[label].add(wnid)
    return [
        replace(spec, wnid=min(wnids[spec.name])) if len(wnids[spec.name]) == 1 else spec
        for spec in create_class_specs(labels)
    ]


def _parse_content(column: str | None, value: Any, path: Path, number: int) -> dict[str, Any]:
    if column == "text":
        return {"text": "" if value is None else str(value)}
    if isinstance(value, dict):  # Hugging Face's image struct.
        value = value.get("bytes") or value.get("path")
    if isinstance(value, bytes):
        return {"image": value}
    if not isinstance(value, str | None):
        raise InputError(f"{path}, row {number}: {column} must be encoded bytes, a path or a URL.")
    location = (value or "").strip()
    if not location:
        return {}
    if column == "url" or location.lower().startswith(("http://", "https://")):
        return {"url": location}
    return {"image": path.parent / location.replace("\\", "/")}


def _replace_surrogates(value: Any) -> Any:
    """JSON can hold an unpaired surrogate, as in a truncated emoji; UTF-8 cannot."""
    if isinstance(value, list):
        return list(map(_replace_surrogates, value))
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def _read_jsonl(path: Path) -> dict[str, list[Any]]:
    records = []
    for number, line in enumerate(read_lines(path), start=1):
        if line.strip():
            try:
                pairs = json.loads(line).items()
                records.append({normalize_column_name(k): _replace_surrogates(v) for k, v in pairs})
            except (ValueError, AttributeError, RecursionError):
                text = line.strip()
                shown = text if len(text) < 60 else f"{text[:30]} ... {text[-20:]}"
                raise InputError(
                    f"{path}, line {number}: {shown!r} is not a JSON object. Put one on each "
                    "line, with no commas, brackets, comments or Markdown fence around them."
                ) from None
    names = dict.fromkeys(name for record in records for name in record)
    return {name: [record.get(name) for record in records] for name in names}
