"""New content hashes for stored images that an earlier decoder version read differently.

Rows keep their ids and bytes. No check covers a new hash, so those rows are searched again.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from candidate_data.dataset.catalog import DECODER_VERSION, Attachment, Catalog, attach_table
from candidate_data.dataset.columns import TEXT, is_in, is_valid, set_columns
from candidate_data.dataset.files import store_table
from candidate_data.dataset.history_merge import copy_verdicts_to_hashes
from candidate_data.dataset.snapshot import Snapshot
from candidate_data.dataset.store import Dataset
from candidate_data.progress import track_progress

log = logging.getLogger(__name__)

# The ids of rows that an earlier decoder imported. What it resized or rejected can only be
# corrected from the source.
OUTDATED_ROWS = "outdated_rows"
BATCH_ROWS = 64


@dataclass(frozen=True)
class HashChange:
    old: str
    new: str
    was_legible: bool  # Only the colours differ, so a reviewer could compare the old pixels.


class _Decoded(NamedTuple):
    content_sha256: str
    width: int
    height: int
    was_legible: bool


def upgrade_rows(dataset: Dataset) -> None:
    """Hash the stored images with the current decoder, once. Call it without the writer lock."""
    snapshot = dataset.snapshot()
    if snapshot.catalog.decoder_version >= DECODER_VERSION or snapshot.kind == "text":
        return
    old_hashes, decoded = _find_changed_rows(snapshot)
    if not decoded:
        # A read-only dataset is scanned on every use.
        with suppress(OSError), dataset.edit_tables() as catalog:
            _record_upgrade(snapshot, catalog)
        return
    with dataset.open_writer():
        snapshot = dataset.snapshot()
        changes = [
            HashChange(old_hashes[id], new.content_sha256, new.was_legible)
            for id, new in decoded.items()
        ]
        copy_verdicts(dataset, changes)
        rows = _replace_hashes(snapshot.merged, decoded)
        with dataset.edit_tables() as catalog:
            catalog.parts = [store_table(dataset.path, "parts", rows)]
            if groups := catalog.attachments.get("groups"):  # Without details, it is not reused.
                catalog.attachments["groups"] = Attachment(file=groups.file)
            _record_upgrade(snapshot, catalog)
    log.info("%s images of %s now decode differently.", f"{len(decoded):,}", dataset.path)


def copy_verdicts(
    dataset: Dataset, changes: Sequence[HashChange], field: Literal["subject", "other"] = "subject"
) -> None:
    """Call it before the new hashes are committed, so that a killed run loses no verdict.

    `different` is not copied for an image that may have been shown blank: it could clear a leak.
    """
    verdicts = dataset.snapshot().verdicts
    clearing = [verdict for verdict in verdicts if verdict.decision == "different"]
    others = [verdict for verdict in verdicts if verdict.decision != "different"]
    legible_changes = [(change.old, change.new) for change in changes if change.was_legible]
    copy_verdicts_to_hashes(dataset, others, [(c.old, c.new) for c in changes], field)
    copy_verdicts_to_hashes(dataset, clearing, legible_changes, field)


def _find_changed_rows(snapshot: Snapshot) -> tuple[dict[str, str], dict[str, _Decoded]]:
    """By row id, the stored hash and the current decoding of each row in which they differ."""
    from candidate_data.images import map_images

    rows = snapshot.stored.select(["id", "content_sha256", "shard", "slot"]).drop_null()
    rows = rows.sort_by([("shard", "ascending"), ("slot", "ascending")])
    blobs = snapshot.get_blobs(rows)
    old_hashes, decoded = {}, {}
    with track_progress("Upgrading images", len(rows)) as bar:
        for start in range(0, len(rows), BATCH_ROWS):
            results = map_images(_decode_if_converted, blobs[start : start + BATCH_ROWS])
            for index, new in enumerate(results, start):
                if new and new.content_sha256 != (old := rows["content_sha256"][index].as_py()):
                    id = rows["id"][index].as_py()
                    old_hashes[id], decoded[id] = old, new
            bar.advance(len(results))
    return old_hashes, decoded


def _decode_if_converted(data: bytes) -> _Decoded | None:
    from candidate_data.images import EncodedImage, from_pixels

    encoded = EncodedImage(data)
    if not encoded.needs_conversion:
        return None
    was_legible = encoded.is_opaque_8_bit
    image = from_pixels(np.asarray(encoded.decode()))
    return _Decoded(image.content_sha256, image.width, image.height, was_legible)


def _replace_hashes(rows: pa.Table, decoded: dict[str, _Decoded]) -> pa.Table:
    indices = pc.index_in(rows["id"], pa.array(list(decoded), TEXT))
    is_changed = is_valid(indices) & is_valid(rows["shard"])
    for name in ("content_sha256", "width", "height"):
        values = pa.array([getattr(new, name) for new in decoded.values()], rows[name].type)
        column = pc.if_else(is_changed, values.take(indices), rows[name])
        rows = set_columns(rows, **{name: column})
    return rows


def _record_upgrade(snapshot: Snapshot, catalog: Catalog) -> None:
    rows, sources = snapshot.stored, catalog.settings.get("import", {}).get("sources", {})
    row_mask: np.ndarray = is_in(rows["source"], list(sources)) & snapshot.is_own
    if len(ids := rows.select(["id"]).filter(row_mask & is_valid(rows["source_sha256"]))):
        attach_table(snapshot.path, catalog, OUTDATED_ROWS, ids)
    catalog.decoder_version = DECODER_VERSION
