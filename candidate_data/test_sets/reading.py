"""Test sets from their current files, or from the dataset's copy if the files are missing."""

import logging
import os
from dataclasses import dataclass, field

from candidate_data.dataset import Check, Dataset, Snapshot
from candidate_data.dataset.checks import compute_test_hash
from candidate_data.duplicates.rows import UniqueContentRows
from candidate_data.errors import InputError
from candidate_data.ingest.loading import load_item
from candidate_data.ingest.source_store import SourceStore
from candidate_data.readers import Columns, Source
from candidate_data.readers.items import AbsentSourceError
from candidate_data.readers.known import KNOWN_SOURCES
from candidate_data.readers.source import SPLIT_SEPARATOR
from candidate_data.reasons import Reason
from candidate_data.test_sets.check_list import list_watched_sources

log = logging.getLogger(__name__)


def get_absolute_spec(spec: str) -> str:
    path, separator, split = spec.partition(SPLIT_SEPARATOR)
    # As in `Source.from_spec`, links are not followed.
    return os.path.abspath(os.path.expanduser(path)) + separator + split  # noqa: PTH100, PTH111


@dataclass(frozen=True)
class TestSetReference:
    """A test set's name, the SOURCE to read again, and the dataset's copy of it."""

    name: str
    source: str | None
    copy: Snapshot

    def compute_hash(self) -> str:
        """The `test_hash` of its check."""
        return compute_test_hash(UniqueContentRows.from_snapshot(self.copy).hashes)


@dataclass
class TestSetReader:
    """Reads each SOURCE once for one command, and copies it into `dataset.tests_dir`."""

    dataset: Dataset
    sources: SourceStore
    read_sources: dict[str, TestSetReference] = field(default_factory=dict)

    def read(self, spec: str) -> TestSetReference:
        source = self.sources.locate(spec)
        if self.is_dataset(source.spec):
            raise InputError(f"The test set {spec} is the dataset itself. Use `dedup --within`.")
        if source.spec not in self.read_sources:
            copy = self.sources.store(source, self.dataset.tests_dir)
            self.read_sources[source.spec] = TestSetReference(source.name, source.spec, copy)
        return self.read_sources[source.spec]

    def read_watched(self, spec: str) -> TestSetReference | None:
        """None if deleted files make a checked test set unreadable.

        The stored copy then replaces it. That would omit new images, so with any it is an error.
        """
        try:
            return self.read(spec)
        except AbsentSourceError:
            return None
        except InputError:
            if self._has_only_missing_files(self.sources.locate(spec)):
                return None
            raise

    def read_checked(self, check: Check) -> TestSetReference | None:
        """None for a check that came without its test set, in an export, and covers every row."""
        snapshot = self.dataset.snapshot()
        has_copy = snapshot.has_test_copy(check)
        if not has_copy and not len(snapshot.select_uncovered_rows(check)):
            return None
        if check.source is not None and not (check.source in KNOWN_SOURCES and has_copy):
            if test_set := self.read_watched(check.source):
                return test_set
            log.warning("Test set %s has missing files; using its stored copy.", check.source)
        return TestSetReference(check.name, check.source, snapshot.load_test_set(check))

    def resolve_spec(self, spec: str) -> str:
        """`Source.spec`, also for a path that no longer exists."""
        try:
            return self.sources.locate(spec).spec
        except AbsentSourceError:
            return get_absolute_spec(spec)

    def is_dataset(self, source: str) -> bool:
        return source not in KNOWN_SOURCES and Dataset(source).path == self.dataset.path

    def find_checks(self, source: str) -> list[Check]:
        """The checks that watch this resolved SOURCE, and whose test set is stored."""
        snapshot = self.dataset.snapshot()
        return [
            check
            for check in snapshot.checks
            if source in list_watched_sources(self.dataset.path, check)
            and snapshot.has_test_copy(check)
        ]

    def _has_only_missing_files(self, source: Source) -> bool:
        """Whether some of its files are missing, and all that it lists is in the stored copies."""
        stored_ids, stored_hashes = set(), set()
        for check in self.find_checks(source.spec):
            rows = self.dataset.snapshot().load_test_set(check).stored
            stored_ids.update(rows["source_id"].to_pylist())
            stored_hashes.update(rows["source_sha256"].to_pylist())
        has_missing_file = False
        for loaded in map(load_item, source.read_contents(Columns(unlabelled=True)).iter_items()):
            is_missing = loaded.error is not None and loaded.error.reason == Reason.MISSING
            key = loaded.item.source_id if is_missing else loaded.identity
            if key not in (stored_ids if is_missing else stored_hashes):
                return False
            has_missing_file |= is_missing
        return has_missing_file
