"""Export and import of verdicts as CSV."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import ValidationError

from candidate_data.commands.review import queues
from candidate_data.commands.review.precedence import (
    UNREVIEWED,
    FileRow,
    compute_checksum,
    get_outcome,
    resolve_row,
)
from candidate_data.commands.review.queues import Key
from candidate_data.csv_files.reading import read_delimited
from candidate_data.csv_files.writing import unescape_cell
from candidate_data.dataset import Dataset, Snapshot, Verdict
from candidate_data.dataset.columns import TEXT, is_in, lookup_values
from candidate_data.dataset.former_labels import load_former_labels
from candidate_data.dataset.verdicts import DECISIONS, get_label_keys
from candidate_data.errors import InputError
from candidate_data.readers.labels import find_equivalent_labels

KEY_COLUMNS = ["kind", "subject", "other"]
COLUMNS = [*KEY_COLUMNS, "decision", "value", "at", "checksum"]
UNDO = "undo"
_SHA256_PATTERN = re.compile(r"[0-9a-f]{64}")


@dataclass
class VerdictImportCounts:
    loaded: int = 0
    unchanged: int = 0
    superseded: int = 0  # Skipped, because the dataset has a later verdict with the same key.
    blank: int = 0
    unmatched: int = 0  # Loaded, although the dataset has no such row, keyword or class.


def build_verdict_table(snapshot: Snapshot, unreviewed: bool = False) -> pd.DataFrame:
    """The active verdicts and, with `unreviewed`, a blank row for each unreviewed item."""
    records = [
        verdict.model_dump(mode="json") | {"checksum": compute_checksum(verdict)}
        for verdict in snapshot.verdicts
        if verdict.decision
    ]
    table = pd.DataFrame(records, columns=COLUMNS)
    if unreviewed:
        blank_rows = pd.DataFrame(_iter_blank_rows(snapshot), columns=[*KEY_COLUMNS, "at"])
        table = pd.concat([table, blank_rows], ignore_index=True).drop_duplicates(KEY_COLUMNS)
    subjects, others = (pa.array(table[name].tolist(), TEXT) for name in KEY_COLUMNS[1:])
    rows = snapshot.stored
    for name in ("source_id", "url", "text"):
        if rows[name].null_count < len(rows):
            table[name] = lookup_values(subjects, rows["content_sha256"], rows[name]).to_pylist()
    if snapshot.checks:
        tests = pa.concat_tables([check.members for check in snapshot.loaded_checks])
        table["test_id"] = lookup_values(others, tests["test_sha256"], tests["test_id"]).to_pylist()
    return table


def _iter_blank_rows(snapshot: Snapshot) -> Iterator[tuple[str, ...]]:
    """The key and `at` cell of each flagged pair, suspect label and selected row."""
    undone_at = {v.key: v.at.isoformat() for v in snapshot.verdicts if not v.decision}
    for kind, items in (
        ("pair", queues.select_pairs(snapshot, "flagged")),
        ("label", queues.select_suspect_labels(snapshot)),
        ("label", queues.get_selected_rows(snapshot)),
    ):
        for key in queues.list_keys(kind, items):
            yield *key, undone_at.get(key, UNREVIEWED)


def import_verdict_file(
    dataset: Dataset, path: Path, new_classes: bool = False
) -> VerdictImportCounts:
    """Append the file's verdicts: all of them or, if any row is invalid, none."""
    snapshot = dataset.snapshot()
    rows, blank_count = _read_rows(snapshot, path, new_classes)
    counts = VerdictImportCounts(blank=blank_count, unmatched=_count_unmatched(snapshot, rows))
    histories = defaultdict(list)
    for verdict in snapshot.verdict_log:
        histories[verdict.key].append(verdict)
    accepted = []
    for key, row in rows.items():
        history = histories[key]
        if resolved := resolve_row(row, history):
            accepted.append(resolved)
        if get_outcome(row.verdict) == get_outcome(history[-1] if history else None):
            counts.unchanged += 1
        elif resolved:
            counts.loaded += 1
        else:
            counts.superseded += 1
    dataset.add_verdicts(accepted)
    return counts


def _read_rows(snapshot: Snapshot, path: Path, new_classes: bool) -> tuple[dict[Key, FileRow], int]:
    """The rows that have a decision, and the number of blank ones."""
    lines = read_delimited(path, COLUMNS)
    if missing := [name for name in (*KEY_COLUMNS, "decision") if name not in lines.column_names]:
        raise InputError(
            f"{path.name} has no column {missing[0]!r}. Start from `review --export-verdicts FILE`."
        )
    classes = {spec.name for spec in (*snapshot.catalog.classes, *snapshot.classes)}
    classes |= set(pc.unique(snapshot.stored["label"]).drop_null().to_pylist())
    keywords = set(pc.unique(pc.list_flatten(snapshot.stored["keywords"])).to_pylist())
    rows_by_key: dict[Key, FileRow] = {}
    blank_count = 0
    for row_number, line in enumerate(lines.to_pylist(), start=1):
        cells = {name: unescape_cell(line.get(name) or "") for name in COLUMNS}
        try:
            if row := _parse_row(cells, classes, keywords, new_classes):
                first_row = rows_by_key.setdefault(row.verdict.key, row)
                if get_outcome(first_row.verdict) != get_outcome(row.verdict):
                    raise ValueError("an earlier row has another verdict with the same key")
        except ValueError as error:
            cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else str(error)
            raise InputError(
                f"{path.name}, row {row_number} under the header: "
                f"{cause.removeprefix('Value error, ')}. Nothing was loaded."
            ) from None
        blank_count += row is None
    return rows_by_key, blank_count


def _count_unmatched(snapshot: Snapshot, keys: Iterable[Key]) -> int:
    rows = snapshot.stored
    former_labels = load_former_labels(snapshot.path, snapshot.catalog)
    labels = pa.concat_tables([rows.select(former_labels.column_names), former_labels])
    existing_keys = {
        "pair": rows["content_sha256"],
        "label": get_label_keys(labels),
        "keyword": pc.list_flatten(rows["keywords"]).cast(TEXT),
        "class": rows["label"],
    }
    keys_by_kind = defaultdict(list)
    for kind, subject, other in keys:
        keys_by_kind[kind].append(f"{subject}\0{other}" if kind == "label" else subject)
    masks = (is_in(pa.array(keys_by_kind[k], TEXT), existing_keys[k]) for k in keys_by_kind)
    return sum(int((~mask).sum()) for mask in masks)


def _parse_row(
    cells: Mapping[str, str], classes: set[str], keywords: set[str], new_classes: bool
) -> FileRow | None:
    kind, decision = (cells[name].strip().lower() for name in ("kind", "decision"))
    subject, other, value = cells["subject"], cells["other"], cells["value"]
    if not decision and not value.strip():
        return None
    if kind not in DECISIONS:
        raise ValueError(f"`kind` is {kind!r}, and must be one of {', '.join(DECISIONS)}")
    if kind in ("pair", "label"):
        subject = _parse_content_hash(subject)
    else:
        subject = _match_name(subject, keywords if kind == "keyword" else classes)
    other = _parse_content_hash(other) if kind == "pair" else _match_name(other, classes)
    decision = decision or "relabel"
    value = _match_name(value, classes) if decision in ("relabel", "merge", "confirm") else ""
    if decision == "confirm" and value not in ("", other):
        raise ValueError(f"it confirms {other!r} but `value` is {value!r}; empty one of the cells")
    if value and value not in classes and not new_classes:
        raise ValueError(f"there is no class {value!r}; correct it, or pass --new-classes")
    fields: dict[str, object] = {"kind": kind, "subject": subject, "other": other}
    fields["decision"] = None if decision == UNDO else decision
    fields["value"] = value if decision in ("relabel", "merge") else None
    timestamp = cells["at"].strip().lower()
    if timestamp not in ("", UNREVIEWED):
        fields["at"] = at = _parse_timestamp(cells["at"])
        timestamp = at.isoformat()
    verdict = Verdict.model_validate(fields)
    return FileRow(verdict, timestamp, cells["checksum"].strip() == compute_checksum(verdict))


def _parse_content_hash(cell: str) -> str:
    if not _SHA256_PATTERN.fullmatch(sha256 := cell.strip().lower()):
        raise ValueError(f"{cell!r} is not a content hash; leave `subject` and `other` as exported")
    return sha256


def _match_name(name: str, existing_names: set[str]) -> str:
    """The one of `existing_names` that is equivalent to `name`, else `name` stripped."""
    if not name:
        return name
    matches = find_equivalent_labels(name, existing_names)
    if len(matches) > 1:
        raise ValueError(f"{name!r} matches {' and '.join(map(repr, matches))}")
    return matches[0] if matches else name.strip()


def _parse_timestamp(cell: str) -> datetime:
    try:
        return pd.to_datetime(cell.strip(), utc=True, format="ISO8601").to_pydatetime()
    except ValueError:
        raise ValueError(f"`at` is {cell!r}; leave it as exported, or empty it") from None
