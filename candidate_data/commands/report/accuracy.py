"""Accuracy by class, and confusion counts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from candidate_data.methods.intervals import compute_binomial_interval


def add_accuracy_intervals(counts: pd.DataFrame) -> pd.DataFrame:
    """Add `accuracy` and its 95% Clopper-Pearson `low` and `high` to `correct` and `rows`."""
    low, high = compute_binomial_interval(counts["correct"], counts["rows"])
    return counts.assign(accuracy=counts["correct"] / counts["rows"], low=low, high=high)


def compute_class_accuracy(labels: pd.Series, predicted: Sequence[str]) -> pd.DataFrame:
    correct = (labels == np.asarray(predicted)).groupby(labels.rename("label"))
    return add_accuracy_intervals(correct.agg(rows="size", correct="sum").reset_index())


def count_confusions(labels: pd.Series, predicted: Sequence[str]) -> pd.DataFrame:
    """The `rows`, and `share` of its class, of each `label` and `predicted` that occur together."""
    pairs = pd.DataFrame({"label": np.asarray(labels), "predicted": np.asarray(predicted)})
    table = pairs.value_counts().reset_index(name="rows")
    table["share"] = table["rows"] / table.groupby("label")["rows"].transform("sum")
    return table.sort_values(["label", "rows", "predicted"], ascending=[True, False, True])
