from dataclasses import dataclass
from typing import Literal

from candidate_data.results import Blocks, Result, Table


@dataclass(frozen=True)
class AuditTotals:
    audit: str  # The dataset's path and the audit's number.
    model: str
    rows: int
    error_rate: float


@dataclass(frozen=True)
class CompareAuditsResult(Result):
    before: AuditTotals
    after: AuditTotals
    change: float  # The error rate of `after` minus that of `before`.
    margin: float  # The 95% margin of error of `change`, for sampling only.
    outcome: Literal["better", "worse", "no clear change"]
    no_longer_suspect: int
    newly_suspect: int
    by_class: dict[str, tuple[float | None, float | None]]  # The error rates (before, after).

    def render_blocks(self) -> Blocks:
        totals = (vars(side).values() for side in (self.before, self.after))
        yield Table(["audit", "model", "rows", "error rate"], totals)
        yield ""
        yield Table(["class", "before", "after"], ([k, *v] for k, v in self.by_class.items()))
        yield f"\nNo longer suspect: {self.no_longer_suspect:,}; new: {self.newly_suspect:,}"
        change = f"{100 * self.change:+.1f} points, give or take {100 * self.margin:.1f}"
        yield f"{self.outcome.capitalize()}: {change}."
