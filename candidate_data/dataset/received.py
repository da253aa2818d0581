"""Rows received from other datasets, with the class merges and keyword drops that apply to them.

Those verdicts name a class or keyword, not content. In the importer's log they would change the
importer's own rows too, so each is stored with the ids that it came with.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import pyarrow as pa

from candidate_data.dataset.columns import TEXT, TIMESTAMP, Column, is_in
from candidate_data.dataset.verdicts import Verdict, forward_drops

ATTACHMENT = "received"
SCHEMA = pa.schema(
    {"ids": pa.large_list(TEXT), "verdicts": pa.list_(pa.string()), "latest_verdict_at": TIMESTAMP}
)
SCOPED_DECISIONS = ("merge", "drop")
_EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True)
class ReceivedRows:
    """One sender's rows. Rows that passed through several datasets have one entry for each."""

    ids: pa.Array
    verdicts: list[Verdict]
    latest_verdict_at: datetime  # Of any kind, in the sender's log.

    @classmethod
    def from_sender(cls, ids: Column, verdicts: Sequence[Verdict]) -> "ReceivedRows":
        scoped = [verdict for verdict in verdicts if verdict.decision in SCOPED_DECISIONS]
        latest_at = max((verdict.at for verdict in verdicts), default=_EPOCH)
        return cls(ids.combine_chunks().cast(TEXT), scoped, latest_at)


def parse_received(table: pa.Table | None, verdict_log: Sequence[Verdict]) -> list[ReceivedRows]:
    """The entries of `table`, without the verdicts that `verdict_log` has undone since."""
    if table is None:
        return []
    undone_at = {v.key: v.at for v in verdict_log if v.decision in (None, "keep")}

    def select_active(verdicts: Sequence[Verdict]) -> list[Verdict]:
        return [v for v in verdicts if v.key not in undone_at or undone_at[v.key] < v.at]

    entries = []
    for ids, lines, latest_at in zip(*table.columns, strict=True):
        verdicts = list(map(Verdict.model_validate_json, lines.as_py()))
        active = select_active(verdicts)
        active += select_active(forward_drops(active, verdicts, active))
        entries.append(ReceivedRows(ids.values, active, latest_at.as_py()))
    return entries


def serialize_received(entries: Sequence[ReceivedRows]) -> pa.Table:
    ids = [pa.LargeListArray.from_arrays([0, len(entry.ids)], entry.ids) for entry in entries]
    verdicts = [[verdict.model_dump_json() for verdict in entry.verdicts] for entry in entries]
    times = [entry.latest_verdict_at for entry in entries]
    return pa.table([pa.chunked_array(ids, pa.large_list(TEXT)), verdicts, times], schema=SCHEMA)


def concatenate_ids(entries: Sequence[ReceivedRows]) -> pa.ChunkedArray:
    return pa.chunked_array([entry.ids for entry in entries], TEXT)


def update_received(
    existing: Sequence[ReceivedRows], incoming: Sequence[ReceivedRows], ids: Column
) -> list[ReceivedRows]:
    """`incoming` replaces `existing` for `ids`, except where it comes from an older export."""
    latest_at = max(entry.latest_verdict_at for entry in incoming)
    newer = [entry for entry in existing if entry.latest_verdict_at > latest_at]
    ids = ids.filter(~is_in(ids, concatenate_ids(newer)))
    entries = [replace(e, ids=e.ids.filter(~is_in(e.ids, ids))) for e in existing]
    entries += [replace(e, ids=e.ids.filter(is_in(e.ids, ids))) for e in incoming]
    return [entry for entry in entries if len(entry.ids)]
