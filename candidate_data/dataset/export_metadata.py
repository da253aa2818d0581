"""The metadata files of an export: the manifest's `ExportInfo`, SHA256SUMS and history.zip."""

import tempfile
import weakref
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from candidate_data.dataset import received, revisions
from candidate_data.dataset.catalog import CATALOG_FILE, Catalog, Check, attach_table, read_catalog
from candidate_data.dataset.columns import TEXT, Column, equals, is_in, is_valid, set_columns
from candidate_data.dataset.files import CorruptFileError, hash_file
from candidate_data.dataset.former_labels import select_forwarded_labels, store_former_labels
from candidate_data.dataset.schema import (
    LOCATION_FIELDS,
    MANIFEST_SCHEMA,
    ROW_FIELDS,
    ClassSpec,
    Kind,
)
from candidate_data.dataset.snapshot import Snapshot
from candidate_data.dataset.verdicts import VERDICTS_FILE, serialize_verdicts
from candidate_data.reasons import SUPERSEDED_REASONS

MANIFEST_FILE = "manifest.parquet"
HISTORY_FILE = "history.zip"
CHECKSUMS_FILE = "SHA256SUMS"
METADATA_KEY = b"candidate_data"
MAX_HISTORY_BYTES = 2**33
EXPORTED_ATTACHMENTS = ("tombstones", "groups", "audit", received.ATTACHMENT, revisions.ATTACHMENT)
OMITTED_ATTACHMENT = "omitted_rows"  # Only in the history of an export.
OMITTED_SCHEMA = pa.schema(
    dict.fromkeys(("id", "content_sha256", "label", "reason", "excluded_because"), TEXT)
)
# The values of `excluded_because` that an importer can only derive from the sender's row.
WITHDRAWAL_REASONS = ("label_rejected", "unlabelled", "keyword_dropped", *SUPERSEDED_REASONS)


class ExportInfo(BaseModel):
    """Stored in the schema metadata of an exported manifest."""

    format: str
    kind: Kind
    classes: list[ClassSpec]
    checked_against: list[str]
    size: int | None = None  # Of an .npz whose images were resized.
    recipe: str  # A hash of the release and the settings that wrote it.

    @classmethod
    def from_manifest(cls, manifest: Path) -> "ExportInfo | None":
        try:
            schema = pq.read_schema(manifest)
        except pa.ArrowInvalid:
            return None
        if schema.names != MANIFEST_SCHEMA.names:  # With other columns, it is an ordinary table.
            return None
        content = (schema.metadata or {}).get(METADATA_KEY)
        return cls.model_validate_json(content) if content else None


class Checksums(dict[str, str]):
    """SHA-256 by relative path, as `sha256sum` lists them."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def is_intact(self, name: str) -> bool:
        path = self.directory / name
        return path.is_file() and hash_file(path) == self[name]


def read_checksums(directory: Path) -> Checksums:
    checksums = Checksums(directory)
    for line in (directory / CHECKSUMS_FILE).read_text(encoding="utf-8").splitlines():
        sha256, _, name = line.partition("  ")
        if not name or Path(name).anchor or ".." in Path(name).parts:
            raise CorruptFileError(directory / CHECKSUMS_FILE, "damaged")
        checksums[name] = sha256
    return checksums


def write_history(snapshot: Snapshot, exported_ids: Column, target: Path) -> None:
    """Write history.zip: a dataset without rows, pixels or local paths."""
    catalog = Catalog(**{n: getattr(snapshot.catalog, n) for n in ("created", "kind", "classes")})
    for check in snapshot.checks:
        # The same bytes, whichever dataset exports the check.
        catalog.checks.append(remove_local_paths(check).model_copy(update={"is_imported": False}))
    attachments = snapshot.catalog.attachments
    catalog.attachments = {n: attachments[n] for n in EXPORTED_ATTACHMENTS if n in attachments}
    roots = {ref.path: snapshot.path for ref in catalog.list_files()}
    with tempfile.TemporaryDirectory() as directory, zipfile.ZipFile(target, "w") as archive:
        store_former_labels(Path(directory), catalog, select_forwarded_labels(snapshot))
        if len(omitted_rows := _select_omitted_rows(snapshot, exported_ids)):
            attach_table(Path(directory), catalog, OMITTED_ATTACHMENT, omitted_rows)
        # A bare ZipInfo has a fixed date.
        archive.writestr(zipfile.ZipInfo(CATALOG_FILE), catalog.model_dump_json(indent=1))
        archive.writestr(zipfile.ZipInfo(VERDICTS_FILE), serialize_verdicts(snapshot.verdict_log))
        for path in sorted({ref.path for ref in catalog.list_files()}):
            content = Path(roots.get(path, directory), path).read_bytes()
            archive.writestr(zipfile.ZipInfo(path), content)


def remove_local_paths(check: Check) -> Check:
    """`check` without `watched_paths`, and without each `source` that is a path."""
    *aliases, primary = (
        t.model_copy(update={"source": None}) if t.source and Path(t.source).is_absolute() else t
        for t in check.test_sets
    )
    return check.model_copy(
        update={"source": primary.source, "aliases": aliases, "watched_paths": []}
    )


def _select_omitted_rows(snapshot: Snapshot, exported_ids: Column) -> pa.Table:
    """The rows outside `exported_ids` with a decision that an earlier export's importer needs."""
    rows = snapshot.table
    reasons = (*WITHDRAWAL_REASONS, "duplicate", "suspect")
    row_mask = is_in(rows["excluded_because"], reasons) | is_valid(rows["label_verdict"])
    row_mask &= ~is_in(rows["id"], exported_ids) & ~equals(rows["excluded_because"], "removed")
    rows = set_columns(rows, label=rows["original_label"]).select(OMITTED_SCHEMA.names)
    return rows.filter(row_mask).cast(OMITTED_SCHEMA).combine_chunks()


def read_omitted_rows(destination: Snapshot, source: Snapshot) -> pa.Table:
    """The rows that the export `source` omits, and that `destination` received earlier."""
    rows = source.get_attachment(OMITTED_ATTACHMENT) or OMITTED_SCHEMA.empty_table()
    return rows.filter(is_in(rows["id"], destination.stored["id"].filter(~destination.is_own)))


def open_history(path: Path, manifest: pa.Table) -> Snapshot:
    """A snapshot of the exporting dataset, restricted to the rows of `manifest`."""
    directory = tempfile.TemporaryDirectory()
    root = Path(directory.name)
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_HISTORY_BYTES:
                raise CorruptFileError(path, "damaged: it unpacks to over 8 GB")
            archive.extractall(root)
    except zipfile.BadZipFile:
        raise CorruptFileError(path, "damaged") from None
    locations = {field.name: pa.nulls(len(manifest), field.type) for field in LOCATION_FIELDS}
    rows = set_columns(manifest.select(ROW_FIELDS), label=manifest["original_label"], **locations)
    snapshot = Snapshot(root, read_catalog(root), rows)
    weakref.finalize(snapshot, directory.cleanup)
    return snapshot
