"""Test sets, clean sets and other SOURCEs, stored as small datasets of their own."""

import hashlib
import logging
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from candidate_data.classes.keywords import normalize_label
from candidate_data.dataset import ClassSpec, Dataset, Snapshot, compute_fingerprint
from candidate_data.dataset.catalog import DECODER_VERSION
from candidate_data.dataset.columns import equals, is_in, to_mask
from candidate_data.errors import InputError
from candidate_data.ingest.crawl_database import CRAWL_SOURCES
from candidate_data.ingest.importing import import_contents
from candidate_data.ingest.loading import load_item
from candidate_data.ingest.options import IngestOptions
from candidate_data.ingest.request import ImportRequest
from candidate_data.ingest.saved_settings import get_class_list
from candidate_data.options import StrPath
from candidate_data.readers import Columns, Contents, Item, Role, Source
from candidate_data.readers.labels import UnusableLabelsError, apply_class_list, match_classes
from candidate_data.reasons import SUPERSEDED_REASONS, Reason
from candidate_data.services.options import HttpOptions
from candidate_data.settings import Pipeline, SourceOptions

log = logging.getLogger(__name__)

PRIVATE_URL_MESSAGE = (
    "has URLs of private addresses. If you trust them, set allow_private = true under [import] "
    "in candidate-data.toml."
)


@dataclass(frozen=True)
class SourceStore:
    """Finds and stores SOURCEs, with the pipeline's `[sources]` and `[import] allow_private`."""

    source_options: SourceOptions
    allow_private: bool

    @classmethod
    def from_pipeline(cls, pipeline: Pipeline) -> Self:
        allow_private = pipeline.resolve(HttpOptions, "import").allow_private
        return cls(pipeline.resolve(SourceOptions, "sources"), allow_private)

    def locate(self, spec: StrPath, role: Role = "test") -> Source:
        return Source.from_spec(spec, role, self.source_options)

    def store(self, source: Source, parent_directory: Path, strict: bool = True) -> Snapshot:
        """A copy of the source, named by its content hash and reused while that matches.

        With `strict`, an unreadable image is an error: it could hide an overlap.
        """
        contents = read_final_contents(source)
        copy = Dataset(parent_directory / _hash_contents(source, contents))
        if not copy.exists:
            self._write_copy(source, contents, copy.path, strict)
        if problem := strict and _find_unread_problem(copy.snapshot()):
            raise InputError(f"{source.spec} could not be read whole. {problem}")
        return copy.snapshot()

    def _write_copy(self, source: Source, contents: Contents, path: Path, strict: bool) -> None:
        """Import into a hidden directory, which is renamed to `path` once it is complete."""
        partial = Dataset(path.with_name(f".{path.name}"))
        allow_private = self.allow_private
        options = IngestOptions(name=source.name, allow_private=allow_private, alike_labels="keep")
        request = ImportRequest(partial, source, contents, options, is_append_only=True)
        result = import_contents(request)
        if Reason.PRIVATE_ADDRESS in result.reasons:
            raise InputError(f"{source.spec} {PRIVATE_URL_MESSAGE}")
        if problem := result.incomplete or (strict and _find_unread_problem(partial.snapshot())):
            shutil.rmtree(partial.path)
            raise InputError(f"{source.spec} could not be read whole. {problem}")
        partial.path.rename(path)


def match_labels(
    other: list[ClassSpec], snapshot: Snapshot, classes: str | None = None
) -> dict[str, str]:
    """The dataset's class for each label in `other` that has one.

    `classes` names integer labels; by default it is the list that the dataset was imported with.
    """
    named = apply_class_list(other, get_class_list(classes, snapshot.catalog))
    merges = snapshot.merges
    targets = [*snapshot.classes, *(c for c in snapshot.catalog.classes if c.name in merges)]
    direct = match_classes(other, targets)
    listed = match_classes(list(named.values()), targets)
    matches = {label: direct.get(label) or listed.get(spec.name) for label, spec in named.items()}
    normalized = {normalize_label(spec.name) for spec in targets}
    unmatched = [label for label, spec in matches.items() if not spec]
    if ambiguous := [repr(label) for label in unmatched if normalize_label(label) in normalized]:
        log.warning(
            f"Left out, as several labels or classes share their spelling: {', '.join(ambiguous)}. "
            "To count them, use the dataset's exact class names."
        )
    return {label: merges.get(spec.name, spec.name) for label, spec in matches.items() if spec}


def read_final_contents(source: Source) -> Contents:
    """The source's items. Those of a dataset have their final labels, and no history."""
    try:
        contents = source.read_contents()
    except UnusableLabelsError as error:
        log.warning("Reading %s without labels. %s", source.name, error)
        return source.read_contents(Columns(unlabelled=True))
    history = contents.history
    if history is None:
        return contents
    rows = history.table
    is_withdrawn = _get_withdrawn_mask(rows)
    is_rejected = equals(rows["label_verdict"], "reject")
    labels = rows["label"].to_pylist()

    def iter_items() -> Iterator[Item]:
        for index, item in enumerate(contents.iter_items()):
            if item.row and not is_withdrawn[index]:
                label = None if is_rejected[index] else labels[index]
                yield replace(item, label=label, row=replace(item.row, label=label))

    return Contents(iter_items, int((~is_withdrawn).sum()), history.classes)


def _hash_contents(source: Source, contents: Contents) -> str:
    digest = hashlib.sha256()
    for item in contents.track_items(f"Hashing {source.name}"):
        digest.update(repr((item.source_id, item.label, load_item(item).identity)).encode())
    return compute_fingerprint(digest.hexdigest(), list(contents.classes), DECODER_VERSION)


def _get_withdrawn_mask(rows: pa.Table) -> np.ndarray:
    """True for rows that are accounted for, but are not part of the data."""
    # What a crawl could not download was never part of the data. A row with a `width` was
    # downloaded once, and has been lost since: it comes from an exported manifest.
    is_failed_crawl = equals(rows["state"], "rejected") & is_in(rows["source"], CRAWL_SOURCES)
    reasons = (Reason.REMOVED.value, Reason.KNOWN_DUPLICATE.value, *SUPERSEDED_REASONS)
    return (is_failed_crawl & to_mask(rows["width"].is_null())) | is_in(rows["reason"], reasons)


def select_unread_rows(snapshot: Snapshot) -> pa.Table:
    """The rows of the data whose content could not be read, and so cannot be compared."""
    rows = snapshot.stored
    is_read = equals(rows["state"], "kept") | equals(rows["reason"], Reason.EMPTY_TEXT.value)
    return rows.filter(~is_read & ~_get_withdrawn_mask(rows))


def describe_unread_rows(rows: pa.Table) -> str:
    first = rows.select(["source_id", "reason"]).slice(0, 5).to_pylist()
    return ", ".join(f"{row['source_id']} ({row['reason']})" for row in first)


def _find_unread_problem(snapshot: Snapshot) -> str | None:
    unread = select_unread_rows(snapshot)
    if not len(unread):
        return None
    names = describe_unread_rows(unread)
    return f"{len(unread):,} of its images cannot be used: {names}. Repair or delete them."
