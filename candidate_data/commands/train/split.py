"""The training and validation rows for each stopping rule."""

import logging
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from candidate_data.commands.train.options import TrainOptions
from candidate_data.dataset import ClassCount, Snapshot
from candidate_data.dataset.columns import to_mask
from candidate_data.dataset.rows import Rows
from candidate_data.dataset.sample import select_reviewed_sample
from candidate_data.duplicates.holdout import find_copies, split_holdout
from candidate_data.errors import InputError

log = logging.getLogger(__name__)

MIN_CLEAN_ROW_COUNT = 100  # Below this, one standard error of the accuracy is five points.


@dataclass(frozen=True)
class Split:
    train: Rows
    counts: dict[str, ClassCount]  # The holdout's copies count as left out.
    holdout: Rows | None = None
    clean_subset: Rows | None = None  # A subset of `train`.


def get_usable_rows(snapshot: Snapshot) -> Rows:
    counts, classes = snapshot.count_classes(), snapshot.training_classes
    if len(classes) < 2:
        raise InputError(
            f"Training needs two classes at least, and {snapshot.path} has "
            f"{len(classes)}. Import labelled rows, or see `status`."
        )
    if empty := [name for name in classes if not counts[name].usable]:
        raise InputError(
            f"No usable rows in {_describe_classes(empty, counts)}. Collect or import more, "
            "review the rows held back, or merge the class into another."
        )
    # Sorted by content, so that the order of imports has no effect.
    keys = [("content_sha256", "ascending"), ("id", "ascending")]
    order = pc.sort_indices(snapshot.table, keys).to_numpy()
    return Rows(snapshot, snapshot.take_rows(order[to_mask(snapshot.table["usable"])[order]]))


def split_rows(rows: Rows, clean: Rows | None, options: TrainOptions) -> Split:
    rule = options.stop_rule
    if rule == "none":
        return Split(rows, rows.snapshot.count_classes())
    if rule == "holdout":
        remaining, holdout, is_copy = split_holdout(rows, options.holdout, options.seed)
        if not holdout:
            raise InputError(
                f"Cannot create a holdout (--holdout {options.holdout}): no class has 2 rows that "
                "are not near-duplicates of each other. Add other rows, or use --stop none."
            )
        return _exclude_copies(remaining, holdout, is_copy)
    if clean is None:
        is_reviewed = rows.frame["id"].isin(select_reviewed_sample(rows.snapshot)["id"])
        if not is_reviewed.any():
            raise InputError(
                f"--stop {rule} needs clean labels. Give --clean SOURCE, or label some of the "
                "random sample in `review`."
            )
        clean = rows.filter_rows(is_reviewed)
        rows = rows.filter_rows(~is_reviewed) if rule == "clean-holdout" else rows
    elif rule == "clean-subset":
        clean = _match_clean_subset(rows, clean)
    if len(clean) < MIN_CLEAN_ROW_COUNT:
        log.warning(
            f"The clean validation set has {len(clean)} rows (recommended: {MIN_CLEAN_ROW_COUNT}); "
            "early stopping will have high variance."
        )
    if rule == "clean-subset":
        return Split(rows, rows.snapshot.count_classes(), clean_subset=clean)
    return _exclude_copies(rows, clean, find_copies(clean, rows))


def _match_clean_subset(rows: Rows, clean: Rows) -> Rows:
    """The `rows` that have a copy with the same label in `clean`."""
    is_matched = np.zeros(len(rows), bool)
    for label in clean.labels.unique():
        in_class = (rows.labels == label).to_numpy()
        reference = clean.filter_rows(clean.labels == label)
        is_matched[in_class] = find_copies(reference, rows.filter_rows(in_class))
    if not is_matched.any():
        raise InputError(
            "--stop clean-subset measures clean rows that are also trained on, and the dataset "
            "has none from --clean. Import them first, or use --stop clean-holdout."
        )
    return rows.filter_rows(is_matched)


def _exclude_copies(rows: Rows, holdout: Rows, is_copy: np.ndarray) -> Split:
    train, counts = rows.filter_rows(~is_copy), rows.snapshot.count_classes()
    for label, copy_count in rows.labels[is_copy].value_counts().items():
        count = counts[str(label)]
        left_out = {**count.left_out, "holdout_copy": copy_count}
        counts[str(label)] = ClassCount(count.usable - copy_count, left_out)
    trained_classes = set(train.labels.unique())
    if empty := [name for name in rows.snapshot.training_classes if name not in trained_classes]:
        raise InputError(
            "The holdout and its copies leave nothing to train on in "
            f"{_describe_classes(empty, counts)}. Add other rows, or use --stop none."
        )
    return Split(train, counts, holdout)


def _describe_classes(names: list[str], counts: dict[str, ClassCount]) -> str:
    def describe_class(name: str) -> str:
        reasons = ", ".join(f"{n:,} {reason}" for reason, n in counts[name].left_out.items())
        return f"class {name!r} ({reasons or 'nothing found'})"

    suffix = f" and {len(names) - 10} more" if len(names) > 10 else ""
    return ", ".join(map(describe_class, names[:10])) + suffix
