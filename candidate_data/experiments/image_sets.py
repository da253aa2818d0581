"""The candidate, clean and test images of an experiment, without the copies of test images."""

import logging
from dataclasses import dataclass

import numpy as np

from candidate_data.dataset import Dataset, Snapshot
from candidate_data.dataset.rows import Rows
from candidate_data.errors import InputError
from candidate_data.experiments.context import ExperimentContext
from candidate_data.experiments.options import CommonExperimentOptions
from candidate_data.ingest.source_store import match_labels
from candidate_data.options import option
from candidate_data.test_sets import TestSetManager

log = logging.getLogger(__name__)


class SetOptions(CommonExperimentOptions):
    candidates: str | None = option(None, "The noisy images. Default: the usable rows.", "SOURCE")
    clean: str = option("cifar10-train", "Training images with true labels.", "SOURCE")
    test: str = option("cifar10.1", "The test images.", "SOURCE")
    classes: str | None = option(None, "A class list that names integer labels.", "NAME|FILE")
    candidate_rows: int | None = option(None, "Use a random sample of the candidates.", ge=2)
    clean_rows: int | None = option(None, "Use a random sample of the clean set.", ge=2)
    test_rows: int | None = option(None, "Use a random sample of the test set.", ge=1)


@dataclass(frozen=True)
class ImageSets:
    """Each set has the candidates' class names, and is shuffled: any prefix is a random sample."""

    candidates: Rows
    clean: Rows
    test: Rows
    classes: list[str]

    def filter_classes(self, classes: list[str]) -> "ImageSets":
        parts = (self.candidates, self.clean, self.test)
        candidates, clean, test = (rows.filter_rows(rows.labels.isin(classes)) for rows in parts)
        return ImageSets(candidates, clean, test, classes)


def load_image_sets(context: ExperimentContext, options: SetOptions) -> ImageSets:
    if options.candidates is None:
        candidates = context.dataset.snapshot()
    else:
        candidates = context.store_source(options.candidates, "train", strict=False)
    clean = context.store_source(options.clean, "train")
    test = context.store_source(options.test, "test")
    if any(snapshot.kind != "image" for snapshot in (candidates, clean, test)):
        raise InputError(f"The experiment {options.name} needs images, not text.")
    candidates, clean = (
        TestSetManager(Dataset(snapshot.path), context.pipeline).refresh_checks(options.test)
        for snapshot in (candidates, clean)
    )
    for name, snapshot in (("candidate", candidates), ("clean", clean)):
        count = snapshot.kept["overlap"].isin(["duplicate", "suspect"]).sum()
        log.info("%d usable %s rows; %d overlap a test set.", len(snapshot.usable), name, count)
    sets = ImageSets(
        take_first_rows(shuffle_rows(candidates, candidates, options), options.candidate_rows),
        take_first_rows(shuffle_rows(clean, candidates, options), options.clean_rows),
        take_first_rows(shuffle_rows(test, candidates, options), options.test_rows),
        [spec.name for spec in candidates.classes],
    )
    shared = set(sets.candidates.labels) & set(sets.clean.labels) & set(sets.test.labels)
    if len(shared) < 2:
        raise InputError(
            "The candidate, clean and test sets share fewer than two classes. Give them the same "
            "class names, or name integer labels with `classes`."
        )
    if missing := [name for name in sets.classes if name not in shared]:
        log.warning("Left out the classes that one of the sets lacks: %s.", ", ".join(missing))
    return sets.filter_classes([name for name in sets.classes if name in shared])


def shuffle_rows(snapshot: Snapshot, candidates: Snapshot, options: SetOptions) -> Rows:
    """The usable rows of the candidates' classes, under those classes' names."""
    frame = snapshot.usable.sort_values(["content_sha256", "id"])
    if snapshot is not candidates:
        names = match_labels(snapshot.classes, candidates, options.classes)
        frame = frame.assign(label=frame["label"].map(names)).dropna(subset="label")
    order = np.random.default_rng(options.seed).permutation(len(frame))
    return Rows(snapshot, frame.iloc[order].reset_index(drop=True))


def take_first_rows(rows: Rows, row_count: int | None) -> Rows:
    return Rows(rows.snapshot, rows.frame.iloc[:row_count])


def take_per_class(rows: Rows, row_count: int) -> Rows:
    sizes = rows.labels.value_counts()
    if sizes.min() < row_count:
        log.warning("Class %r has %d rows, not %d.", sizes.idxmin(), sizes.min(), row_count)
    return rows.filter_rows(rows.frame.groupby("label").cumcount() < row_count)
