"""The rows of `--test` and `--clean`, labelled with the dataset's classes."""

import logging
from collections import Counter
from dataclasses import dataclass

from candidate_data.commands.train.options import TrainOptions
from candidate_data.dataset import Dataset, Snapshot
from candidate_data.dataset.columns import is_in
from candidate_data.dataset.rows import Rows
from candidate_data.duplicates.holdout import find_copies
from candidate_data.errors import InputError
from candidate_data.ingest.source_store import match_labels
from candidate_data.test_sets import TestSetManager, load_default_test_set

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class MatchedSet:
    name: str
    rows: Rows
    left_out: dict[str, int]  # Counts of the rows that match no class, by their own label.


def load_sources(
    dataset: Dataset, options: TrainOptions
) -> tuple[Snapshot, MatchedSet | None, Rows | None]:
    """The dataset with current overlap checks, the test set and the clean rows."""
    snapshot, manager = dataset.snapshot(), TestSetManager(dataset, options.pipeline)
    test = clean = None
    # Matching comes first, because it can fail and the overlap check can take long.
    if options.test is not None:
        source = manager.sources.locate(options.test, "test")
        stored = manager.sources.store(source, dataset.tests_dir)
        test = _match_classes(source.name, stored, snapshot, options, "--test")
    if options.clean is not None:
        source = manager.sources.locate(options.clean, "train")
        stored = manager.sources.store(source, dataset.cache_dir / "sources")
        clean = _match_classes(source.name, stored, snapshot, options, "--clean")
    snapshot = manager.refresh_checks(options.test)
    if not snapshot.checks:
        log.warning("No test set was checked for overlaps. Give --test, or run `dedup --test`.")
    elif test is None:
        if default := load_default_test_set(snapshot):
            test = _match_classes(default.name, default.copy, snapshot, options)
        else:
            log.warning("No default test set to score. Give --test, or run `dedup --test`.")
    if clean and (unmatched_count := sum(clean.left_out.values())):
        log.warning("Left out %d rows of --clean that match no class.", unmatched_count)
    return snapshot, test, _exclude_test_rows(clean.rows, snapshot) if clean else None


def _match_classes(
    name: str, source: Snapshot, snapshot: Snapshot, options: TrainOptions, flag: str | None = None
) -> MatchedSet | None:
    """If no label matches a class: None, or an error if the source was given with `flag`."""
    if source.kind != snapshot.kind:
        raise InputError(f"{name} holds {source.kind} rows, and the dataset {snapshot.kind} rows.")
    frame = source.kept[source.kept["label_verdict"] != "reject"]
    labels = frame["label"].map(match_labels(source.classes, snapshot, options.classes))
    is_matched = labels.isin(snapshot.training_classes)
    if is_matched.any():
        rows = Rows(source, frame.assign(label=labels)).filter_rows(is_matched)
        return MatchedSet(name, rows, dict(Counter(frame["label"][~is_matched].fillna(""))))
    if flag is None:
        return None
    names = [", ".join(c.name for c in side.classes[:5]) or "none" for side in (source, snapshot)]
    raise InputError(
        f"{flag} {name} shares no class with the dataset. Its labels: {names[0]}. "
        f"The dataset's: {names[1]}. Rename them, or name integer labels with --classes."
    )


def _exclude_test_rows(clean: Rows, snapshot: Snapshot) -> Rows:
    """A clean row that is also a test row would let the test set select the epoch."""
    content, table = clean.frame["content_sha256"], snapshot.table
    overlapping = table["content_sha256"].filter(is_in(table["overlap"], ("duplicate", "suspect")))
    is_leaked = content.isin(overlapping.to_pandas()).to_numpy()
    for check in snapshot.loaded_checks:
        is_leaked = is_leaked | content.isin(check.members["test_sha256"].to_pandas()).to_numpy()
    for test in map(snapshot.load_test_set, filter(snapshot.has_test_copy, snapshot.checks)):
        is_leaked[~is_leaked] = find_copies(Rows(test, test.kept), clean.filter_rows(~is_leaked))
    if is_leaked.all():
        raise InputError(
            "Every row of --clean is in a test set, which must not decide when to stop. "
            "Give other clean rows, or leave --clean out."
        )
    if is_leaked.any():
        log.warning("Left out %d rows of --clean that are copies of test rows.", is_leaked.sum())
    return clean.filter_rows(~is_leaked)
