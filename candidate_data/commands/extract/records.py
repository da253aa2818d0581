"""Stores Tiny Images records by keyword, and rejects those known to copy a test image."""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from candidate_data.classes import to_tiny_images_word
from candidate_data.commands.extract.result import ExtractResult
from candidate_data.dataset import ClassSpec, Dataset, Row, Writer, compute_row_id
from candidate_data.dataset.columns import count_values, equals, is_in
from candidate_data.dataset.schema import to_rows
from candidate_data.errors import InputError
from candidate_data.images import from_pixels
from candidate_data.progress import track_progress
from candidate_data.readers.tiny_images import TinyImages
from candidate_data.reasons import Reason

SOURCE = "tiny-images"
ATTACHMENT = "known_duplicates"
KNOWN_DUPLICATE_FILES = ("similar_imgs.json", "*ti_indices.json")
MAX_LIST_BYTES = 64 * 2**20
WITHDRAWAL_NOTICE = (
    "The authors of Tiny Images withdrew it in June 2020, because it holds derogatory categories "
    "and offensive images. They ask people to stop using it and to delete their copies."
)

_ZERO_HASH = from_pixels(np.zeros((32, 32, 3), np.uint8)).content_sha256  # Of a sparse file's hole.

log = logging.getLogger(__name__)


def read_known_duplicates(path: Path) -> set[int]:
    """Record numbers, from `similar_imgs.json` (lists of "<record>.png") or `ti_indices`."""
    try:
        if path.stat().st_size > MAX_LIST_BYTES:
            raise ValueError
        content = json.loads(path.read_bytes())
        lists = content.values() if isinstance(content, dict) else [content]
        if not all(isinstance(entries, list) for entries in lists):
            raise ValueError
        return {int(str(entry).removesuffix(".png")) for entries in lists for entry in entries}
    except ValueError:
        raise InputError(
            f"{path} is not a list of Tiny Images records. Give similar_imgs.json or one of "
            "CIFAR-10.1's ti_indices files."
        ) from None


def extract_records(
    dataset: Dataset, tiny_images: TinyImages, classes: Sequence[ClassSpec], duplicates: set[int]
) -> ExtractResult:
    keywords_by_word: dict[str, dict[str, str]] = {}  # By word, then by class.
    for spec in classes:
        for keyword in spec.keywords:
            keywords_by_word.setdefault(to_tiny_images_word(keyword), {})[spec.name] = keyword
    blocks = tiny_images.find_blocks(keywords_by_word)
    absent = keywords_by_word.keys() - {word for word, _ in blocks}
    missing = sorted({keyword for word in absent for keyword in keywords_by_word[word].values()})
    if not blocks:
        examples = ", ".join(missing[:10])
        raise InputError(f"{tiny_images.directory} has none of these keywords: {examples}.")
    if missing:
        log.warning("Tiny Images lacks these keywords: %s.", ", ".join(missing))
    with dataset.open_writer() as writer:
        writer.declare_classes(classes)
        duplicate_ids = _reject_duplicates(dataset, writer, {str(record) for record in duplicates})
        jobs = [(*pair, block) for word, block in blocks for pair in keywords_by_word[word].items()]
        added = _store_blocks(tiny_images, jobs, dataset, writer, duplicate_ids)
    rows = _select_rows(dataset, "label", "state", "reason")
    kept = count_values(rows["label"].filter(equals(rows["state"], "kept")))
    rejected = dict(count_values(rows["reason"]))
    by_class = {spec.name: kept[spec.name] for spec in classes}
    return ExtractResult(len(rows), kept.total(), rejected, added, not added, by_class, missing)


def _store_blocks(
    tiny_images: TinyImages,
    jobs: Sequence[tuple[str, str, range]],
    dataset: Dataset,
    writer: Writer,
    duplicate_ids: set[str],
) -> int:
    """Each job is a label, a keyword and its records. Returns the number of new rows."""
    stored = _select_rows(dataset, "id", "source_id")
    # Rows come in the order of their records. An import may have used this source's name too.
    stored = stored.filter(pc.match_substring_regex(stored["source_id"], r"^\d{1,18}$"))
    records = stored["source_id"].cast(pa.int64()).to_numpy()
    added_count, zero_count, repaired_ids = 0, 0, []
    with track_progress("Extracting", sum(len(block) for *_, block in jobs)) as bar:
        for label, keyword, block in jobs:
            first, stop = np.searchsorted(records, [block.start, block.stop])
            stored_ids = set(stored["id"][first:stop].to_pylist())
            for record, pixels in tiny_images.read_block(block):
                image = from_pixels(pixels)
                id = compute_row_id(SOURCE, str(record), label, image.content_sha256)
                if id not in stored_ids:
                    row = Row(id, label, SOURCE, str(record), (keyword,))
                    if row.source_id in duplicate_ids:
                        row = replace(row, state="rejected", reason=Reason.KNOWN_DUPLICATE)
                    elif image.content_sha256 == _ZERO_HASH:
                        row = replace(row, state="rejected", reason=Reason.MISSING)
                        zero_count += 1
                    writer.add_row(row, image)
                    added_count += 1
                if stored_ids and image.content_sha256 != _ZERO_HASH:
                    zero_id = compute_row_id(SOURCE, str(record), label, _ZERO_HASH)
                    if zero_id in stored_ids:
                        repaired_ids.append(zero_id)
                bar.advance()
    writer.drop_rejected(repaired_ids)
    if zero_count:
        log.warning(f"Rejected {zero_count:,} all-zero records. Check that the copy is complete.")
    return added_count


def _reject_duplicates(dataset: Dataset, writer: Writer, new: set[str]) -> set[str]:
    """Add to the dataset's list of known duplicates, and apply it to the rows that it has."""
    earlier = dataset.snapshot().get_attachment(ATTACHMENT)
    duplicate_ids = new | set(earlier["record"].to_pylist() if earlier else ())
    if not duplicate_ids:
        return duplicate_ids
    records = pa.array(sorted(duplicate_ids), pa.large_string())
    dataset.store_attachment(ATTACHMENT, pa.table({"record": records}))
    rows = dataset.snapshot().stored
    is_duplicate = equals(rows["source"], SOURCE) & is_in(rows["source_id"], records)
    for row in to_rows(rows.filter(is_duplicate & equals(rows["state"], "kept"))):
        writer.add_row(replace(row, state="rejected", reason=Reason.KNOWN_DUPLICATE))
    writer.commit()
    return duplicate_ids


def _select_rows(dataset: Dataset, *columns: str) -> pa.Table:
    rows = dataset.snapshot().stored
    return rows.select(columns).filter(equals(rows["source"], SOURCE))
