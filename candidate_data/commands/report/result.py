from dataclasses import dataclass
from pathlib import Path

from candidate_data.results import Blocks, Result


@dataclass(frozen=True)
class ReportResult(Result):
    out: Path
    bytes: int  # The size of `out`.
    stale_runs: list[str]  # The runs with a training row that was flagged or removed since.

    def render_blocks(self) -> Blocks:
        yield f"Wrote {self.out} ({self.bytes / 1e6:.1f} MB)."
        if self.stale_runs:
            yield f"Stale runs: {', '.join(self.stale_runs)}."
