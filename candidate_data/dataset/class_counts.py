"""Usable and excluded rows by class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from candidate_data.results import Table


@dataclass(frozen=True)
class ClassCount:
    usable: int = 0
    left_out: dict[str, int] = field(default_factory=dict)  # By `excluded_because`.


def count_by_class(manifest: pa.Table, classes: Sequence[str]) -> dict[str, ClassCount]:
    counts: dict[str, dict[str | None, int]] = {name: {} for name in classes}
    groups = manifest.group_by(["label", "excluded_because"]).aggregate([([], "count_all")])
    for group in groups.sort_by("excluded_because").to_pylist():
        counts.setdefault(group["label"] or "", {})[group["excluded_because"]] = group["count_all"]
    return {
        name: ClassCount(reasons.get(None, 0), {key: n for key, n in reasons.items() if key})
        for name, reasons in counts.items()
    }


def tabulate_class_counts(counts: Mapping[str, ClassCount]) -> Table:
    reasons = sorted({reason for count in counts.values() for reason in count.left_out})
    rows: list[list[Any]] = [
        [name or "(no label)", count.usable, *(count.left_out.get(key, 0) for key in reasons)]
        for name, count in counts.items()
    ]
    totals = [sum(row[i] for row in rows) for i in range(1, len(reasons) + 2)]
    return Table(["class", "usable", *reasons], [*rows, ["total", *totals]])
