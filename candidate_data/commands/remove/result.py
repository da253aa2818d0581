from dataclasses import dataclass

from candidate_data.results import Blocks, Result


@dataclass(frozen=True)
class RemoveResult(Result):
    removed: int  # The number of rows that this call removed.
    stale_runs: list[str]  # The names of the runs that need training again.

    def render_blocks(self) -> Blocks:
        yield f"Removed {self.removed:,} rows. Earlier exports still hold them: export again."
        if self.stale_runs:
            yield f"Stale runs: {', '.join(self.stale_runs)}."
