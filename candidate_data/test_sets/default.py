"""The default test set: the one that `train` scores when it is given none."""

import os

from candidate_data.dataset import Dataset, Snapshot
from candidate_data.dataset.catalog import DefaultTestSet, get_relative_source
from candidate_data.test_sets.reading import TestSetReference


def load_default_test_set(snapshot: Snapshot) -> TestSetReference | None:
    default = snapshot.catalog.default_test
    if default is None or not snapshot.has_test_copy(default):
        return None
    return TestSetReference(default.name, default.source, snapshot.load_test_set(default))


def set_default_test_set(dataset: Dataset, test_set: TestSetReference) -> None:
    """`test_set` must have been checked."""
    default = DefaultTestSet(
        name=test_set.name,
        source=test_set.source,
        relative_source=get_relative_source(dataset.path, test_set.source),
        test_copy=test_set.copy.path.name,
    )
    if default != dataset.snapshot().catalog.default_test:
        with dataset.edit_tables() as catalog:
            catalog.default_test = default


def list_default_sources(snapshot: Snapshot) -> list[str]:
    """The default's SOURCE, then its location if it was moved together with the dataset."""
    default = snapshot.catalog.default_test
    if default is None or default.source is None:
        return []
    if default.relative_source is None:
        return [default.source]
    return [default.source, os.path.normpath(snapshot.path / default.relative_source)]
