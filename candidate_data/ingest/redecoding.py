"""Corrects, from their source, the rows that an earlier decoder version resized or rejected."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from candidate_data import images
from candidate_data.dataset import Row, Writer
from candidate_data.dataset.columns import equals, is_in
from candidate_data.dataset.schema import to_rows
from candidate_data.dataset.upgrade import OUTDATED_ROWS, HashChange, copy_verdicts
from candidate_data.ingest.loading import LoadedItem, load_item
from candidate_data.ingest.request import ImportRequest
from candidate_data.ingest.saved_settings import get_saved_sources
from candidate_data.reasons import SUPERSEDED_REASONS, Reason


def redecode_rows(request: ImportRequest, writer: Writer) -> int:
    """The number of corrected rows. Each keeps its id and verdicts, and is examined only once."""
    dataset, snapshot, size = request.dataset, request.dataset.snapshot(), request.options.size
    outdated = snapshot.get_attachment(OUTDATED_ROWS)
    saved = get_saved_sources(snapshot.catalog).get(request.name)
    if outdated is None or request.contents.keeps_ids or not saved or saved["size"] != size:
        return 0
    stored = snapshot.stored
    row_mask = is_in(stored["id"], outdated["id"]) & equals(stored["source"], request.name)
    row_mask &= ~is_in(stored["reason"], (Reason.REMOVED.value, *SUPERSEDED_REASONS))
    if not row_mask.any():
        return 0
    verdict_hashes = {verdict.subject for verdict in snapshot.verdicts}
    examined_ids, corrected_count = [], 0
    for row, loaded in _match_rows(stored.filter(row_mask), request):
        examined_ids.append(row.id)
        if correction := _redecode_row(row, loaded, size, request.options.chosen_fit):
            image, was_legible = correction
            if row.content_sha256 in verdict_hashes:
                change = HashChange(row.content_sha256, image.content_sha256, was_legible)
                copy_verdicts(dataset, [change])
            corrected = replace(row, state="kept", reason=None, source_sha256=loaded.identity)
            writer.add_row(corrected, image)
            corrected_count += 1
    writer.commit()
    dataset.store_attachment(OUTDATED_ROWS, outdated.filter(~is_in(outdated["id"], examined_ids)))
    return corrected_count


def _match_rows(table: pa.Table, request: ImportRequest) -> Iterator[tuple[Row, LoadedItem]]:
    """Each row that was stored from one of the source's current items."""
    rows: dict[str | None, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in to_rows(table):
        rows[row.source_sha256][row.source_id].append(row)
    for item in request.contents.track_items(f"Upgrading {request.name}"):
        loaded = load_item(item)
        if item.unstretched_image is None:
            matches = [row for same in rows.pop(loaded.identity, {}).values() for row in same]
        else:  # Different images could be rounded to the same pixels.
            former_identity = images.from_pixels(item.unstretched_image).content_sha256
            matches = rows[former_identity].pop(item.source_id, [])
        yield from ((row, loaded) for row in matches)


def _redecode_row(
    row: Row, loaded: LoadedItem, size: int | None, fit: images.Fit
) -> tuple[images.StoredImage, bool] | None:
    """The image and `HashChange.was_legible`; None if `row` needs no correction."""
    is_same_input = loaded.identity == row.source_sha256
    try:
        encoded = images.EncodedImage(loaded.data or b"")
        if row.state == "kept" and is_same_input and not encoded.needs_conversion:
            return None
        image = images.prepare_image(encoded.data, size, fit)
    except images.UnreadableImageError:
        return None
    if is_same_input and image.content_sha256 == row.content_sha256:
        return None
    return image, is_same_input and encoded.is_opaque_8_bit
