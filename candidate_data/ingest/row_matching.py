"""Matches a source's current entries with the rows that it listed before. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter

from candidate_data.reasons import SUPERSEDED_REASONS, Reason

UNREAD_PREFIX = "unread:"  # The identity of a file that could not be opened, before its title.


@dataclass(slots=True, eq=False)
class Entry:
    """A source item under one label, or a stored row."""

    id: str
    source_id: str
    label: str | None
    identity: str  # A content hash or a URL.
    key: str | None  # See `Item.key`.
    title: str | None = None
    reason: str | None = None
    is_download: bool = False
    keywords: tuple[str, ...] = ()  # Of all the items of an entry; not read for a stored row.
    provenance: Mapping[str, object] | None = None  # Of its first item.

    @property
    def is_unread(self) -> bool:
        return self.identity.startswith(UNREAD_PREFIX)

    @property
    def is_superseded(self) -> bool:
        return self.reason in SUPERSEDED_REASONS


_Keys = Iterable[attrgetter]
get_exact_key = attrgetter("source_id", "label", "identity")
# The `id` key matches rows whose identity was erased by a removal.
_EXACT_KEYS = (get_exact_key, attrgetter("source_id", "label", "id"))
_CONTENT_KEYS = (
    attrgetter("identity", "key", "label"),
    attrgetter("identity", "key"),
    attrgetter("identity", "label"),
    attrgetter("identity"),
)
_ITEM_KEYS = (attrgetter("key", "label"), attrgetter("key"))


def match_entries(
    entries: Sequence[Entry], rows: Sequence[Entry], other_rows: Sequence[Entry]
) -> dict[Entry, Entry]:
    """The row of each entry that has one, one to one.

    `other_rows` belong to another source of the same name, so they only match exactly.
    """
    matches: dict[Entry, Entry] = {}

    def match_by(entries: Sequence[Entry], rows: Sequence[Entry], keys: _Keys) -> None:
        for get_key in keys:
            entries = [entry for entry in entries if entry not in matches]
            if not entries or not rows:
                return
            matched_rows = set(matches.values())
            candidates = defaultdict(list)
            for row in reversed(rows):
                if row not in matched_rows:
                    candidates[get_key(row)].append(row)
            for entry in entries:
                if same_key_rows := candidates.get(get_key(entry)):
                    matches[entry] = same_key_rows.pop()

    current_rows = [row for row in rows if not row.is_superseded]
    match_by(entries, current_rows, (*_EXACT_KEYS, *_CONTENT_KEYS))
    match_by(entries, [row for row in rows if row.is_superseded], (*_EXACT_KEYS, *_CONTENT_KEYS))
    match_by(entries, other_rows, _EXACT_KEYS)
    keyed = [entry for entry in entries if entry.key is not None and entry not in matches]
    # A file that cannot be opened keeps its stored content.
    readable_rows = [row for row in current_rows if not row.is_unread]
    match_by([entry for entry in keyed if entry.is_unread], readable_rows, _ITEM_KEYS)
    # A row that was removed while its file was missing has no content hash to ban.
    match_by(keyed, [r for r in rows if r.is_unread and r.reason == Reason.REMOVED], _ITEM_KEYS)
    return matches


def find_copied_rows(
    new_entries: Sequence[Entry], rows: Sequence[Entry]
) -> list[tuple[Entry, Entry]]:
    """(row, entry) for each new entry that lists a row's content under an additional label."""
    identities = {entry.identity for entry in new_entries if not entry.is_unread}
    rows_by_identity = defaultdict(list)
    for row in rows:
        if row.identity in identities:
            rows_by_identity[row.identity].append(row)
    labelled = {(row.identity, row.label) for row in rows if row.identity in identities}
    return [
        (row, entry)
        for entry in new_entries
        if (entry.identity, entry.label) not in labelled
        for row in rows_by_identity.get(entry.identity, ())
    ]


def partition_unmatched_rows(
    rows: Iterable[Entry], changed_entries: Sequence[Entry]
) -> tuple[list[Entry], list[Entry]]:
    """The replaced rows, whose key now belongs to one of `changed_entries`; and the unlisted."""
    entries = [entry for entry in changed_entries if not (entry.is_unread or entry.is_superseded)]
    keys = {entry.key for entry in entries}
    titles = {(entry.source_id, entry.title) for entry in entries if entry.title}
    replaced: list[Entry] = []
    unlisted: list[Entry] = []
    for row in rows:
        if not row.is_superseded and row.reason != Reason.REMOVED:
            is_repaired = row.is_unread and (row.source_id, row.title) in titles
            (replaced if row.key in keys or is_repaired else unlisted).append(row)
    return replaced, unlisted
