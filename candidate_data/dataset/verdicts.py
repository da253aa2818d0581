"""Review decisions: an append-only log, keyed by content rather than by row.

| kind    | subject        | other               | decision                     | value     |
|---------|----------------|---------------------|------------------------------|-----------|
| pair    | content hash   | test content hash   | duplicate, different, unsure |           |
| label   | content hash   | collected label, "" | confirm, relabel, reject     | new label |
| keyword | keyword        | class; "" for all   | drop, keep                   |           |
| class   | class          | ""                  | merge                        | into      |

A decision of None undoes the earlier verdicts with the same key.
"""

import os
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Self

import pyarrow as pa
from filelock import FileLock
from pydantic import BaseModel, Field, ValidationError, model_validator

from candidate_data.dataset.columns import TEXT, join_keys
from candidate_data.dataset.files import CorruptFileError, add_path_to_os_error

VERDICTS_FILE = "verdicts.jsonl"
VerdictKind = Literal["pair", "label", "keyword", "class"]
DECISIONS = {
    "pair": ("duplicate", "different", "unsure"),
    "label": ("confirm", "relabel", "reject"),
    "keyword": ("drop", "keep"),
    "class": ("merge",),
}


class Verdict(BaseModel, frozen=True):
    kind: VerdictKind
    subject: str
    other: str = ""
    decision: str | None
    value: str | None = None
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    edited_from: str | None = None  # The `at` cell of the CSV row in which it was entered.

    @model_validator(mode="after")
    def _validate_decision(self) -> Self:
        if self.decision not in (*DECISIONS[self.kind], None):
            raise ValueError(f"a {self.kind} verdict is one of {', '.join(DECISIONS[self.kind])}")
        if self.decision in ("relabel", "merge") and not self.value:
            raise ValueError(f"{self.decision} needs the new class")
        return self

    @property
    def key(self) -> tuple[str, str, str]:
        return self.kind, self.subject, self.other


def get_verdict_keys(verdicts: Iterable[Verdict]) -> pa.Array:
    """Each verdict's `subject` and `other`, as `join_keys` gives them for two columns."""
    return pa.array([f"{verdict.subject}\0{verdict.other}" for verdict in verdicts], TEXT)


def get_label_keys(rows: pa.Table) -> pa.ChunkedArray:
    """For each row, the key in `get_verdict_keys` of a label verdict on it."""
    return join_keys(rows["content_sha256"], rows["label"])


def serialize_verdicts(verdicts: Iterable[Verdict]) -> bytes:
    return "".join(verdict.model_dump_json() + "\n" for verdict in verdicts).encode()


def append_verdicts(root: Path, verdicts: Iterable[Verdict]) -> None:
    """Return only once the verdicts are on disk."""
    lines, path = serialize_verdicts(verdicts), root / VERDICTS_FILE
    with FileLock(root / ".verdicts.lock"), add_path_to_os_error(path), path.open("a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        if file.read(1) not in (b"", b"\n"):
            file.seek(0)
            complete_lines, _, tail = file.read().rpartition(b"\n")
            if _parse_verdict(tail):
                lines = b"\n" + lines
            else:  # A torn write, which was never acknowledged.
                file.truncate(len(complete_lines) + bool(complete_lines))
        file.write(lines)
        file.flush()
        os.fsync(file.fileno())


def read_verdict_log(root: Path) -> list[Verdict]:
    """Every verdict that was ever recorded, oldest first."""
    path = root / VERDICTS_FILE
    lines = path.read_bytes().split(b"\n") if path.exists() else []
    verdict_log = []
    for number, line in enumerate(lines, start=1):
        if verdict := _parse_verdict(line):
            verdict_log.append(verdict)
        elif line.strip() and number < len(lines):
            raise CorruptFileError(path, f"damaged at line {number}")
    return verdict_log


def select_latest(verdict_log: Iterable[Verdict]) -> list[Verdict]:
    """The latest verdict for each key, undone ones included, oldest first."""
    latest: dict[tuple[str, str, str], Verdict] = {}
    for verdict in verdict_log:
        latest.pop(verdict.key, None)
        latest[verdict.key] = verdict
    return list(latest.values())


def resolve_merges(verdicts: Sequence[Verdict]) -> dict[str, str]:
    """The final target of each merged class."""
    merges: dict[str, str] = {}
    for verdict in verdicts:
        if verdict.decision == "merge" and verdict.value:
            target = merges.get(verdict.value, verdict.value)
            merges = {old: target if new == verdict.subject else new for old, new in merges.items()}
            merges[verdict.subject] = target
    return {old: new for old, new in merges.items() if old != new}


def forward_drops(
    drops: Iterable[Verdict], before: Sequence[Verdict], after: Sequence[Verdict]
) -> list[Verdict]:
    """Copies of `drops` for the classes that they reach through the merges of `before`, and no
    longer through those of `after`. An undone merge that is newer than a drop leaves no copy."""
    old_merges, new_merges = resolve_merges(before), resolve_merges(after)
    detached = {name: old for name, old in old_merges.items() if new_merges.get(name) != old}
    copies = []
    for drop in drops:
        if drop.decision == "drop" and drop.other in detached.values():
            earlier_merges = resolve_merges([v for v in before if v.at <= drop.at])
            copies += [
                drop.model_copy(update={"other": name})
                for name, target in detached.items()
                if target == drop.other and (name in earlier_merges or target in new_merges)
            ]
    return copies


def _parse_verdict(line: bytes) -> Verdict | None:
    try:
        return Verdict.model_validate_json(line)
    except ValidationError:
        return None
