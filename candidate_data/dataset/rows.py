"""A selection of a snapshot's rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from candidate_data.dataset.snapshot import Snapshot


@dataclass(frozen=True)
class Rows:
    """Kept rows of a dataset or of a stored SOURCE. The labels of `frame` may be remapped."""

    snapshot: Snapshot
    frame: pd.DataFrame

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def labels(self) -> pd.Series:
        return self.frame["label"]

    def filter_rows(self, mask: ArrayLike) -> "Rows":
        return Rows(self.snapshot, self.frame[np.asarray(mask)].reset_index(drop=True))

    def get_label_indices(self, classes: list[str]) -> np.ndarray:
        return pd.Index(classes).get_indexer(pd.Index(self.labels))
