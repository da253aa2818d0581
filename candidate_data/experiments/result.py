from dataclasses import dataclass
from pathlib import Path
from typing import Any

from candidate_data.results import Blocks, Result, Table


@dataclass(frozen=True)
class ExperimentResult(Result):
    name: str
    folder: Path  # The output directory.
    files: list[str]  # The names of the files written there.
    summary: list[dict[str, Any]]  # The rows of the experiment's main table.

    def render_blocks(self) -> Blocks:
        yield Table(list(self.summary[0]), (row.values() for row in self.summary))
        yield f"Wrote {len(self.files)} files to {self.folder}."
