from dataclasses import dataclass, field
from typing import TypedDict

import pandas as pd

from candidate_data.dataset.sample import NoiseRate
from candidate_data.results import Blocks, Result, Table

_MAX_LISTED_KEYWORDS = 10


class KeywordPrecision(TypedDict):
    class_name: str
    keyword: str
    rows: int
    precision: float
    low: float
    high: float
    weak: bool  # Whether `precision` is below 0.5, on 10 rows or more.
    verdicts: int  # The size of its reviewed random sample.
    examples: list[str]  # The ids of up to 12 random rows.


class ClassOverlap(TypedDict):
    class_a: str
    class_b: str
    overlap: float


@dataclass(frozen=True)
class AuditStatistics:
    """The fields of `AuditResult` that are stored as the details of the `audit` attachment."""

    audit: int  # The audit's number, for `compare_audits`.
    method: str
    model: str  # The encoder and its input size, or the name of the run.
    rows: int
    not_audited: int  # Rows that `run` did not train on with their current label.
    suspects: int  # The sum of `wrong_class` and `off_topic`.
    wrong_class: int
    off_topic: int
    error_rate: float  # The fraction of rows that the default method suspects.
    low: float  # The true rate's lower bound, if label errors are independent of the content.
    high: float  # Its upper bound, if the model is correct whenever it disagrees with a label.
    inconclusive: str | None  # Why the model cannot evaluate these labels, if it cannot.


@dataclass(frozen=True)
class AuditResult(AuditStatistics, Result):
    reviewed_sample: NoiseRate | None  # The error rate in the random sample of `review`.
    keywords: list[KeywordPrecision]  # By the upper bound of their precision, lowest first.
    overlapping_classes: list[ClassOverlap]  # The ten most confused pairs.
    up_to_date: bool  # Whether the stored audit was reused.
    incomplete: str | None  # Why the audit fails `max_error_rate`, if it does.
    scores: pd.DataFrame = field(repr=False)  # Each audited row, most suspect first.

    def render_blocks(self) -> Blocks:
        yield f"Audit {self.audit}: {self.rows:,} rows, method {self.method}, {self.model}"
        if self.not_audited:
            yield f"Not audited: {self.not_audited:,} rows that the run did not use as labelled."
        yield (
            f"Suspects: {self.suspects:,} "
            f"({self.wrong_class:,} in the wrong class, {self.off_topic:,} off topic)"
        )
        yield f"Estimated error rate: {self.error_rate:.1%} ({self.low:.1%} to {self.high:.1%})"
        if sample := self.reviewed_sample:
            yield (
                f"Wrong as collected, in the reviewed random sample of {sample.rows:,}: "
                f"{sample.share:.1%} ({sample.low:.1%} to {sample.high:.1%})"
            )
        if weak := [keyword for keyword in self.keywords if keyword["weak"]]:
            yield f"\nWeak keywords: {len(weak):,} of {len(self.keywords):,}. The least precise:"
            rows = [
                [k["keyword"], k["class_name"], k["rows"], k["precision"], k["low"], k["high"]]
                for k in weak[:_MAX_LISTED_KEYWORDS]
            ]
            yield Table(["keyword", "class", "rows", "precision", "low", "high"], rows)
        if pairs := self.overlapping_classes:
            yield "\nMost confused classes:"
            yield Table(["class", "class", "overlap"], (pair.values() for pair in pairs))
        yield "\nNo label was changed. Next: `review`, `drop-keyword` or `merge-classes`."
