from collections import Counter
from dataclasses import dataclass, field

from candidate_data.results import Blocks, Result, Table


@dataclass(frozen=True)
class RowChanges:
    """What an import did to rows that were already stored."""

    relabelled: int = 0
    moved: int = 0  # It has another `source_id`: a renamed file, or another row number.
    replaced: int = 0  # Its file or id has other content now.
    restored: int = 0  # It was replaced or left out, and is listed again.
    left_out: int = 0  # It is no longer listed, and is in another split or `sync` is set.
    provenance_corrected: int = 0  # It has another `license`, `owner` or `page_url`.
    redecoded: int = 0  # An earlier release stored other pixels for it, or rejected it.


@dataclass(frozen=True)
class ImportResult(Result):
    """found = kept + rejected + pending + known + repeats"""

    source: str
    found: int
    kept: int
    rejected: int
    pending: int
    known: int  # Already in the dataset.
    repeats: int  # Listed more than once in the source.
    changes: RowChanges  # To rows of earlier imports.
    unlisted: int  # Rows of earlier imports that the source no longer lists, and that were kept.
    removed: int  # Rows that were already here, and that the source has taken down.
    removals_unconfirmed: int  # Own rows that the source has taken down, and that were kept.
    reasons: dict[str, int]  # The number of rejected or pending rows for each reason.
    rejections: list[str]  # The source id and cause of the first few unreadable items.
    ignored_files: int  # Files in a directory that are not images.
    up_to_date: bool  # Whether the import changed nothing.
    incomplete: str | None  # Why the import must be repeated, if it must.

    def render_blocks(self) -> Blocks:
        parts = [f"{self.kept:,} kept", f"{self.rejected:,} rejected"]
        others = {"pending": self.pending, "already here": self.known, "repeats": self.repeats}
        parts += [f"{count:,} {name}" for name, count in others.items() if count]
        yield f"Found {self.found:,} rows in {self.source}: {', '.join(parts)}."
        changes = [f"{n:,} {key.replace('_', ' ')}" for key, n in vars(self.changes).items() if n]
        if changes:
            yield f"Updated earlier rows: {', '.join(changes)}."
        if self.unlisted:
            yield f"Kept {self.unlisted:,} rows that it no longer lists; --sync leaves them out."
        if self.removed:
            yield f"Removed {self.removed:,} rows that the source has taken down."
        if self.reasons:
            yield Table(["reason", "rows"], self.reasons.items())
        yield from (f"Rejected {rejection}" for rejection in self.rejections)


@dataclass
class ImportCounts:
    """The running counts of an import. Each item is in `repeats`, `known` or `states`."""

    repeats: int = 0
    known: int = 0
    states: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)
    rejections: list[str] = field(default_factory=list)
    pending_ids: list[str] = field(default_factory=list)
    changes: RowChanges = field(default_factory=RowChanges)
    unlisted: int = 0
    removed: int = 0
    removals_unconfirmed: int = 0

    def to_result(self, source: str, ignored_count: int, incomplete: str | None) -> ImportResult:
        states = self.states
        if states["rejected"] and not states["kept"] + states["pending"] + self.known:
            incomplete = incomplete or f"Every row was rejected. {' '.join(self.rejections[:1])}"
        return ImportResult(
            source=source,
            found=states.total() + self.known + self.repeats,
            kept=states["kept"],
            rejected=states["rejected"],
            pending=states["pending"],
            known=self.known,
            repeats=self.repeats,
            changes=self.changes,
            unlisted=self.unlisted,
            removed=self.removed,
            removals_unconfirmed=self.removals_unconfirmed,
            reasons=dict(self.reasons),
            rejections=self.rejections,
            ignored_files=ignored_count,
            up_to_date=not states.total() and not self.removed and self.changes == RowChanges(),
            incomplete=incomplete,
        )
