"""The only derivation of the status of each pair and row, from stored scores and verdicts."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from candidate_data.dataset.catalog import Check
from candidate_data.dataset.columns import (
    TEXT,
    Column,
    equals,
    is_in,
    is_valid,
    join_keys,
    lookup_values,
    select_first_true,
    set_columns,
    to_mask,
)
from candidate_data.dataset.files import StoredTable, load_table
from candidate_data.dataset.schema import PAIR_SCHEMA, compute_fingerprint
from candidate_data.dataset.verdicts import Verdict, get_verdict_keys


class LoadedCheck:
    def __init__(self, root: Path, record: Check) -> None:
        self.record = record
        self.members = load_table(root, record.members)
        self._covered = StoredTable(root, record.covered)
        self._pairs = StoredTable(root, record.pairs)

    @property
    def covered(self) -> Column:
        return self._covered.table["content_sha256"]

    @property
    def pairs(self) -> pa.Table:
        return self._pairs.table

    @cached_property
    def is_identical(self) -> np.ndarray:
        """For each of `pairs`: the same content, or stored from the same file at another size."""
        pairs = self.pairs
        is_equal = to_mask(pc.equal(pairs["content_sha256"], pairs["test_sha256"]))
        if "identical" not in pairs.column_names:  # Text, or a check of release 0.2.0.
            return is_equal
        return is_equal | to_mask(pairs["identical"])

    @property
    def identical_hashes(self) -> Column:
        """The contents that no verdict can clear."""
        paired = self.pairs["content_sha256"].filter(self.is_identical)
        return pa.chunked_array([*self.members["test_sha256"].chunks, *paired.chunks], TEXT)

    def lookup_test_ids(self, hashes: Column) -> Column:
        return lookup_values(hashes, self.members["test_sha256"], self.members["test_id"])


def compute_test_hash(hashes: Column) -> str:
    """Identifies a test set by its contents, independent of their names, order and labels."""
    return compute_fingerprint(pc.unique(hashes).sort().to_pylist())


def derive_pair_table(checks: Sequence[LoadedCheck], verdicts: Sequence[Verdict]) -> pa.Table:
    """All stored pairs, by descending score. `score_status` is the `status` without verdicts."""
    pair_verdicts = [v for v in verdicts if v.kind == "pair"]
    keys = get_verdict_keys(pair_verdicts)
    decisions = pa.array([v.decision for v in pair_verdicts], TEXT)
    tables = [_derive_check_pairs(check, keys, decisions) for check in checks]
    if not tables:
        added = {"test": TEXT, "test_copy": TEXT, "test_id": TEXT, "flagged": pa.bool_()}
        added |= {"identical": pa.bool_(), "verdict": TEXT, "status": TEXT, "score_status": TEXT}
        return pa.schema([*PAIR_SCHEMA, *added.items()]).empty_table()
    pairs = pa.concat_tables(tables, promote_options="permissive")
    ties = [("content_sha256", "ascending"), ("test_sha256", "ascending")]
    return pairs.sort_by([("score", "descending"), *ties])


def _derive_check_pairs(check: LoadedCheck, keys: pa.Array, decisions: pa.Array) -> pa.Table:
    pairs, record = check.pairs, check.record
    content, test = pairs["content_sha256"], pairs["test_sha256"]
    verdict = lookup_values(join_keys(content, test), keys, decisions)
    score = pairs["score"].to_numpy()
    identical = check.is_identical  # No verdict can clear an identical pair.
    flagged = identical | ~(score < record.suspect_at)
    is_duplicate = identical | (score >= record.duplicate_at)
    statuses = {
        "duplicate": identical | equals(verdict, "duplicate") | (is_duplicate & ~is_valid(verdict)),
        "suspect": equals(verdict, "unsure") | (flagged & ~equals(verdict, "different")),
        "clear": np.ones(len(pairs), bool),
    }
    score_statuses = {"clear": ~flagged, "duplicate": is_duplicate, "suspect": flagged}
    added = {
        "test": pa.repeat(pa.scalar(record.name, TEXT), len(pairs)),
        "test_copy": pa.repeat(pa.scalar(record.test_copy, TEXT), len(pairs)),
        "test_id": check.lookup_test_ids(test),
        "flagged": pa.array(flagged),
        "identical": pa.array(identical),
        "verdict": verdict,
        "status": select_first_true(statuses),
        "score_status": select_first_true(score_statuses),
    }
    return set_columns(pairs.select([n for n in pairs.column_names if n not in added]), **added)


def derive_overlap_columns(
    content: Column,
    covered: np.ndarray,
    checks: Sequence[LoadedCheck],
    pairs: pa.Table,
    verdicts: Sequence[Verdict],
) -> dict[str, Column]:
    """`overlap`, `overlap_score` and `overlap_test_id`. Only `covered` rows can be clear."""
    chunks = [chunk for check in checks for chunk in check.members["test_sha256"].chunks]
    test_hashes = pa.chunked_array(chunks, TEXT)

    def has_status(status: str, decision: str) -> np.ndarray:
        scored = pairs["content_sha256"].filter(equals(pairs["status"], status))
        # A verdict can also name a pair that the search did not score.
        marked = [v for v in verdicts if v.kind == "pair" and v.decision == decision]
        current = is_in(pa.array([v.other for v in marked], TEXT), test_hashes)
        subjects = [v.subject for v, keep in zip(marked, current, strict=True) if keep]
        return is_in(content, pa.chunked_array([*scored.chunks, pa.array(subjects, TEXT)], TEXT))

    identical = is_in(content, test_hashes)
    duplicate = identical | has_status("duplicate", "duplicate")
    suspect = has_status("suspect", "unsure")
    best_pair = pc.index_in(content, pairs["content_sha256"], skip_nulls=True)
    test_id = pairs["test_id"].take(best_pair)
    for check in checks if identical.any() else ():
        test_id = pc.coalesce(check.lookup_test_ids(content), test_id)
    overlap = select_first_true({"duplicate": duplicate, "suspect": suspect, "clear": covered})
    score = pairs["score"].take(best_pair)
    return {"overlap": overlap, "overlap_score": score, "overlap_test_id": test_id}
