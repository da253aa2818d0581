from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NotRequired, TypedDict

from candidate_data.duplicates.groups import GroupSummary
from candidate_data.results import Blocks, Result, Table

MAX_LISTED = 20


class FlaggedPair(TypedDict):
    source_id: str
    test_id: str
    status: str
    score: float
    l2: float | None
    ssim: float | None
    test: NotRequired[str]  # With several test sets.


@dataclass(frozen=True)
class CheckSummary:
    """The kept rows that overlap one test set."""

    name: str
    test_rows: int
    searched: int  # Distinct contents compared by this run.
    duplicates: int
    suspects: int
    identical: int  # Among the duplicates.
    unresolved: int  # Duplicates and suspects that no verdict confirms.
    embed: str | None  # The embedding model; None for text.
    exhaustive: bool


@dataclass(frozen=True)
class DedupResult(Result):
    """`rows`, `duplicates` and `suspects` count kept rows, over all checked test sets."""

    rows: int
    duplicates: int
    suspects: int
    checks: list[CheckSummary]
    within: GroupSummary | None
    forgotten: list[str]  # The test set that `forget` dropped.
    up_to_date: bool  # No check or group changed.
    incomplete: str | None  # Why the command exits 1.
    pairs: list[FlaggedPair] | None = None  # With `train`: flagged pairs, by descending score.
    groups: list[list[str]] | None = None  # With `train`: the source ids of each group.
    rejected: int = 0  # With `train`: the rows that could not be imported.
    still_checked: list[str] = field(default_factory=list)  # Test sets equal to the forgotten one.

    def render_blocks(self) -> Blocks:
        for name in self.forgotten:
            if others := ", ".join(self.still_checked):
                yield f"Forgot {name}. Copies of its images stay held back for {others}."
            else:
                yield f"Forgot {name}: copies of its images are no longer held back."
        for check in self.checks:
            model = f", embed {check.embed}" if check.embed else ""
            yield (
                f"{check.name} ({check.test_rows:,} test rows{model}): {check.duplicates:,} "
                f"duplicates ({check.identical:,} identical) and {check.suspects:,} suspects "
                f"among {self.rows:,} rows."
            )
        if self.pairs:
            yield Table(list(self.pairs[0]), (pair.values() for pair in self.pairs[:MAX_LISTED]))
            yield from _describe_unlisted(self.pairs, "pairs")
        elif self.checks and self.pairs is None and (count := self.duplicates + self.suspects):
            remedy = " Clear or confirm the suspects with `review`." if self.suspects else ""
            yield f"{count:,} rows are held back from train and export.{remedy}"
        if within := self.within:
            largest = f"; the largest has {within.largest:,}" if within.groups else ""
            yield f"{within.groups:,} groups of near-copies hold {within.rows:,} rows{largest}."
        for group in (self.groups or [])[:MAX_LISTED]:
            yield f"{len(group):,}: {', '.join(group[:5])}{', ...' if len(group) > 5 else ''}"
        yield from _describe_unlisted(self.groups or [], "groups")


def _describe_unlisted(items: Sequence[object], noun: str) -> Blocks:
    if len(items) > MAX_LISTED:
        yield f"And {len(items) - MAX_LISTED:,} more {noun}; --json lists them all."
