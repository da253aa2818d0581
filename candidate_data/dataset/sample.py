"""The random sample: labelled rows in a fixed random order, and its estimated noise rate."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from candidate_data.dataset.columns import equals, is_valid
from candidate_data.dataset.snapshot import Snapshot
from candidate_data.methods.intervals import compute_binomial_interval

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class NoiseRate:
    """The fraction of wrong labels among `rows` reviewed ones, with its 95% interval."""

    share: float
    low: float
    high: float
    rows: int


def shuffle_labelled_rows(manifest: pa.Table) -> pa.Table:
    """The kept rows with a collected label, sorted by content hash: an unbiased, stable order."""
    labelled = equals(manifest["state"], "kept") & is_valid(manifest["original_label"])
    return manifest.filter(labelled).sort_by([("content_sha256", "ascending"), ("id", "ascending")])


def select_reviewed_sample(snapshot: Snapshot) -> "pd.DataFrame":
    """The rows before the first without a label verdict, rejected ones included.

    Later verdicts do not count: a reviewer selected those rows, which biases the estimate.
    """
    rows = snapshot.table
    if rows["label_verdict"].null_count < len(rows):
        rows = shuffle_labelled_rows(rows)
    row_count = np.argmin(np.append(is_valid(rows["label_verdict"]), False))
    return rows.slice(0, row_count).to_pandas()


def estimate_noise_rate(decisions: list[str | None]) -> NoiseRate | None:
    """From the label decisions on rows in random order, up to the first that is None."""
    row_count = [*decisions, None].index(None)
    if not row_count:
        return None
    error_count = row_count - decisions[:row_count].count("confirm")
    low, high = compute_binomial_interval(error_count, row_count)
    return NoiseRate(error_count / row_count, float(low), float(high), row_count)


def estimate_sample_noise_rate(snapshot: Snapshot) -> NoiseRate | None:
    """Copies of one content with one label share a verdict, and count once."""
    rows = select_reviewed_sample(snapshot).drop_duplicates(["content_sha256", "original_label"])
    return estimate_noise_rate(rows["label_verdict"].tolist())
