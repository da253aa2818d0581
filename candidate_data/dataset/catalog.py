"""dataset.json: the catalog, whose atomic replacement commits a change."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
from filelock import FileLock
from pydantic import BaseModel, Field, ValidationError

from candidate_data.dataset import files
from candidate_data.dataset.files import CorruptFileError, FileRef
from candidate_data.dataset.schema import ClassSpec, Kind
from candidate_data.errors import InputError

FORMAT_VERSION = 1
DECODER_VERSION = 2  # Increment it whenever `images` decodes a file differently; see `upgrade`.
CATALOG_FILE = "dataset.json"


class NamedTestSet(BaseModel, frozen=True):
    """One of the test sets that share a check because they have the same images."""

    name: str
    source: str | None
    test_copy: str


class Check(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """A complete comparison of the `covered` content with one test set."""

    name: str
    source: str | None  # The SOURCE to read again; None once its files have changed.
    # The watched paths of the test set, also relative to the dataset in case both are moved.
    # A path whose content changes gets a check of its own.
    watched_paths: list[str] = Field(
        default=[], validation_alias="places", serialization_alias="places"
    )
    test_hash: str  # Of the test set's content alone: not its names, order or labels.
    test_copy: str  # The directory under tests/.
    method: dict[str, Any]
    suspect_at: float
    duplicate_at: float
    members: FileRef  # test_id, test_sha256
    covered: FileRef  # content_sha256
    pairs: FileRef
    is_imported: bool = False  # Another dataset chose `method`.
    aliases: list[NamedTestSet] = []  # The other test sets with these images.

    @property
    def test_sets(self) -> list[NamedTestSet]:
        """`aliases`, then the test set that `name`, `source` and `test_copy` describe."""
        primary = NamedTestSet(name=self.name, source=self.source, test_copy=self.test_copy)
        return [*self.aliases, primary]


class DefaultTestSet(BaseModel, frozen=True):
    """Separate from its check, which all test sets with the same images share."""

    name: str
    source: str | None
    relative_source: str | None  # To the dataset, in case both are moved together.
    test_copy: str


AnyTestSet = Check | NamedTestSet | DefaultTestSet


class Attachment(BaseModel, frozen=True):
    file: FileRef
    details: dict[str, Any] = {}


class Catalog(BaseModel):
    format_version: int = FORMAT_VERSION
    decoder_version: int = DECODER_VERSION  # That of each row's `content_sha256`.
    created: date = Field(default_factory=lambda: datetime.now(UTC).date())
    kind: Kind | None = None
    classes: list[ClassSpec] = []
    settings: dict[str, dict[str, Any]] = {}
    parts: list[FileRef] = []
    shards: list[FileRef] = []
    checks: list[Check] = []
    default_test: DefaultTestSet | None = None
    attachments: dict[str, Attachment] = {}

    def list_files(self) -> list[FileRef]:
        checked = [ref for c in self.checks for ref in (c.members, c.covered, c.pairs)]
        attached = [attachment.file for attachment in self.attachments.values()]
        return [*self.parts, *self.shards, *checked, *attached]


def read_catalog(root: Path) -> Catalog:
    """The committed state; an empty catalog if `root` has none."""
    path = root / CATALOG_FILE
    if not path.is_file():
        return Catalog()
    try:
        content = json.loads(path.read_bytes())
        if content["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{root} has format version {content['format_version']}, and this release reads "
                f"up to {FORMAT_VERSION}. Upgrade candidate-data."
            )
        catalog = Catalog.model_validate({"decoder_version": 1, **content})
    except (json.JSONDecodeError, UnicodeError, ValidationError, KeyError, TypeError):
        raise CorruptFileError(path, "damaged") from None
    catalog.checks = [_infer_aliases(root, check) for check in catalog.checks]
    paths = [ref.path for ref in catalog.list_files()]
    paths += [test_set.test_copy for check in catalog.checks for test_set in check.test_sets]
    paths += [catalog.default_test.test_copy] if catalog.default_test else []
    if any(Path(name).anchor or ".." in Path(name).parts for name in paths):
        raise CorruptFileError(path, "damaged: it names a file outside the dataset")
    if "default_test" not in content:
        catalog.default_test = _infer_default_test(root, catalog.checks)
    return catalog


def load_attachment(root: Path, catalog: Catalog, name: str, schema: pa.Schema) -> pa.Table:
    """The attachment `name`, or an empty table with `schema`."""
    attachment = catalog.attachments.get(name)
    return files.load_table(root, attachment.file) if attachment else schema.empty_table()


def attach_table(
    root: Path, catalog: Catalog, name: str, table: pa.Table, /, **details: Any
) -> None:
    """Replace the attachment `name`. Call it within `Dataset.edit_tables`."""
    file = files.store_table(root, "tables", table)
    catalog.attachments[name] = Attachment(file=file, details=details)


def has_test_copy(root: Path, test_set: AnyTestSet) -> bool:
    """False for a check that came with an export."""
    return (root / "tests" / test_set.test_copy / CATALOG_FILE).is_file()


def get_relative_source(root: Path, source: str | None) -> str | None:
    if source is not None and Path(source).is_absolute():
        with suppress(ValueError):  # Windows has no relative path to another drive.
            return os.path.relpath(source, root)
    return None


def find_relative_source(root: Path, check: Check, source: str | None) -> str | None:
    """The entry of `check.watched_paths` that was recorded for `source`, also after a move."""
    if source is None or not Path(source).is_absolute():
        return None
    if (relative_source := get_relative_source(root, source)) in check.watched_paths:
        return relative_source
    # `watched_paths` also has the relative paths of other copies, which `source` does not end with.
    suffixes = {
        path: tuple(part for part in Path(path).parts if part != os.pardir)
        for path in check.watched_paths
        if not Path(path).is_absolute()
    }
    parts = Path(source).parts
    paths = [path for path, suffix in suffixes.items() if parts[-len(suffix) :] == suffix]
    return max(paths, key=lambda path: len(suffixes[path]), default=None)


def _infer_aliases(root: Path, check: Check) -> Check:
    """Before release 0.4.0, only `watched_paths` recorded the other test sets of a check."""
    if "aliases" in check.model_fields_set:
        return check
    relative_source = find_relative_source(root, check, check.source)
    aliases = [
        NamedTestSet(name=Path(path).name, source=path, test_copy=check.test_copy)
        for path in check.watched_paths
        if Path(path).is_absolute()
        and path != check.source
        and not (relative_source and relative_source == find_relative_source(root, check, path))
    ]
    return check.model_copy(update={"aliases": aliases})


def _infer_default_test(root: Path, checks: list[Check]) -> DefaultTestSet | None:
    """In a catalog of release 0.2.0, the default is the last check whose test set is stored."""
    check = next((check for check in reversed(checks) if has_test_copy(root, check)), None)
    if check is None:
        return None
    relative_paths = [path for path in check.watched_paths if not Path(path).is_absolute()]
    relative_source = relative_paths[0] if len(relative_paths) == 1 else None
    return DefaultTestSet(**check.test_sets[-1].model_dump(), relative_source=relative_source)


@contextmanager
def edit_catalog(root: Path) -> Iterator[Catalog]:
    """Change the catalog and commit. The lock is brief, so a check can commit during a crawl."""
    root.mkdir(parents=True, exist_ok=True)
    with FileLock(root / ".commit.lock"):
        catalog = read_catalog(root)
        yield catalog
        with files.write_atomically(root / CATALOG_FILE) as temporary:
            temporary.write_text(catalog.model_dump_json(indent=1), encoding="utf-8")
