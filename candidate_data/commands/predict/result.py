from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from candidate_data.results import Blocks, Result, Table


@dataclass(frozen=True)
class PredictResult(Result):
    """`accuracy` is over the `labelled_rows` whose label is one of the run's classes."""

    run_dir: Path
    out: Path
    rows: int
    predicted: dict[str, int]  # Row counts by predicted class.
    unread: dict[str, int]  # Counts of the unreadable rows, by reason.
    labelled_rows: int
    accuracy: float | None
    table: pd.DataFrame = field(repr=False)  # The rows of `out`.

    def render_blocks(self) -> Blocks:
        unread = [(f"(not read: {reason})", count) for reason, count in self.unread.items()]
        yield Table(["predicted", "rows"], [*self.predicted.items(), *unread])
        if self.accuracy is not None:
            yield (
                f"\nAgrees with {self.accuracy:.1%} of {self.labelled_rows:,} given labels. "
                "For a score that is checked for overlaps, use `train --test`."
            )
        yield f"Wrote {self.rows:,} rows to {self.out}, from the run {self.run_dir.name}."
