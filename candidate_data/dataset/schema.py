"""The columns of a manifest, and the row that a writer takes."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import pyarrow as pa

from candidate_data.dataset.columns import TEXT
from candidate_data.reasons import Reason

State = Literal["kept", "rejected", "pending"]
Kind = Literal["image", "text"]

MANIFEST_SCHEMA = pa.schema(
    {
        "id": TEXT,
        "label": TEXT,
        "original_label": TEXT,
        "keywords": pa.list_(pa.string()),
        "label_conflict": pa.bool_(),
        "source": TEXT,
        "source_id": TEXT,
        "content_sha256": TEXT,
        "width": pa.int32(),
        "height": pa.int32(),
        "text": TEXT,
        "group": TEXT,
        "url": TEXT,
        "page_url": TEXT,
        "owner": TEXT,
        "title": TEXT,
        "license": TEXT,
        "uploaded_at": pa.timestamp("ms", tz="UTC"),
        "source_sha256": TEXT,
        "state": TEXT,
        "reason": TEXT,
        "overlap": TEXT,
        "overlap_score": pa.float64(),
        "overlap_test_id": TEXT,
        "label_score": pa.float64(),
        "label_suspect": pa.bool_(),
        "suggested_label": TEXT,
        "usable": pa.bool_(),
        "excluded_because": TEXT,
    }
)


@dataclass(frozen=True, slots=True)
class Row:
    """The stored fields of one source item under one class; `label` is as collected."""

    id: str
    label: str | None
    source: str
    source_id: str
    keywords: tuple[str, ...] = ()
    state: State = "kept"
    reason: Reason | None = None
    content_sha256: str | None = None
    width: int | None = None
    height: int | None = None
    text: str | None = None
    url: str | None = None
    page_url: str | None = None
    owner: str | None = None
    title: str | None = None
    license: str | None = None
    uploaded_at: datetime | None = None
    source_sha256: str | None = None


ROW_FIELDS = tuple(Row.__dataclass_fields__)
LOCATION_FIELDS = (pa.field("shard", TEXT), pa.field("slot", pa.int32()))
PART_SCHEMA = pa.schema([*(MANIFEST_SCHEMA.field(name) for name in ROW_FIELDS), *LOCATION_FIELDS])

# A check's scored pairs may carry more columns than these.
PAIR_SCHEMA = pa.schema(
    {
        "content_sha256": TEXT,
        "test_sha256": TEXT,
        "l2": pa.float64(),
        "ssim": pa.float64(),
        "score": pa.float64(),
    }
)


def to_rows(table: pa.Table) -> Iterator[Row]:
    for batch in table.select(ROW_FIELDS).to_batches(1024):
        for fields in batch.to_pylist():
            yield Row(**fields | {"keywords": tuple(fields["keywords"])})


@dataclass(frozen=True)
class ClassSpec:
    name: str
    keywords: tuple[str, ...] = ()
    wnid: str | None = None


def compute_fingerprint(*parts: object) -> str:
    """A stable hash of JSON-like values."""
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def compute_row_id(source: str, source_id: str, label: str | None, identity: str = "") -> str:
    """`identity` (a hash or URL) distinguishes different content under one `source_id`."""
    # The leading letter keeps spreadsheets from reading an id as a number.
    key = "\0".join((source, source_id, label or "", identity))
    return "r" + hashlib.sha256(key.encode()).hexdigest()[:23]


def hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
