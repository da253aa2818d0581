"""The filters --class, --license, --keyword and --min-label-score."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from candidate_data.commands.export.options import ExportOptions
from candidate_data.dataset import ClassCount, ClassSpec, Snapshot
from candidate_data.dataset.class_counts import count_by_class
from candidate_data.dataset.columns import has_keyword, is_in, select_first_true, to_mask
from candidate_data.errors import InputError
from candidate_data.readers.labels import match_classes


def select_rows(
    snapshot: Snapshot, options: ExportOptions
) -> tuple[pa.Table, list[ClassSpec], dict[str, ClassCount]]:
    """The rows to write, their classes, and each class's exclusion counts by reason."""
    rows, classes = snapshot.table, snapshot.classes
    class_names = [spec.name for spec in classes]
    masks = {}
    if options.classes:
        names = _match_names("--class", options.classes, class_names)
        masks["other_class"] = ~is_in(rows["label"], names)
        classes = [spec for spec in classes if spec.name in names]
    if options.licenses:
        licenses = pc.unique(rows["license"]).drop_null().to_pylist()
        names = _match_names("--license", options.licenses, licenses)
        masks["other_license"] = ~is_in(rows["license"], names)
    if options.keywords:
        keywords = pc.unique(pc.list_flatten(rows["keywords"])).to_pylist()
        names = _match_names("--keyword", options.keywords, keywords)
        masks["other_keyword"] = ~has_keyword(rows, names)
    if options.min_label_score is not None:
        masks["low_label_score"] = _mask_low_scores(rows, options.min_label_score)
    filter_reasons = select_first_true(masks or {"": np.zeros(len(rows), bool)})
    reasons = pc.coalesce(rows["excluded_because"], filter_reasons)
    outcomes = pa.table({"label": rows["label"], "excluded_because": reasons})
    rows = rows.filter(pc.is_null(filter_reasons if options.all else reasons))
    return rows, classes, count_by_class(outcomes, class_names)


def _match_names(flag: str, requested: tuple[str, ...], existing: list[str]) -> list[str]:
    matches = match_classes(list(map(ClassSpec, requested)), list(map(ClassSpec, existing)))
    if unknown := [name for name in requested if name not in matches]:
        examples = ", ".join(sorted(existing)[:20]) or "none"
        raise InputError(f"No row matches {flag} {unknown[0]!r}. The dataset has: {examples}.")
    return [spec.name for spec in matches.values()]


def _mask_low_scores(rows: pa.Table, threshold: float) -> np.ndarray:
    # A label verdict overrides `label_score`.
    is_reviewed = is_in(rows["label_verdict"], ("confirm", "relabel"))
    unscored = to_mask(pc.and_(rows["usable"], pc.is_null(rows["label_score"]))) & ~is_reviewed
    if unscored.any():
        raise InputError(f"{unscored.sum():,} usable rows have no label score. Run `audit` first.")
    return to_mask(pc.less(rows["label_score"], threshold)) & ~is_reviewed
