"""`Dataset`: a directory of manifest parts, image shards, checks, verdicts and runs."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from candidate_data.dataset import former_labels
from candidate_data.dataset.catalog import (
    CATALOG_FILE,
    Catalog,
    attach_table,
    edit_catalog,
    read_catalog,
)
from candidate_data.dataset.files import (
    CorruptFileError,
    get_file_signature,
    lock_or_raise,
)
from candidate_data.dataset.schema import MANIFEST_SCHEMA
from candidate_data.dataset.snapshot import Snapshot
from candidate_data.dataset.verdicts import (
    VERDICTS_FILE,
    Verdict,
    append_verdicts,
    forward_drops,
    select_latest,
)
from candidate_data.dataset.writer import Writer
from candidate_data.errors import CandidateDataError, InputError

if TYPE_CHECKING:
    import pandas as pd
    from PIL import Image

DEFAULT_PATH = "manifests/default"
MANAGED_DIRECTORIES = ("parts", "shards", "tables")


class Dataset:
    """A dataset directory. It is created by the first command that writes to it."""

    def __init__(self, path: str | os.PathLike[str] = DEFAULT_PATH) -> None:
        self.path = Path(path).expanduser().resolve()  # A later `chdir` must not move it.
        self.cache_dir = self.path / "cache"
        self.runs_dir = self.path / "runs"
        self.tests_dir = self.path / "tests"
        self._latest: Snapshot | None = None
        self._latest_signature: object = None

    def __repr__(self) -> str:
        return f"Dataset({str(self.path)!r})"

    def __fspath__(self) -> str:
        return str(self.path)

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self.path,)

    @property
    def exists(self) -> bool:
        return (self.path / CATALOG_FILE).is_file()

    def snapshot(self) -> Snapshot:
        """The latest committed state. It is cached until the dataset changes."""
        if not self.exists:
            raise InputError(
                f"There is no dataset at {self.path}. Start one with `crawl` or `import`, "
                "or name another with -d."
            )
        signature = [get_file_signature(self.path / name) for name in (CATALOG_FILE, VERDICTS_FILE)]
        if self._latest is None or signature != self._latest_signature:
            catalog, old = read_catalog(self.path), self._latest
            merged = old.merged if old and old.catalog.parts == catalog.parts else None
            try:
                self._latest = Snapshot(self.path, catalog, merged)
                self._latest_signature = signature
            except CorruptFileError:
                if read_catalog(self.path) == catalog:
                    raise
                return self.snapshot()  # A commit replaced the file while it was being read.
        return self._latest

    def to_pandas(self) -> "pd.DataFrame":
        """The manifest: every row, whatever its state."""
        return self.snapshot().table.select(MANIFEST_SCHEMA.names).to_pandas()

    def image(self, id: str) -> "Image.Image":
        """The decoded image of the row with this `id`."""
        from candidate_data.images import decode_image

        snapshot = self.snapshot()
        row = snapshot.stored.slice(snapshot.get_row_index(id), 1)
        if row["shard"].null_count:
            state = row["reason"][0].as_py() or row["state"][0].as_py()
            raise InputError(f"Row {id} has no image ({state}).")
        return decode_image(snapshot.get_blobs(row)[0])

    def overlaps(self) -> "pd.DataFrame":
        """Every scored pair of a test row and a row of this dataset, most similar first."""
        import pandas as pd

        snapshot = self.snapshot()
        pairs = snapshot.pair_table.drop_columns("score_status").to_pandas()
        members = [
            check.members.to_pandas().assign(test_copy=check.record.test_copy)
            for check in snapshot.loaded_checks
        ]
        if members:  # A test set can list one content under several ids.
            pairs = pairs.drop(columns="test_id").merge(pd.concat(members))
        pairs = pairs.merge(snapshot.kept[["content_sha256", "id", "source_id"]])
        first = ["test_id", "source_id", "id", "l2", "ssim", "score", "status", "verdict", "test"]
        return pairs[first + [c for c in pairs.columns if c not in (*first, "test_copy")]]

    def ensure_exists(self) -> None:
        if self.exists:
            return
        # Unreferenced files in these directories are deleted, so they must not exist yet.
        if existing := [name for name in MANAGED_DIRECTORIES if (self.path / name).exists()]:
            raise InputError(
                f"{self.path} has a {existing[0]} directory but no {CATALOG_FILE}. "
                "Restore that file, or name another directory with -d."
            )
        with edit_catalog(self.path):
            pass

    @contextmanager
    def open_writer(self) -> Iterator[Writer]:
        """Take the writer lock. Rows are committed on exit, also after an expected error."""
        self.ensure_exists()
        message = f"Another command is writing to {self.path}. Wait for it, then run this again."
        with lock_or_raise(self.path / ".writer.lock", message):
            writer = Writer(self.path)
            writer.delete_unreferenced_files()
            try:
                yield writer
            except (CandidateDataError, KeyboardInterrupt):
                writer.commit()
                raise
            writer.commit()

    def load_settings(self, stage: str) -> dict[str, Any]:
        return read_catalog(self.path).settings.get(stage, {})

    def save_settings(self, stage: str, settings: Mapping[str, Any]) -> None:
        self.ensure_exists()
        with edit_catalog(self.path) as catalog:
            catalog.settings[stage] = dict(settings)

    def add_verdicts(self, verdicts: Iterable[Verdict]) -> None:
        """A verdict on a label that the source has corrected is also copied to the new label."""
        added = list(verdicts)
        added += former_labels.forward_verdicts(self.path, self.snapshot, added)
        if any(verdict.kind == "class" for verdict in added):
            snapshot = self.snapshot()
            before = [*snapshot.received_verdicts, *snapshot.verdicts]
            # The copies come first, so that a torn write cannot lose them.
            added[:0] = forward_drops(snapshot.verdicts, before, select_latest([*before, *added]))
        append_verdicts(self.path, added)

    def store_attachment(
        self, name: str, table: pa.Table, details: Mapping[str, Any] | None = None
    ) -> None:
        """Replace the attachment `name`, in a commit of its own."""
        with self.edit_tables() as catalog:
            attach_table(self.path, catalog, name, table, **(details or {}))

    @contextmanager
    def edit_tables(self) -> Iterator[Catalog]:
        """Edit the catalog; tables are written, and unused ones deleted, only under its lock."""
        with edit_catalog(self.path) as catalog:
            referenced = {self.path / ref.path for ref in catalog.list_files()}
            for path in set((self.path / "tables").glob("*")) - referenced:
                path.unlink()
            yield catalog
