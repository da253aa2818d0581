"""Figures 2, 5, 6, 15 and 16: ImageNet classes without, and with, those whose keywords overlap."""

import pandas as pd

from candidate_data.classes import load_classes
from candidate_data.commands.report.accuracy import compute_class_accuracy, count_confusions
from candidate_data.commands.report.charts import draw_bar_chart
from candidate_data.errors import InputError
from candidate_data.experiments.context import ExperimentContext, ExperimentOutput
from candidate_data.experiments.image_sets import load_image_sets
from candidate_data.experiments.trials import PairOptions, join_curves, run_pair
from candidate_data.options import REQUIRED, option
from candidate_data.readers.labels import match_classes


class Options(PairOptions):
    clean: str = option(REQUIRED, "ImageNet's training images.", "SOURCE")
    test: str = option(REQUIRED, "ImageNet's validation images.", "SOURCE")
    model: str = option("resnet50", "The network, trained with the paper's recipe.", "MODEL")
    epochs: int = option(90, "The length of each run.", ge=1)
    separate: str = option("imagenet100", "The classes whose keywords do not overlap.", "NAME|FILE")


def run_experiment(context: ExperimentContext, options: Options) -> ExperimentOutput:
    class_list = load_classes(options.separate).classes
    sets = load_image_sets(context, options)
    matches = match_classes(sets.candidates.snapshot.classes, class_list)
    separate = [name for name in sets.classes if name in matches]
    if len(separate) < 2:
        raise InputError(
            f"Fewer than two of the candidates' classes are in {options.separate}. "
            "Set `separate` to a list of the classes that do not overlap."
        )
    records, trials = [], {}
    for subset in (sets.filter_classes(separate), sets):
        pair = run_pair(context, options, subset)
        for data, trial in pair.items():
            trials[f"{len(subset.classes)}-classes-{data}"] = trial
            records.append({"classes": len(subset.classes), "data": data} | trial.summary)
    per_class = sets.candidates.labels.value_counts().to_frame("candidate_rows")
    per_class["group"] = ["separate" if c in separate else "overlapping" for c in per_class.index]
    for data, trial in pair.items():
        table = compute_class_accuracy(sets.test.labels, trial.predicted).set_index("label")
        per_class = per_class.join(table[["accuracy", "low", "high"]].add_prefix(f"{data}_"))
    tables = {
        "accuracy": pd.DataFrame(records),
        "per_class": per_class.reset_index(),
        "figure6": count_confusions(sets.test.labels, pair["candidate"].predicted),
        "curves": join_curves(trials),
    }
    figures = {f"curves-{name}": trial.draw_chart(name) for name, trial in trials.items()}
    return ExperimentOutput(tables, figures | _draw_class_figures(per_class))


def _draw_class_figures(per_class: pd.DataFrame) -> dict[str, str]:
    ranked = per_class.sort_values("candidate_accuracy", ascending=False)
    accuracy, low, high = (
        pd.DataFrame({data: ranked[f"{data}_{metric}"] for data in ("clean", "candidate")})
        for metric in ("accuracy", "low", "high")
    )
    counts = per_class.pivot(columns="group", values="candidate_rows").loc[per_class.index]
    return {
        "figure5": draw_bar_chart(accuracy, "test accuracy, 95% interval", bounds=[low, high]),
        "figure16": draw_bar_chart(counts, "candidate images"),
    }
