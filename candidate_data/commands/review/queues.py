"""The review queues, in display order. `subject` and `other` are each item's verdict key."""

import pyarrow as pa
import pyarrow.compute as pc

from candidate_data.dataset import Snapshot
from candidate_data.dataset.columns import TEXT, Column, equals, is_in, set_columns, to_mask
from candidate_data.dataset.sample import shuffle_labelled_rows

Key = tuple[str, str, str]  # `Verdict.key`.
KEYWORD_EXAMPLE_COUNT = 12
PAIR_FILTERS = {"flagged": ("duplicate", "suspect"), "suspect": ("suspect",), "clear": ("clear",)}
_ROW_COLUMNS = ["id", "source_id", "content_sha256", "original_label", "collected_class", "state"]


def select_pairs(snapshot: Snapshot, pair_filter: str) -> pa.Table:
    """By descending score, without identical pairs, which no verdict can clear."""
    pairs, kept_hashes = snapshot.pair_table, _filter_kept(snapshot.stored)["content_sha256"]
    mask = ~to_mask(pairs["identical"]) & is_in(pairs["content_sha256"], kept_hashes)
    mask &= is_in(pairs["score_status"], PAIR_FILTERS[pair_filter])
    pairs = pairs.rename_columns({"content_sha256": "subject", "test_sha256": "other"})
    return _drop_duplicate_keys(pairs.filter(mask))


def count_identical_contents(snapshot: Snapshot) -> int:
    """The number of the dataset's content hashes that a test set has too."""
    hashes = _filter_kept(snapshot.stored)["content_sha256"]
    matches = [hashes.filter(is_in(hashes, c.identical_hashes)) for c in snapshot.loaded_checks]
    return len({sha256 for column in matches for sha256 in column.to_pylist()})


def select_suspect_labels(snapshot: Snapshot) -> pa.Table:
    suspect_ids = snapshot.table["id"].filter(snapshot.table["label_suspect"])
    return _join_attachment(snapshot, "audit", "label_score", suspect_ids)


def get_selected_rows(snapshot: Snapshot) -> pa.Table:
    return _join_attachment(snapshot, "selection", "rank")


def sample_rows(snapshot: Snapshot, limit: int) -> pa.Table:
    return _to_label_items(shuffle_labelled_rows(snapshot.table.select(_ROW_COLUMNS)))[:limit]


def select_keyword_rows(snapshot: Snapshot, keyword: str, class_name: str) -> pa.Table:
    rows = _explode_keywords(snapshot)
    row_mask = equals(rows["keyword"], keyword) & equals(rows["class_name"], class_name)
    return _to_label_items(rows.filter(row_mask))


def list_keywords(snapshot: Snapshot) -> pa.Table:
    """The audit's order and estimates; before an audit, the keywords with the most rows first."""
    table = snapshot.get_attachment("keywords")
    if table is None:
        groups = _explode_keywords(snapshot).group_by(["class_name", "keyword"], use_threads=False)
        table = groups.aggregate([("id", "count"), ("id", "list")])
        table = table.rename_columns({"id_count": "rows"}).sort_by([("rows", "descending")])
        examples = pc.list_slice(table["id_list"], 0, KEYWORD_EXAMPLE_COUNT)
        table = table.drop_columns("id_list").append_column("examples", examples)
    # A keyword that was dropped for every class can only be restored for every class.
    verdicts = (*snapshot.verdicts, *snapshot.received_verdicts)
    globally_dropped = [v.subject for v in verdicts if v.decision == "drop" and not v.other]
    other = pc.if_else(is_in(table["keyword"], globally_dropped), "", table["class_name"])
    return set_columns(table, subject=table["keyword"], other=other)


def list_keys(kind: str, items: pa.Table) -> list[Key]:
    pairs = zip(items["subject"].to_pylist(), items["other"].to_pylist(), strict=True)
    return [(kind, subject, other) for subject, other in pairs]


def _explode_keywords(snapshot: Snapshot) -> pa.Table:
    """Each labelled row once for each of its keywords, in random order."""
    rows = shuffle_labelled_rows(snapshot.table.select([*_ROW_COLUMNS, "keywords"]))
    keyword_lists = rows["keywords"].combine_chunks()
    rows = rows.select(_ROW_COLUMNS).take(pc.list_parent_indices(keyword_lists))
    return set_columns(rows, class_name=rows["collected_class"], keyword=keyword_lists.flatten())


def _join_attachment(snapshot: Snapshot, name: str, order: str, ids: Column = None) -> pa.Table:
    """The kept rows of attachment `name`, or only its `ids`, sorted by its column `order`."""
    rows, attachment = snapshot.table.select(_ROW_COLUMNS), snapshot.get_attachment(name)
    if attachment is None:
        return _to_label_items(rows[:0])
    if ids is not None:
        attachment = attachment.filter(is_in(attachment["id"], ids))
    attachment = attachment.sort_by(order)
    rows = rows.take(pc.index_in(attachment["id"].cast(TEXT), rows["id"]))
    for column in {"suggested_label", "problem"} & set(attachment.column_names):
        rows = rows.append_column(column, attachment[column])
    return _to_label_items(_filter_kept(rows))


def _to_label_items(rows: pa.Table) -> pa.Table:
    other = pc.fill_null(rows["original_label"], "")
    return _drop_duplicate_keys(set_columns(rows, subject=rows["content_sha256"], other=other))


def _filter_kept(rows: pa.Table) -> pa.Table:
    return rows.filter(equals(rows["state"], "kept"))


def _drop_duplicate_keys(items: pa.Table) -> pa.Table:
    is_duplicate = items.select(["subject", "other"]).to_pandas().duplicated().to_numpy()
    return items.filter(pa.array(~is_duplicate, pa.bool_())).combine_chunks()
