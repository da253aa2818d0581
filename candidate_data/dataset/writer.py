"""The only writer of a dataset's rows. It commits in batches, so memory use is bounded."""

import shutil
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from candidate_data.dataset.cache import get_shard_cache_directory
from candidate_data.dataset.catalog import edit_catalog, read_catalog
from candidate_data.dataset.columns import TEXT, Column, equals, is_in, map_values, set_columns
from candidate_data.dataset.files import load_table, store_table
from candidate_data.dataset.parts import merge_parts
from candidate_data.dataset.schema import PART_SCHEMA, ROW_FIELDS, ClassSpec, Kind, Row, hash_text
from candidate_data.dataset.shards import store_shard
from candidate_data.dataset.tombstones import Tombstones, erase_rows
from candidate_data.errors import InputError
from candidate_data.reasons import Reason

if TYPE_CHECKING:
    from candidate_data.images import StoredImage

MAX_BATCH_BYTES = 64 * 2**20
MAX_BATCH_ROWS = 50_000
# A killed process loses at most a tenth of the elapsed time, within these bounds.
COMMIT_INTERVAL_S = (1.0, 120.0)
_get_row_values = attrgetter(*ROW_FIELDS)


class Writer:
    """Get one from `Dataset.open_writer()`. Not thread-safe."""

    def __init__(self, root: Path) -> None:
        self.root = root
        catalog = read_catalog(root)
        self.tombstones = Tombstones.load(root, catalog)
        self.commit_count = 0  # Rows added before its last increment are on disk.
        self._kind = catalog.kind
        self._started_at = time.monotonic()
        self._start_batch()

    def _start_batch(self) -> None:
        self._rows: list[tuple] = []
        self._slots: list[int | None] = []
        self._removed: list[bool] = []
        self._images: dict[bytes, int] = {}
        self._byte_count = 0
        now = time.monotonic()
        interval_s = np.clip((now - self._started_at) / 10, *COMMIT_INTERVAL_S)
        self._commit_deadline = now + float(interval_s)

    def declare_classes(self, classes: Iterable[ClassSpec]) -> None:
        """Record classes and their order; keywords are added to those already known."""
        with edit_catalog(self.root) as catalog:
            specs_by_name = {spec.name: spec for spec in catalog.classes}
            for spec in classes:
                old = specs_by_name.get(spec.name, spec)
                keywords = tuple(dict.fromkeys((*old.keywords, *spec.keywords)))
                specs_by_name[spec.name] = ClassSpec(spec.name, keywords, old.wnid or spec.wnid)
            catalog.classes = list(specs_by_name.values())

    def add_row(self, row: Row, image: "StoredImage | None" = None) -> bool:
        """Add a row, or a new version of it. False if a tombstone matches it.

        A kept row needs an image or text, and gets its hash and size from that.
        """
        if image is not None:
            self._require_kind("image")
            sha256 = image.content_sha256
            row = replace(row, content_sha256=sha256, width=image.width, height=image.height)
        elif row.text is not None:
            self._require_kind("text")
            row = replace(row, content_sha256=hash_text(row.text))
            self._byte_count += len(row.text or "")
        elif row.state == "kept":
            raise ValueError(f"Row {row.id} has state='kept', but neither an image nor text.")
        if row.state == "rejected" and row.reason is None:
            raise ValueError(f"Row {row.id} has state='rejected', but reason=None.")
        removed = self.tombstones.matches_row(row)
        slot = None
        if image is not None and row.state == "kept" and not removed:
            slot = self._images.setdefault(image.data, len(self._images))
            self._byte_count += len(image.data)
        self._rows.append(_get_row_values(row))
        self._slots.append(slot)
        self._removed.append(removed)
        is_full = self._byte_count >= MAX_BATCH_BYTES or len(self._rows) >= MAX_BATCH_ROWS
        if is_full or time.monotonic() >= self._commit_deadline:
            self.commit()
        return not removed

    def commit(self) -> None:
        """Make every row added so far durable and visible."""
        if not self._rows:
            return
        shards = [store_shard(self.root, list(self._images))] if self._images else []
        columns = dict(zip(ROW_FIELDS, zip(*self._rows, strict=True), strict=True))
        columns["shard"] = tuple(None if slot is None else shards[0].path for slot in self._slots)
        columns["slot"] = tuple(self._slots)
        rows = erase_rows(pa.table(columns, PART_SCHEMA), np.array(self._removed))
        part = store_table(self.root, "parts", rows)
        with edit_catalog(self.root) as catalog:
            catalog.kind = self._kind
            catalog.parts = [*(old for old in catalog.parts if old != part), part]
            catalog.shards += [shard for shard in shards if shard not in catalog.shards]
        self.commit_count += 1
        self._start_batch()

    def drop_rejected(self, ids: Collection[str]) -> None:
        """Delete the rejected rows among `ids`, whose content has since been added."""
        if not ids:
            return
        self.commit()
        rows = merge_parts(self.root, read_catalog(self.root))
        self._replace_parts(rows.filter(~_is_rejected(rows, ids)))

    def reopen_rejected(self, reasons: Mapping[str, str]) -> None:
        """Make the rejected rows among these ids pending, each with its value in `reasons`.

        `add_row` cannot: a pending version never replaces a rejected one. Removed rows stay.
        """
        self.commit()
        catalog, ids = read_catalog(self.root), pa.array(list(reasons), TEXT)
        parts = (load_table(self.root, part) for part in catalog.parts)
        if not any(_is_rejected(part, ids).any() for part in parts):
            return
        rows = merge_parts(self.root, catalog)
        row_mask = _is_rejected(rows, ids) & ~self.tombstones.get_mask(rows)
        state = pc.if_else(row_mask, pa.scalar("pending", TEXT), rows["state"])
        reason = pc.if_else(row_mask, map_values(rows["id"], reasons), rows["reason"])
        self._replace_parts(set_columns(rows, state=state, reason=reason))

    def _replace_parts(self, rows: pa.Table) -> None:
        part = store_table(self.root, "parts", rows)
        with edit_catalog(self.root) as catalog:
            catalog.parts = [part]

    def delete_unreferenced_files(self) -> None:
        """Delete the parts and shards that the catalog does not list, and their cached arrays."""
        referenced = {self.root / ref.path for ref in read_catalog(self.root).list_files()}
        for subdirectory in ("parts", "shards"):
            for path in set((self.root / subdirectory).glob("*")) - referenced:
                shutil.rmtree(get_shard_cache_directory(self.root, path), ignore_errors=True)
                path.unlink()

    def _require_kind(self, kind: Kind) -> None:
        require_kind(self.root, self._kind, kind)
        self._kind = kind


def _is_rejected(rows: pa.Table, ids: Column | Collection[str]) -> np.ndarray:
    """A mask of the rows among `ids` that are rejected, but not removed."""
    is_rejected = equals(rows["state"], "rejected") & ~equals(rows["reason"], Reason.REMOVED.value)
    return is_rejected & is_in(rows["id"], ids)


def require_kind(root: Path, stored_kind: Kind | None, kind: Kind) -> None:
    if stored_kind not in (None, kind):
        raise InputError(
            f"{root} holds {stored_kind} rows, so it cannot take {kind} rows. "
            "Name another dataset with -d."
        )
