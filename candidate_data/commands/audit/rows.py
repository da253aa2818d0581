"""The rows of an audit, as arrays."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from candidate_data.dataset import Snapshot
from candidate_data.dataset.columns import equals, to_mask
from candidate_data.dataset.frames import get_duplicate_groups
from candidate_data.errors import InputError
from candidate_data.methods.labels.probe import mask_duplicates

_MIN_ROWS = 20
_MANUAL_EXCLUSIONS = ("label_rejected", "keyword_dropped")


@dataclass(frozen=True)
class AuditRows:
    """Kept rows with a label. Those that a verdict excludes are scored but not trained on."""

    frame: pd.DataFrame
    classes: list[str]

    def __post_init__(self) -> None:
        labels = self.labels[self.is_included]
        if (class_count := len(np.unique(labels))) < 2 or len(labels) < _MIN_ROWS:
            raise InputError(
                f"An audit needs at least {_MIN_ROWS} labelled rows and 2 classes; found "
                f"{len(labels)} rows in {class_count}. Add rows, or check these in `review`."
            )

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot) -> "AuditRows":
        table = snapshot.table
        labelled = equals(table["state"], "kept") & to_mask(pc.is_valid(table["label"]))
        frame = snapshot.take_rows(np.flatnonzero(labelled))
        if frame.empty:
            raise InputError(f"{snapshot.path} has no labelled rows to audit. Start with `select`.")
        present = set(frame["label"].unique())
        return cls(frame, [spec.name for spec in snapshot.classes if spec.name in present])

    @cached_property
    def labels(self) -> np.ndarray:
        return pd.Index(self.classes).get_indexer(self.frame["label"])

    @cached_property
    def train_labels(self) -> np.ndarray:
        """`labels`, with -1 for excluded rows and for duplicates."""
        labels = np.where(self.is_included, self.labels, -1)
        return mask_duplicates(labels, get_duplicate_groups(self.frame))

    @cached_property
    def collected_labels(self) -> np.ndarray:
        """The class that each row was collected for, or its label if that class has no rows."""
        collected = pd.Index(self.classes).get_indexer(self.frame["collected_class"])
        return np.where(collected >= 0, collected, self.labels)

    @cached_property
    def is_included(self) -> np.ndarray:
        is_excluded = self.frame["excluded_because"].isin(_MANUAL_EXCLUSIONS)
        return ~(is_excluded | self.frame["label_verdict"].eq("reject")).to_numpy()

    @cached_property
    def is_verified(self) -> np.ndarray:
        return self.frame["label_verdict"].isin(["confirm", "relabel"]).to_numpy()

    @cached_property
    def keyword_hits(self) -> pd.DataFrame:
        """One for each keyword of each row, in hash order: `row`, `keyword`, the `class_name` that
        the row was collected for, and the `keyword_index` of that class and keyword."""
        keywords = pa.table(self.frame[["keywords"]])["keywords"].combine_chunks()
        indices = pc.list_parent_indices(keywords).to_numpy()
        hits = pd.DataFrame({"row": indices, "keyword": keywords.flatten().to_pandas()})
        hits["class_name"] = self.frame["collected_class"].array.take(indices)
        hits["content_sha256"] = self.frame["content_sha256"].array.take(indices)
        hits = hits.dropna().sort_values(["content_sha256", "row"], ignore_index=True)
        return hits.assign(keyword_index=hits.groupby(["class_name", "keyword"]).ngroup())
