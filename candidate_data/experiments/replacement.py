"""Figure 4: a fraction of the clean images, replaced by r times as many candidates."""

import logging
from itertools import product
from typing import Annotated

import pandas as pd
from pydantic import Field, PositiveInt

from candidate_data.commands.report.charts import draw_line_chart
from candidate_data.experiments.context import ExperimentContext, ExperimentOutput
from candidate_data.experiments.image_sets import load_image_sets, take_first_rows
from candidate_data.experiments.trials import TrialOptions, run_trial
from candidate_data.options import option

log = logging.getLogger(__name__)


class Options(TrialOptions):
    fractions: list[Annotated[float, Field(ge=0, le=1)]] = option(
        [0, 0.25, 0.5, 0.75, 1], "The fractions of the clean set to replace.", min_length=1
    )
    ratios: list[PositiveInt] = option([1, 3, 10], "Candidates per replaced image.", min_length=1)
    repeats: int = option(1, "The number of seeds.", ge=1)


def run_experiment(context: ExperimentContext, options: Options) -> ExperimentOutput:
    sets, records = load_image_sets(context, options), []
    seeds = range(options.seed, options.seed + options.repeats)
    for ratio, fraction, seed in product(options.ratios, options.fractions, seeds):
        replaced_count = round(fraction * len(sets.clean))
        clean = take_first_rows(sets.clean, len(sets.clean) - replaced_count)
        added = take_first_rows(sets.candidates, ratio * replaced_count)
        if len(added) < ratio * replaced_count:
            log.warning("Needs %d candidates, but has %d.", ratio * replaced_count, len(added))
        trial = run_trial(context, options.model_copy(update={"seed": seed}), sets, clean, added)
        mixture = {"r": ratio, "fraction": float(fraction), "seed": seed}
        sizes = {"clean_rows": len(clean), "candidate_rows": len(added)}
        records.append(mixture | sizes | trial.summary)
    table = pd.DataFrame(records)
    lines = table.pivot_table("test_accuracy", "fraction", "r").add_prefix("r = ")
    figure = draw_line_chart(lines, "test accuracy")
    return ExperimentOutput({"figure4": table}, {"figure4": figure})
