"""Figure 7: candidates, against as many clean images with labels flipped at random."""

import numpy as np
import pandas as pd

from candidate_data.dataset.rows import Rows
from candidate_data.experiments.context import ExperimentContext, ExperimentOutput
from candidate_data.experiments.image_sets import load_image_sets, take_per_class
from candidate_data.experiments.trials import TrialOptions, join_curves, run_trial
from candidate_data.options import option


class Options(TrialOptions):
    per_class: int = option(5000, "Training images for each class, in both runs.", ge=2)
    flipped: float = option(0.45, "The fraction of clean labels to flip.", ge=0, le=1)


def run_experiment(context: ExperimentContext, options: Options) -> ExperimentOutput:
    sets = load_image_sets(context, options)
    real, clean = (take_per_class(s, options.per_class) for s in (sets.candidates, sets.clean))
    flipped = flip_labels(clean, sets.classes, options.flipped, options.seed)
    trials = {"real": run_trial(context, options, sets, real)}
    trials["flipped"] = run_trial(context, options, sets, flipped)
    table = pd.DataFrame({"noise": noise} | trial.summary for noise, trial in trials.items())
    figures = {f"figure7-{noise}": trials[noise].draw_chart(f"{noise} noise") for noise in trials}
    return ExperimentOutput({"figure7": table, "curves": join_curves(trials)}, figures)


def flip_labels(rows: Rows, classes: list[str], fraction: float, seed: int) -> Rows:
    """The first `fraction` of each class's rows get another label, drawn uniformly."""
    by_class = rows.frame.groupby("label")["label"]
    is_flipped = by_class.cumcount() < (fraction * by_class.transform("size")).round()
    offsets = np.random.default_rng(seed).integers(1, len(classes), len(rows))
    indices = (rows.get_label_indices(classes) + offsets * is_flipped.to_numpy()) % len(classes)
    return Rows(rows.snapshot, rows.frame.assign(label=pd.Index(classes)[indices]))
