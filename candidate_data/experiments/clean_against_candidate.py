"""Table 1: each model trained on the clean set, and on the candidates."""

import pandas as pd

from candidate_data.experiments.context import ExperimentContext, ExperimentOutput
from candidate_data.experiments.image_sets import load_image_sets
from candidate_data.experiments.trials import PairOptions, Trial, join_curves, run_pair
from candidate_data.options import option

PAPER_MODELS = ["shake-shake", "pyramidnet", "densenet", "resnet18", "vgg16", "pnasnet"]


class Options(PairOptions):
    models: list[str] = option(PAPER_MODELS, "The networks, unless `model` is given.", min_length=1)


def run_experiment(context: ExperimentContext, options: Options) -> ExperimentOutput:
    sets, records = load_image_sets(context, options), []
    trials: dict[str, Trial] = {}
    for model in [options.model] if "model" in options.model_fields_set else options.models:
        pair = run_pair(context, options.model_copy(update={"model": model}), sets)
        trials |= {f"{model} {name}": trial for name, trial in pair.items()}
        record = {"model": model, "parameters": pair["clean"].parameter_count}
        for prefix in ("", "best_"):
            clean, candidate = (trial.summary[f"{prefix}test_accuracy"] for trial in pair.values())
            metrics = {"clean": clean, "candidate": candidate, "gap": candidate - clean}
            record |= {prefix + name: value for name, value in metrics.items()}
        records.append(record)
    tables = {"table1": pd.DataFrame(records), "curves": join_curves(trials)}
    figures = {f"figure13-{n}": trials[name].draw_chart(name) for n, name in enumerate(trials, 1)}
    return ExperimentOutput(tables, figures)
