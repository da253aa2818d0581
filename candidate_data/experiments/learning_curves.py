"""Figures 3 and 14: training, clean-subset and test curves, and accuracy by class."""

import pandas as pd

from candidate_data.commands.report.accuracy import compute_class_accuracy
from candidate_data.commands.report.charts import draw_bar_chart
from candidate_data.experiments.context import ExperimentContext, ExperimentOutput
from candidate_data.experiments.image_sets import load_image_sets, shuffle_rows
from candidate_data.experiments.trials import PairOptions, join_curves, run_pair
from candidate_data.options import option


class Options(PairOptions):
    clean_subset: str | None = option(None, "Candidates whose labels are correct.", "SOURCE")
    repeats: int = option(3, "The number of seeds.", ge=1)


def run_experiment(context: ExperimentContext, options: Options) -> ExperimentOutput:
    sets, subset = load_image_sets(context, options), None
    if options.clean_subset:
        stored = context.store_source(options.clean_subset, "train")
        subset = shuffle_rows(stored, sets.candidates.snapshot, options)
        subset = subset.filter_rows(subset.labels.isin(sets.classes))
    records, class_tables, trials = [], [], {}
    for seed in range(options.seed, options.seed + options.repeats):
        pair = run_pair(context, options.model_copy(update={"seed": seed}), sets, subset)
        for data, trial in pair.items():
            trials[f"{data} {seed}"], epoch = trial, trial.epoch_metrics[trial.chosen_epoch]
            metrics = {key: epoch.get(key) for key in ("train_accuracy", "clean_subset_accuracy")}
            records.append({"data": data, "seed": seed} | trial.summary | metrics)
            table = compute_class_accuracy(sets.test.labels, trial.predicted)
            class_tables.append(table.assign(data=data, seed=seed))
    per_class = pd.concat(class_tables)
    accuracies = per_class.groupby(["label", "data"])["accuracy"]
    mean, std = accuracies.mean().unstack(), accuracies.std().fillna(0).unstack()
    figures = {f"figure3-{key}": trials[f"{key} {options.seed}"].draw_chart(key) for key in pair}
    title = f"Mean and standard deviation of {options.repeats} runs"
    bounds = [mean - std, mean + std]
    figures["figure14"] = draw_bar_chart(mean, "test accuracy", title=title, bounds=bounds)
    tables = {"runs": pd.DataFrame(records), "per_class": per_class, "curves": join_curves(trials)}
    return ExperimentOutput(tables, figures)
