from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from candidate_data.dataset import ClassCount
from candidate_data.dataset.class_counts import tabulate_class_counts
from candidate_data.results import Blocks, Result, Table


class CheckStatus(TypedDict):
    test: str
    test_rows: int
    unchecked_rows: int


class RunStatus(TypedDict):
    name: str
    run_dir: str
    stale: bool
    chosen_epoch: int | None
    test_accuracy: float | None


@dataclass(frozen=True)
class StatusResult(Result):
    """Row counts, where `found` = `kept` + `rejected` + `pending`, with the checks and runs."""

    dataset: Path
    found: int
    kept: int
    rejected: int
    pending: int
    usable: int  # The kept rows that `train` and `export` use.
    unreachable: int  # An estimate of the photos that a crawl could not list.
    reasons: dict[str, int]  # Rejected and pending rows by `reason`.
    classes: dict[str, ClassCount]
    checks: list[CheckStatus]  # One for each test set.
    runs: list[RunStatus]  # The latest is last.
    next_step: str  # The recommended command, as a sentence.
    default_test: str | None = None  # The test set that `train` scores without --test.

    def render_blocks(self) -> Blocks:
        if self.found:
            yield (
                f"{self.dataset}: {self.found:,} found = {self.kept:,} kept + "
                f"{self.rejected:,} rejected + {self.pending:,} pending"
            )
            if self.reasons:
                yield "Not kept: " + ", ".join(f"{n:,} {key}" for key, n in self.reasons.items())
            if self.unreachable:
                yield f"The crawl could not reach about {self.unreachable:,} more."
            yield tabulate_class_counts(self.classes)
        for check in self.checks:
            gap = f", except {check['unchecked_rows']:,} rows" if check["unchecked_rows"] else ""
            yield f"Checked against {check['test']} ({check['test_rows']:,} rows){gap}."
        if self.default_test:
            yield f"Default test set: {self.default_test}."
        if self.runs:
            rows = [
                [run["name"], run["chosen_epoch"], run["test_accuracy"], "stale" * run["stale"]]
                for run in self.runs
            ]
            yield Table(["run", "epoch", "test accuracy", ""], rows)
        yield self.next_step
