"""The report's section on training runs."""

from typing import Any

import pandas as pd

from candidate_data.commands.report.accuracy import add_accuracy_intervals, count_confusions
from candidate_data.commands.report.thumbnails import to_data_url
from candidate_data.dataset.runs import Run

MAX_DETAILED_RUNS = 4
MAX_MATRIX_CLASSES = 20
MAX_LISTED_CONFUSIONS = 15


def build_run_sections(runs: list[Run]) -> list[dict[str, Any]]:
    """Latest first. Only the first `MAX_DETAILED_RUNS` get curves, class accuracy and confusion."""
    sections = []
    for index, run in enumerate(reversed(runs)):
        per_class = run.per_class()
        totals = add_accuracy_intervals(per_class.groupby("split")[["rows", "correct"]].sum())
        details = _build_details(run, per_class) if index < MAX_DETAILED_RUNS else {}
        section = {"run": run, "name": run.path.name, "totals": totals.to_dict("index")}
        sections.append(section | details)
    return sections


def _build_details(run: Run, per_class: pd.DataFrame) -> dict[str, Any]:
    from candidate_data.commands.report import charts  # Importing matplotlib takes 0.5 s.

    split = next(name for name in ("test", "holdout", "train") if name in set(per_class["split"]))
    class_accuracy = add_accuracy_intervals(per_class[per_class["split"] == split])
    chart = charts.draw_accuracy_chart(run.curves(), run.summary["chosen_epoch"])
    details = {
        "chart": to_data_url(chart.encode(), "image/svg+xml"),
        "split": split,
        "per_class": class_accuracy.set_index("label").to_dict("index"),
    }
    if split == "train":
        return details
    predictions = _load_predictions(run)
    confusions = count_confusions(predictions["label"], predictions["predicted"])
    if len(run.summary["classes"]) <= MAX_MATRIX_CLASSES:
        return details | {"matrix": confusions.set_index(["label", "predicted"]).to_dict("index")}
    errors = confusions[confusions["label"] != confusions["predicted"]]
    return details | {"errors": errors.nlargest(MAX_LISTED_CONFUSIONS, "share").to_dict("records")}


def _load_predictions(run: Run) -> pd.DataFrame:
    """On the test set; without one, on the holdout."""
    if (predictions := run.test_predictions()) is not None:
        return predictions
    class_indices = run.by_epoch("predicted")[run.summary["chosen_epoch"]]
    rows = run.rows().assign(predicted=pd.Index(run.summary["classes"])[class_indices])
    return rows[rows["split"] == "holdout"]
