"""An export. Its rows keep their ids, and its history is imported with them."""

import tarfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from candidate_data.dataset import Row, Snapshot
from candidate_data.dataset.columns import equals, to_mask
from candidate_data.dataset.export_metadata import (
    CHECKSUMS_FILE,
    HISTORY_FILE,
    MANIFEST_FILE,
    ExportInfo,
    open_history,
    read_checksums,
)
from candidate_data.dataset.manifest import get_current_labels
from candidate_data.dataset.schema import to_rows
from candidate_data.errors import InputError
from candidate_data.progress import track_progress
from candidate_data.readers.arrays import StoredArray
from candidate_data.readers.directories import find_images
from candidate_data.readers.items import Contents, Item, RawImage, ReadRequest
from candidate_data.readers.labels import create_class_specs
from candidate_data.reasons import Reason

_DESCRIPTION_FILES = ("README.md", "croissant.json")  # Publishers edit them.
_IMAGE_FILE_SUFFIXES = {"hf": ".parquet", "webdataset": ".tar", "npz": ".npz"}


def can_read(path: Path) -> bool:
    path = _get_manifest_path(path)
    return path.suffix == ".parquet" and path.is_file() and bool(ExportInfo.from_manifest(path))


def read_contents(request: ReadRequest) -> Contents:
    request.reject_split()
    path = _get_manifest_path(request.path)
    info = ExportInfo.from_manifest(path)
    assert info is not None
    _verify_checksums(path, info.format)
    rows = pq.ParquetFile(path).read()
    if history := _read_history(path, rows):  # Its verdicts reproduce the exported labels.
        rows = rows.set_column(1, "label", rows["original_label"])

    def iter_items() -> Iterator[Item]:
        if info.format == "manifest" or info.kind == "text":
            return (Item.from_row(drop_pixels(row)) for row in to_rows(rows))
        images = _read_images(path.parent, info.format, rows["id"].to_pylist())
        return (Item.from_row(row, image) for row, image in zip(to_rows(rows), images, strict=True))

    # Classes that were filtered out would stay empty here, and so stop `train`.
    labels = set(rows["label"].unique().to_pylist())
    merged = [spec for spec in history.catalog.classes if spec.name in labels] if history else []
    declared = {spec.name: spec for spec in (*info.classes, *merged)}
    classes = create_class_specs(get_current_labels(rows), declared.values())
    return Contents(iter_items, len(rows), classes, history=history, keeps_ids=True)


def drop_pixels(row: Row) -> Row:
    """`row` as it is received without its image: pending if it has a URL, else missing."""
    if row.state != "kept" or row.text is not None:
        return row
    if row.url:
        return replace(row, state="pending", reason=Reason.NOT_DOWNLOADED, content_sha256=None)
    return replace(row, state="rejected", reason=Reason.MISSING, content_sha256=None)


def _get_manifest_path(path: Path) -> Path:
    if path.is_dir():
        return path / MANIFEST_FILE
    return path.with_name(MANIFEST_FILE) if path.name == "data.npz" else path


def _verify_checksums(manifest_path: Path, export_format: str) -> None:
    """Compare each file that the import reads with SHA256SUMS, before any row is stored."""
    directory = manifest_path.parent
    if manifest_path.name != MANIFEST_FILE or not (directory / CHECKSUMS_FILE).is_file():
        if export_format == "manifest":  # It may be distributed alone.
            return
        raise InputError(f"{manifest_path} has no {CHECKSUMS_FILE}. Copy the whole export again.")
    checksums = read_checksums(directory)
    names = [name for name in checksums if name not in _DESCRIPTION_FILES]
    with track_progress(f"Verifying {directory.name}", len(names)) as bar:
        for name in names:
            if not checksums.is_intact(name):
                path = directory / name
                problem = "does not match" if path.exists() else "is missing, but is in"
                raise InputError(f"{path} {problem} {CHECKSUMS_FILE}. Copy it again.")
            bar.advance()


def _read_history(path: Path, manifest: pa.Table) -> Snapshot | None:
    if path.name == MANIFEST_FILE and path.with_name(HISTORY_FILE).is_file():
        return open_history(path.with_name(HISTORY_FILE), manifest)
    if (equals(manifest["state"], "kept") & ~to_mask(manifest["usable"])).any():
        raise InputError(
            f"{path} has rows that were held back, and without {HISTORY_FILE} beside it they "
            "would become usable. Import the whole export directory."
        )
    return None


def _read_images(directory: Path, export_format: str, ids: list[str]) -> Iterator[RawImage]:
    """Each row's image, in the manifest's order."""
    names = set(read_checksums(directory))
    if export_format == "folder":
        if added := sorted(set(find_images(directory)[0]) - names):
            raise InputError(
                f"{directory / added[0]} was added or moved after the export. To import the "
                f"directory as it is now, delete its {MANIFEST_FILE}."
            )
        paths = {Path(name).stem: directory / name for name in sorted(names)}
        return (paths.get(id, directory / id) for id in ids)
    if not (suffix := _IMAGE_FILE_SUFFIXES.get(export_format)):
        raise InputError(f"`import` cannot read images of --format {export_format}. Export as hf.")
    files = sorted(name for name in names - {MANIFEST_FILE} if name.endswith(suffix))
    return chain.from_iterable(_read_image_file(directory / name) for name in files)


def _read_image_file(path: Path) -> Iterator[RawImage]:
    if path.suffix == ".parquet":
        for batch in pq.ParquetFile(path).iter_batches(256, columns=["image"]):
            yield from batch["image"].field("bytes").to_pylist()
    elif path.suffix == ".npz":
        yield from chain.from_iterable(StoredArray(path, "images.npy").iter_chunks())
    else:
        with tarfile.open(path) as archive:
            for member in archive:
                if member.name.endswith((".jpg", ".png")) and (file := archive.extractfile(member)):
                    yield file.read()
