"""Adding and forgetting test sets, and keeping their checks up to date."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

from candidate_data.dataset import Check, Dataset, Snapshot
from candidate_data.dataset.catalog import NamedTestSet
from candidate_data.dataset.check_names import get_versioned_name, index_checks_by_name
from candidate_data.duplicates.options import DetectorOptions
from candidate_data.errors import InputError
from candidate_data.ingest.source_store import SourceStore
from candidate_data.options import StrPath, to_strings
from candidate_data.readers.items import AbsentSourceError
from candidate_data.readers.known import KNOWN_SOURCES
from candidate_data.settings import Pipeline
from candidate_data.test_sets.adoption import adopt_checks
from candidate_data.test_sets.check_list import list_watched_sources, remove_test_set
from candidate_data.test_sets.checking import CheckUpdate, update_check
from candidate_data.test_sets.default import (
    list_default_sources,
    load_default_test_set,
    set_default_test_set,
)
from candidate_data.test_sets.reading import TestSetReader, TestSetReference, get_absolute_spec
from candidate_data.test_sets.relocation import relocate_test_sets
from candidate_data.test_sets.upgrade import upgrade_checks

log = logging.getLogger(__name__)


class TestSetManager:
    """The test sets of one dataset, under the settings of one command."""

    def __init__(self, dataset: Dataset, pipeline: Pipeline) -> None:
        self._dataset, self._pipeline = dataset, pipeline
        self.sources = SourceStore.from_pipeline(pipeline)
        self._reader = TestSetReader(dataset, self.sources)

    def adopt_checks(self, source: Snapshot) -> None:
        adopt_checks(self._dataset, source, self._resolve_defaults({}))

    def add_test_sets(self, specs: Sequence[str], options: DetectorOptions) -> list[CheckUpdate]:
        """Check each of `specs`, and make the last the default. Other checks are updated."""
        relocate_test_sets(self._dataset)
        # All are read first, so that bad input is reported before any check is recorded.
        test_sets = {test_set.source: test_set for test_set in map(self._reader.read, specs)}
        updates = [update_check(self._dataset, t, options) for t in test_sets.values()]
        set_default_test_set(self._dataset, self._reader.read(specs[-1]))
        self.update_checks(options.to_defaults(), finished=updates)
        return updates

    def update_checks(
        self, options: DetectorOptions, finished: Sequence[CheckUpdate] = ()
    ) -> list[CheckUpdate]:
        """Make each check, except the `finished` ones, cover all rows and current test files."""
        dataset = self._dataset
        relocate_test_sets(dataset)
        updates = {update.check.test_hash: update for update in finished}
        # Changed files can turn one check into two, so the list is read again after each.
        while pending := [c for c in dataset.snapshot().checks if c.test_hash not in updates]:
            check = pending[0]
            update = CheckUpdate(check, 0)
            if test_set := self._reader.read_checked(check):
                update = update_check(dataset, test_set, options)
            if update.searched_count:
                log.info("Checked %s rows against %s.", f"{update.searched_count:,}", check.name)
            updates[update.check.test_hash] = update
        for test_set in self._read_diverged_copies():
            update = update_check(dataset, test_set, options)
            log.info("%s differs from the checked test set; checked it too.", test_set.source)
            updates[update.check.test_hash] = update
        self._update_default_copy()
        return [updates[c.test_hash] for c in dataset.snapshot().checks if c.test_hash in updates]

    def refresh_checks(self, test: StrPath | None = None) -> Snapshot:
        """The dataset, once every check covers every row. If all do, nothing heavy is imported.

        `test` and each `test` under [dedup] and [train] are added first, and the last one under
        [dedup] becomes the default. An existing check keeps its own options.
        """
        dataset, options, default_source = self._dataset, self._resolve_defaults({}), None
        upgrade_checks(dataset)
        relocate_test_sets(dataset)
        for step in self._pipeline.list_steps("dedup"):
            step_options = self._resolve_defaults(step)
            for spec in to_strings(step.get("test")):
                default_source = self._watch_configured(spec, step_options) or default_source
        for step in self._pipeline.list_steps("train"):
            for spec in to_strings(step.get("test")):
                self._watch_configured(spec, options)
        for spec in to_strings(test):
            self._watch_test_set(spec, options)
        self.update_checks(options)
        if default_source and default_source not in list_default_sources(dataset.snapshot()):
            set_default_test_set(dataset, self._get_checked_test_set(default_source))
        return dataset.snapshot()

    def forget_test_set(self, name: str) -> tuple[str, list[str]]:
        """Drop the test set with this name, `NAME@hash` or SOURCE.

        Returns its name, and those of the test sets that have the same images and keep its check.
        """
        dataset = self._dataset
        relocate_test_sets(dataset)
        check, test_set = _find_test_set(dataset.snapshot().checks, name)
        remaining = remove_test_set(dataset.path, check, test_set)
        dropped_sources = list_watched_sources(dataset.path, check)
        if remaining:
            dropped_sources -= list_watched_sources(dataset.path, remaining)
        default = load_default_test_set(dataset.snapshot())
        with dataset.edit_tables() as catalog:
            checks = (remaining if c.test_hash == check.test_hash else c for c in catalog.checks)
            catalog.checks = list(filter(None, checks))
            if default and (
                (not remaining and default.compute_hash() == check.test_hash)
                or default.source in dropped_sources
            ):
                catalog.default_test = None
        return test_set.name, list(index_checks_by_name([remaining] if remaining else []))

    def _resolve_defaults(self, step: dict[str, Any]) -> DetectorOptions:
        flags = {key: value for key, value in step.items() if key in DetectorOptions.model_fields}
        saved = self._dataset.load_settings("dedup")
        return self._pipeline.resolve(DetectorOptions, "dedup", flags, saved).to_defaults()

    def _watch_test_set(self, spec: str, options: DetectorOptions) -> None:
        if not self._reader.find_checks(self._reader.resolve_spec(spec)):
            update_check(self._dataset, self._reader.read(spec), options)

    def _watch_configured(self, spec: str, options: DetectorOptions) -> str | None:
        """Returns the resolved SOURCE, or None if the dataset is itself that test set."""
        source = self._reader.resolve_spec(spec)
        if self._reader.is_dataset(source):
            return None
        try:
            self._watch_test_set(spec, options)
        except AbsentSourceError as error:
            raise InputError(f"Cannot check test = {spec!r} of the settings. {error}") from None
        return source

    def _get_checked_test_set(self, source: str) -> TestSetReference:
        if source in self._reader.read_sources:
            return self._reader.read_sources[source]
        check, snapshot = self._reader.find_checks(source)[-1], self._dataset.snapshot()
        test_set = next((t for t in check.test_sets if t.source == source), check.test_sets[-1])
        return TestSetReference(test_set.name, source, snapshot.load_test_set(test_set))

    def _update_default_copy(self) -> None:
        """Follow edits to the default's files. Every source that was read must be checked."""
        snapshot = self._dataset.snapshot()
        default = snapshot.catalog.default_test
        test_sets = map(self._reader.read_sources.get, list_default_sources(snapshot))
        test_set = next(filter(None, test_sets), None)
        if default and test_set and test_set.copy.path.name != default.test_copy:
            set_default_test_set(self._dataset, test_set)

    def _read_diverged_copies(self) -> Iterator[TestSetReference]:
        """Second copies of test sets, and those that moved with the dataset, that now differ."""
        root, checks = self._dataset.path, self._dataset.snapshot().checks
        sources = {source for check in checks for source in list_watched_sources(root, check)}
        for source in sorted(sources - {check.source for check in checks} - set(KNOWN_SOURCES)):
            test_set = self._reader.read_watched(source)
            if test_set is None:
                continue  # Deleted; its images stay checked.
            watching = self._reader.find_checks(source)
            if test_set.compute_hash() not in {check.test_hash for check in watching} or any(
                alias.source == source and alias.test_copy != test_set.copy.path.name
                for check in watching
                for alias in check.aliases
            ):
                yield test_set


def _find_test_set(checks: Sequence[Check], name: str) -> tuple[Check, NamedTestSet]:
    test_sets = [(check, test_set) for check in checks for test_set in check.test_sets]
    matches = [
        (check, t)
        for check, t in test_sets
        if name in (get_versioned_name(t.name, check), t.name, t.source)
    ] or [(check, t) for check, t in test_sets if t.source == get_absolute_spec(name)]
    if not matches:
        choices = ", ".join(index_checks_by_name(checks)) or "(none)"
        raise InputError(f"No checked test set is called {name!r}. Name one of: {choices}.")
    keys = [get_versioned_name(t.name, check) for check, t in matches]
    if len(set(keys)) < len(keys):  # Equal names and images; only the SOURCE differs.
        keys = [t.source or key for key, (_, t) in zip(keys, matches, strict=True)]
    if len(set(keys)) > 1:
        raise InputError(f"Several test sets are called {name!r}. Name one of: {', '.join(keys)}.")
    return matches[0]
