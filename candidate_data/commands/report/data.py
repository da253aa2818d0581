"""The report's sections on the data: funnel, keywords, samples, overlaps and audit."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from candidate_data.commands.report.thumbnails import Preview, build_previews
from candidate_data.dataset import Check, Snapshot
from candidate_data.dataset.columns import count_values, equals, is_in, is_valid, to_mask
from candidate_data.dataset.sample import estimate_sample_noise_rate
from candidate_data.reasons import SUPERSEDED_REASONS

Section = dict[str, Any]
MAX_CLASSES = 200
MAX_KEYWORDS = 2000
MAX_CLASS_PAIRS = 10
NOT_KEPT_REASONS = ("removed", "rejected", "pending", *SUPERSEDED_REASONS)
OVERLAP_REASONS = ("duplicate", "suspect", "unchecked")
# By attachment: its columns, and how to aggregate a keyword that two merged classes share.
_KEYWORD_STATISTICS = {
    "completeness": (["reported", "found", "unreachable", "not_taken"], "sum"),
    "keywords": (["precision", "low", "high"], "mean"),
}


def build_funnel_section(snapshot: Snapshot) -> Section:
    """For each filtering step, the remaining row count and the excluded counts by reason."""
    table = snapshot.table
    counts = count_values(table["excluded_because"])
    unkept = table.select(["state", "reason"]).filter(~equals(table["state"], "kept")).to_pandas()
    unkept_reasons = (unkept["state"] + ": " + unkept["reason"]).fillna(unkept["state"])
    earlier_reasons = (*NOT_KEPT_REASONS, *OVERLAP_REASONS)
    exclusions_by_step = {
        "Found": {},
        "Kept": unkept_reasons.value_counts().to_dict(),
        "Not held back by a test set": {key: counts[key] for key in OVERLAP_REASONS if counts[key]},
        "Usable": {key: count for key, count in counts.items() if key not in earlier_reasons},
    }
    steps, row_count = [], len(table)
    for name, exclusions in exclusions_by_step.items():
        row_count -= sum(exclusions.values())
        steps.append({"name": name, "rows": row_count, "exclusions": exclusions})
    return {"steps": steps, "exclusions": counts, "classes": snapshot.count_classes()}


def build_keyword_section(snapshot: Snapshot) -> Section:
    """Rows by keyword, with the crawl's completeness and the audit's precision where they exist."""
    keywords, key = snapshot.table["keywords"].combine_chunks(), ["class_name", "keyword"]
    rows = snapshot.table.select(["collected_class", "usable"])
    rows = rows.take(pc.list_parent_indices(keywords)).append_column("keyword", keywords.flatten())
    table = rows.to_pandas()
    table["class_name"] = table["collected_class"].fillna("")
    table = table.groupby(key)["usable"].agg(rows="size", usable="sum").reset_index()
    for name, (columns, aggregation) in _KEYWORD_STATISTICS.items():
        if attachment := snapshot.get_attachment(name):
            statistics = attachment.select([*key, *columns]).to_pandas()
            groups = statistics.replace({"class_name": snapshot.merges}).groupby(key)
            table = table.merge(groups.agg(aggregation).reset_index(), how="outer", on=key)
    table = table.fillna({"rows": 0, "usable": 0}).nlargest(MAX_KEYWORDS, "rows")
    table = table.sort_values(["class_name", "rows"], ascending=[True, False], kind="stable")
    crawl = snapshot.catalog.attachments.get("completeness")
    return {
        "rows": table.astype(object).where(table.notna(), None).to_dict("records"),
        "columns": list(table.columns),
        "unfinished": crawl is not None and not crawl.details.get("finished"),
        "capped": len(table) == MAX_KEYWORDS,
    }


def build_sample_section(snapshot: Snapshot, rows_per_class: int) -> dict[str, list[Preview]]:
    """The usable rows with the lowest content hashes: a random but reproducible sample."""
    columns = ["content_sha256", "source_id", "label", "text", "shard", "slot"]
    rows = snapshot.table.select(columns).filter(snapshot.table["usable"]).sort_by("content_sha256")
    labels = rows.select(["label"]).to_pandas()
    indices = labels.groupby("label").head(rows_per_class).groupby("label").groups
    names = [spec.name for spec in snapshot.classes if spec.name in indices][:MAX_CLASSES]
    return {name: build_previews(snapshot, rows.take(list(indices[name]))) for name in names}


def build_overlap_section(snapshot: Snapshot, check: Check, example_count: int) -> Section:
    """The rows that the test set of `check` excludes, and its highest-scoring pairs."""
    hashes = snapshot.stored["content_sha256"].filter(equals(snapshot.stored["state"], "kept"))
    pairs = snapshot.pair_table
    mask = to_mask(pairs["flagged"]) & equals(pairs["test_copy"], check.test_copy)
    flagged = pairs.filter(mask & is_in(pairs["content_sha256"], hashes))
    top_pairs = flagged.slice(0, example_count if snapshot.has_test_copy(check) else 0)
    return {
        "check": check,
        "unchecked": len(snapshot.select_uncovered_rows(check)),
        "counts": count_values(snapshot.derive_overlap(check)),
        "flagged": len(flagged),
        "reviewed": len(flagged) - flagged["verdict"].null_count,
        "pairs": _build_pair_previews(snapshot, check, top_pairs) if top_pairs else [],
    }


def build_audit_section(snapshot: Snapshot, example_count: int) -> Section:
    section: Section = {"noise": estimate_sample_noise_rate(snapshot)}
    if (scores := snapshot.get_attachment("audit")) is None:
        return section
    table = snapshot.table
    is_unreviewed = to_mask(table["label_suspect"]) & ~is_valid(table["label_verdict"])
    suspects = table.filter(is_unreviewed & equals(table["state"], "kept")).sort_by("label_score")
    class_pairs = snapshot.get_attachment("overlaps_between_classes")
    return section | {
        "details": snapshot.catalog.attachments["audit"].details,
        "problems": count_values(scores["problem"]),
        "unreviewed": len(suspects),
        "suspects": build_previews(snapshot, suspects.slice(0, example_count)),
        "class_pairs": class_pairs.slice(0, MAX_CLASS_PAIRS).to_pylist() if class_pairs else [],
    }


def _build_pair_previews(snapshot: Snapshot, check: Check, pairs: pa.Table) -> list[Section]:
    """Each pair's columns, with a preview of its `test` row and its dataset `row`."""
    records, test = pairs.to_pylist(), snapshot.load_test_set(check)
    for side, source, column in ("test", test, "test_sha256"), ("row", snapshot, "content_sha256"):
        rows = source.table.filter(is_in(source.table["content_sha256"], pairs[column]))
        rows = rows.filter(equals(rows["state"], "kept"))
        rows = rows.take(pc.index_in(pairs[column], rows["content_sha256"]))
        for record, preview in zip(records, build_previews(source, rows), strict=True):
            record[side] = preview
    return records
