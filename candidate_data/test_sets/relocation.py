"""Path updates for test sets that were moved together with the dataset."""

import os
from pathlib import Path

from candidate_data.dataset import Check, Dataset
from candidate_data.dataset.catalog import find_relative_source
from candidate_data.readers.source import SPLIT_SEPARATOR
from candidate_data.test_sets.check_list import set_test_sets


def relocate_test_sets(dataset: Dataset) -> None:
    """Replace each missing `source` with its path relative to the dataset, if that exists."""
    checks = dataset.snapshot().checks
    sources = {test_set.source for check in checks for test_set in check.test_sets}
    new_sources = {
        test_set.source: source
        for check in checks
        for test_set in check.test_sets
        if (source := _find_moved_source(dataset.path, check, test_set.source))
        and source not in sources
    }
    if not new_sources:
        return
    with dataset.edit_tables() as catalog:
        for index, check in enumerate(catalog.checks):
            test_sets = [
                t.model_copy(update={"source": new_sources.get(t.source, t.source)})
                for t in check.test_sets
            ]
            paths = sorted({new_sources.get(path, path) for path in check.watched_paths})
            catalog.checks[index] = set_test_sets(dataset.path, check, test_sets, paths)
        default = catalog.default_test
        if default and (source := new_sources.get(default.source)):
            catalog.default_test = default.model_copy(update={"source": source})


def _find_moved_source(root: Path, check: Check, source: str | None) -> str | None:
    relative_source = find_relative_source(root, check, source)
    if source is None or relative_source is None or _is_present(source):
        return None
    moved_source = os.path.normpath(root / relative_source)
    return moved_source if _is_present(moved_source) else None


def _is_present(source: str) -> bool:
    return Path(source).exists() or Path(source.rsplit(SPLIT_SEPARATOR, 1)[0]).exists()
