"""Row counts of a check, and its flagged pairs."""

import pandas as pd

from candidate_data.commands.dedup.result import CheckSummary, FlaggedPair
from candidate_data.dataset import Snapshot
from candidate_data.dataset.columns import equals, is_in
from candidate_data.test_sets import CheckUpdate

_PAIR_FIELDS = ["source_id", "test_id", "status", "score", "l2", "ssim"]


def summarize_check(snapshot: Snapshot, update: CheckUpdate, allow_identical: bool) -> CheckSummary:
    check, verdicts = update.check, snapshot.verdicts
    loaded = next(c for c in snapshot.loaded_checks if c.record.test_hash == check.test_hash)
    content = snapshot.stored["content_sha256"].filter(equals(snapshot.stored["state"], "kept"))
    overlap = snapshot.derive_overlap(check)
    is_duplicate, is_suspect = equals(overlap, "duplicate"), equals(overlap, "suspect")
    is_identical = is_in(content, loaded.identical_hashes)
    confirmed = [v.subject for v in verdicts if v.kind == "pair" and v.decision == "duplicate"]
    is_resolved = (is_in(content, confirmed) & is_duplicate) | (is_identical & allow_identical)
    return CheckSummary(
        name=check.name,
        test_rows=len(loaded.members),
        searched=update.searched_count,
        duplicates=int(is_duplicate.sum()),
        suspects=int(is_suspect.sum()),
        identical=int(is_identical.sum()),
        unresolved=int(((is_duplicate | is_suspect) & ~is_resolved).sum()),
        embed=check.method.get("embed"),
        exhaustive=bool(check.method.get("exhaustive")),
    )


def list_flagged_pairs(snapshot: Snapshot, include_test_name: bool) -> list[FlaggedPair]:
    """By descending score. Every flagged row of either side is listed.

    N identical rows and M identical test rows give N + M - 1 pairs, not N * M: each row with the
    first test row, and each other test row with the first row.
    """
    table = snapshot.pair_table
    pairs = table.filter(~equals(table["status"], "clear")).to_pandas().reset_index(names="rank")
    rows = snapshot.stored.select(["content_sha256", "source_id"])
    rows = rows.filter(equals(snapshot.stored["state"], "kept")).to_pandas()
    parts = [pairs.merge(rows)]
    first_rows = parts[0].drop_duplicates("rank").drop(columns="test_id")
    for check in snapshot.loaded_checks:
        members = check.members.to_pandas().assign(test_copy=check.record.test_copy)
        parts.append(first_rows.merge(members[members["test_sha256"].duplicated()]))
    fields = [*_PAIR_FIELDS, "test"] if include_test_name else _PAIR_FIELDS
    return pd.concat(parts).sort_values("rank", kind="stable")[fields].to_dict("records")
