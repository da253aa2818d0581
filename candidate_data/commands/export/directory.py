"""The output directory: built in a staging directory, checksummed, then renamed into place."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock

from candidate_data import __version__
from candidate_data.commands.export.card import render_card
from candidate_data.commands.export.croissant import render_croissant
from candidate_data.commands.export.formats.base import FormatWriter
from candidate_data.commands.export.options import ExportOptions
from candidate_data.commands.export.result import ExportResult
from candidate_data.commands.export.row_selection import select_rows
from candidate_data.dataset import MANIFEST_SCHEMA, Snapshot, compute_fingerprint
from candidate_data.dataset.export_metadata import (
    CHECKSUMS_FILE,
    HISTORY_FILE,
    MANIFEST_FILE,
    METADATA_KEY,
    ExportInfo,
    write_history,
)
from candidate_data.dataset.files import add_path_to_os_error, hash_file
from candidate_data.dataset.integrity import inspect_export
from candidate_data.errors import InputError

CARD_FILE, CROISSANT_FILE = "README.md", "croissant.json"
ROW_GROUP_ROWS = 50_000


@contextmanager
def lock_output_directory(output_directory: Path) -> Iterator[None]:
    """Wait until no other export writes to `output_directory`."""
    resolved = output_directory.expanduser().resolve()
    lock_path = resolved.parent / f".{resolved.name}.exporting.lock"
    lock_path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(lock_path):
        try:
            yield
        finally:
            # A waiter that gets the lock on the unlinked file opens the path again.
            with suppress(OSError):  # Windows cannot unlink an open file.
                lock_path.unlink()


def write_export(snapshot: Snapshot, options: ExportOptions) -> ExportResult:
    """The caller holds `lock_output_directory(options.out)`."""
    rows, classes, counts = select_rows(snapshot, options)
    if not len(rows):
        raise InputError("There are no rows to export. `status` lists the excluded rows by reason.")
    writer_type = import_module(f"{__package__}.formats.{options.format}").Writer
    writer: FormatWriter = writer_type(snapshot, rows, [c.name for c in classes], options.size)
    tests = list(snapshot.checks_by_name)
    info = ExportInfo(
        format=options.format,
        kind=snapshot.kind,
        classes=classes,
        checked_against=tests,
        size=writer.image_size,
        recipe=compute_fingerprint(__version__, options.model_dump(exclude={"out"})),
    )
    out = options.out.expanduser().resolve()
    _require_replaceable(out)
    with add_path_to_os_error(options.out), _create_staging_directory(out) as directory:
        _write_manifest(directory / MANIFEST_FILE, writer.rows, info)
        write_history(snapshot, writer.rows["id"], directory / HISTORY_FILE)
        (directory / CARD_FILE).write_bytes(render_card(writer, options, counts).encode())
        # The manifest determines the content, so these three files identify the export.
        up_to_date = (out / CHECKSUMS_FILE).is_file() and all(
            hash_file(path) == hash_file(out / path.name) for path in directory.iterdir()
        )
        if not up_to_date:
            writer.write_content(directory)
            _write_file_listings(directory, writer, options)
            if out.exists():
                out.rename(directory.with_name("old"))
            directory.rename(out)
    return ExportResult(options.out, info.format, len(rows), counts, bool(tests), tests, up_to_date)


@contextmanager
def _create_staging_directory(out: Path) -> Iterator[Path]:
    """Yield an empty directory. Its parent, a sibling of `out`, is deleted on exit."""
    parent = out.with_name(f".{out.name}.exporting")
    shutil.rmtree(parent, ignore_errors=True)  # A killed export leaves it behind.
    try:
        (parent / "new").mkdir(parents=True)
        yield parent / "new"
    finally:
        shutil.rmtree(parent, ignore_errors=True)


def _write_file_listings(root: Path, writer: FormatWriter, options: ExportOptions) -> None:
    hashes = {
        path.relative_to(root).as_posix(): hash_file(path)
        for path in sorted(root.glob(writer.checksum_glob))
        if path.is_file() and path.name != CHECKSUMS_FILE
    }
    (root / CROISSANT_FILE).write_bytes(render_croissant(writer, options, hashes).encode())
    hashes[CROISSANT_FILE] = hash_file(root / CROISSANT_FILE)
    with (root / CHECKSUMS_FILE).open("ab") as file:
        file.writelines(f"{sha256}  {path}\n".encode() for path, sha256 in hashes.items())


def _write_manifest(path: Path, rows: pa.Table, info: ExportInfo) -> None:
    schema = MANIFEST_SCHEMA.with_metadata({METADATA_KEY: info.model_dump_json()})
    with pq.ParquetWriter(path, schema, compression="zstd") as writer:
        for start in range(0, len(rows), ROW_GROUP_ROWS):
            # Without `combine_chunks`, the file's bytes depend on the table's chunk layout.
            group = rows.slice(start, ROW_GROUP_ROWS).select(schema.names).combine_chunks()
            writer.write_table(group)


def _require_replaceable(out: Path) -> None:
    """Only an empty directory or an unmodified export may be replaced."""
    if out == Path.cwd().resolve():
        raise InputError(f"OUT={out} is the working directory. Name a new directory.")
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    if not (out.is_dir() and (out / CHECKSUMS_FILE).is_file() and (out / HISTORY_FILE).is_file()):
        raise InputError(f"{out} exists and is not an export. Name a new or empty directory.")
    for path, problem in inspect_export(out).damaged.items():
        raise InputError(f"{path} is {problem}. Delete {out}, or name another directory.")
