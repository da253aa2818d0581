"""Precedence between a verdict file's row and the dataset's verdict with the same key."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from candidate_data.dataset import Verdict, compute_fingerprint

UNREVIEWED = "unreviewed"  # The `at` cell of an item that had no verdict when it was exported.


@dataclass(frozen=True)
class FileRow:
    verdict: Verdict
    timestamp: str  # Its `at` cell: ISO 8601 in UTC, UNREVIEWED or empty.
    is_unedited: bool  # Its checksum shows that the decision is the exported one.


def get_outcome(verdict: Verdict | None) -> tuple[str | None, str | None]:
    return (verdict.decision, verdict.value) if verdict else (None, None)


def compute_checksum(verdict: Verdict) -> str:
    # The leading letter keeps spreadsheets from reading it as a number.
    return "r" + compute_fingerprint(get_outcome(verdict))[:8]


def resolve_row(row: FileRow, history: Sequence[Verdict]) -> Verdict | None:
    """The verdict to append for `row`, if any. `history` is its key's log, oldest first."""
    verdict = row.verdict.model_copy(update={"edited_from": row.timestamp})
    if not history:
        return verdict if verdict.decision else None
    current, outcome = history[-1], get_outcome(verdict)
    if any(get_outcome(v) == outcome and row.timestamp in _list_timestamps(v) for v in history):
        return None  # This row was imported before.
    if row.timestamp not in ("", UNREVIEWED) and verdict.at > max(v.at for v in history):
        return verdict
    is_edit_of_current = not row.is_unedited and row.timestamp in _list_timestamps(current)
    if outcome == get_outcome(current) or not is_edit_of_current:
        return None
    # It is dated after the verdict that it corrects, to take precedence in other datasets too.
    at = max(datetime.now(UTC), current.at + timedelta(microseconds=1))
    return verdict.model_copy(update={"at": at})


def _list_timestamps(verdict: Verdict) -> tuple[str | None, ...]:
    """The `at` cells that can refer to `verdict`. An empty cell can refer to any."""
    return verdict.at.astimezone(UTC).isoformat(), verdict.edited_from, ""
