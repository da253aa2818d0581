from dataclasses import dataclass
from pathlib import Path

from candidate_data.dataset import ClassCount
from candidate_data.dataset.class_counts import tabulate_class_counts
from candidate_data.results import Blocks, Result


@dataclass(frozen=True)
class ExportResult(Result):
    out: Path
    format: str
    rows: int
    classes: dict[str, ClassCount]  # Rows that a filter excludes are counted in `left_out`.
    checked: bool  # Whether `checked_against` names any test set.
    checked_against: list[str]
    up_to_date: bool  # Whether `out` already held this export, and was not rewritten.

    def render_blocks(self) -> Blocks:
        yield tabulate_class_counts(self.classes)
        tests = ", ".join(self.checked_against)
        status = f"checked against {tests}" if self.checked else "unchecked"
        action = "Already exported" if self.up_to_date else "Exported"
        yield f"{action} {self.rows:,} rows to {self.out} ({self.format}, {status})."
