"""An audit's three tables: rows, keywords and pairs of classes."""

import numpy as np
import pandas as pd
import pyarrow as pa

from candidate_data.commands.audit.evidence import Evidence
from candidate_data.methods.intervals import compute_binomial_interval
from candidate_data.methods.labels import keyword_precision

_EXAMPLE_COUNT = 12
_MAX_PAIRS = 1000
_WEAK_PRECISION = 0.5
_WEAK_MIN_ROWS = 10
_TEXT = pa.large_string()
_KEYWORD_SCHEMA = pa.schema(
    {
        "class_name": _TEXT,
        "keyword": _TEXT,
        "rows": pa.int64(),
        "precision": pa.float64(),
        "low": pa.float64(),
        "high": pa.float64(),
        "weak": pa.bool_(),
        "verdicts": pa.int64(),
        "examples": pa.list_(pa.string()),
    }
)


def build_row_table(evidence: Evidence, share: float | None) -> pa.Table:
    """A row with a `confirm` or `relabel` verdict scores 1, and is never a suspect."""
    rows, errors = evidence.rows, evidence.errors
    if share is not None:
        errors = errors.with_share(share, rows.labels)
    suspect, off_topic = errors.suspect & ~rows.is_verified, errors.off_topic
    names, problems = pa.array(rows.classes, _TEXT), pa.array(["wrong class", "off topic"], _TEXT)
    columns = {
        "id": pa.array(rows.frame["id"]).cast(_TEXT),
        "label_score": np.where(rows.is_verified, 1.0, errors.score).astype(float),
        "label_suspect": suspect,
        "suggested_label": names.take(pa.array(errors.suggested, mask=~suspect | off_topic)),
        "problem": problems.take(pa.array(off_topic.astype(np.int8), mask=~suspect)),
        "audited_label": names.take(rows.labels),
    }
    return pa.table(columns).filter(rows.is_included)


def build_keyword_table(evidence: Evidence) -> pa.Table:
    """Sorted by the upper confidence bound of each keyword's precision, lowest first."""
    hits, frame = evidence.rows.keyword_hits, evidence.rows.frame
    if hits.empty:
        return _KEYWORD_SCHEMA.empty_table()
    rows, keywords = hits["row"].to_numpy(), hits["keyword_index"].to_numpy()
    verdicts = frame["label_verdict"].iloc[rows]
    has_verdict, row_counts = verdicts.notna().to_numpy(), np.bincount(keywords)
    is_same_class = frame["label"].array.take(rows) == hits["class_name"].array
    is_correct = (is_same_class & verdicts.ne("reject")).to_numpy()

    def count_correct(score: np.ndarray) -> np.ndarray:
        probs = np.where(has_verdict, is_correct, score[rows])
        prior = score[evidence.rows.is_included].mean()
        return keyword_precision.estimate_correct_counts(keywords, probs, prior)

    in_sample = count_correct(evidence.default_errors.score)
    held_out = count_correct(evidence.keyword_held_out_score)
    held_out = np.minimum(held_out, evidence.precision_bounds * row_counts)
    # Only the consecutive verdicts from a keyword's first row on are a random sample of it.
    is_sampled = pd.Series(has_verdict).groupby(keywords).cummin().to_numpy()
    reviewed = np.bincount(keywords, is_sampled)
    precision, low, high = keyword_precision.estimate_precision(
        row_counts, in_sample, held_out, np.bincount(keywords, is_sampled & is_correct), reviewed
    )
    groups = hits.assign(id=frame["id"].array.take(rows)).groupby("keyword_index")
    table = groups[["class_name", "keyword"]].first()
    table = table.assign(rows=row_counts, precision=precision, low=low, high=high)
    table["weak"] = (precision < _WEAK_PRECISION) & (row_counts >= _WEAK_MIN_ROWS)
    table["verdicts"] = reviewed.astype(int)
    table["examples"] = groups.head(_EXAMPLE_COUNT).groupby("keyword_index")["id"].apply(list)
    _, upper_bounds = compute_binomial_interval(precision * row_counts, row_counts)
    table = table.iloc[np.argsort(upper_bounds, kind="stable")]
    return pa.table(table, schema=_KEYWORD_SCHEMA).replace_schema_metadata()


def build_overlap_table(evidence: Evidence) -> pa.Table:
    rows, names = evidence.rows, pa.array(evidence.rows.classes)
    predicted = evidence.default_errors.predicted[rows.is_included]
    labels = rows.labels[rows.is_included]
    overlap = np.triu(keyword_precision.compute_class_overlap(labels, predicted, len(names)))
    first, second = np.nonzero(overlap)
    order = np.argsort(-overlap[first, second], kind="stable")[:_MAX_PAIRS]
    columns = {"class_a": names.take(first), "class_b": names.take(second)}
    return pa.table({**columns, "overlap": overlap[first, second]}).take(order)
