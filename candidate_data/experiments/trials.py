"""One cached run of the paper's recipe on any mixture of rows."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import permutations

import pandas as pd

from candidate_data.commands.report.charts import draw_accuracy_chart
from candidate_data.dataset.rows import Rows
from candidate_data.duplicates.holdout import find_copies, split_holdout
from candidate_data.errors import InputError
from candidate_data.experiments.context import ExperimentContext
from candidate_data.experiments.image_sets import ImageSets, SetOptions
from candidate_data.methods.compute.devices import select_device
from candidate_data.methods.fitting.config import HOLDOUT_FRACTION
from candidate_data.models import images
from candidate_data.models.classifier import Classifier
from candidate_data.models.options import TrainingOptions
from candidate_data.models.run_writer import CheckpointFile
from candidate_data.options import option

log = logging.getLogger(__name__)


class TrialOptions(SetOptions):
    model: str = option("resnet18", "The network, trained with the paper's recipe.", "MODEL")
    epochs: int = option(50, "The length of each run.", ge=1)
    input_size: int | None = option(None, "In pixels a side. Default: by the candidates.", ge=32)


class PairOptions(TrialOptions):
    clean_epochs: int | None = option(None, "For the clean set: a small one needs more.", ge=1)


@dataclass(frozen=True)
class Trial:
    epoch_metrics: list[dict[str, int | float]]
    chosen_epoch: int
    train_row_count: int
    parameter_count: int
    predicted: list[str]  # The class of each test row, at `chosen_epoch`.

    @property
    def summary(self) -> dict[str, float]:
        """`best_test_accuracy` is the paper's metric: the test set selects its epoch."""
        test_accuracies = [metrics["test_accuracy"] for metrics in self.epoch_metrics]
        return {
            "train_rows": self.train_row_count,
            "chosen_epoch": self.chosen_epoch,
            "test_accuracy": test_accuracies[self.chosen_epoch],
            "best_test_accuracy": max(test_accuracies),
            "final_test_accuracy": test_accuracies[-1],
            "final_train_accuracy": self.epoch_metrics[-1]["train_accuracy"],
        }

    def draw_chart(self, title: str) -> str:
        return draw_accuracy_chart(pd.DataFrame(self.epoch_metrics), self.chosen_epoch, title)


def run_trial(
    context: ExperimentContext,
    options: TrialOptions,
    sets: ImageSets,
    *parts: Rows,
    subset: Rows | None = None,
) -> Trial:
    """Train on `parts` for all the epochs; after each, score the test set and clean `subset`."""
    device = select_device(options.device)
    values = options.model_dump(include={"model", "epochs", "input_size", "seed"})
    training = TrainingOptions(**values, recipe="paper")
    # The candidates determine the input size, so that both sides of a comparison share it.
    model, config = images.select_model(training, sets.candidates, len(sets.classes), device)
    config = replace(config, seed=options.seed, patience=config.epochs)
    row_hashes = [_hash_rows(rows) if rows else None for rows in (*parts, sets.test, subset)]
    inputs = [row_hashes, sets.classes, model.to_json(), asdict(config), device.type]

    def train_model() -> Trial:
        classifier = Classifier(model, sets.classes, device)
        train, holdout = _split_parts(parts, options.seed)
        examples = classifier.load_examples(*train)
        log.info("Training %s on %d rows for %d epochs.", model.name, len(examples), config.epochs)
        checkpoint = CheckpointFile(context.get_cache_path(inputs).with_suffix(".pt"))
        limited = config.limit_batch_size(len(examples))
        fit = classifier.fit_examples(examples, limited, checkpoint, holdout, subset, sets.test)
        predicted = classifier.predict_labels(model.load_inputs(sets.test))["predicted"].tolist()
        checkpoint.path.unlink(missing_ok=True)
        metrics = fit.curves.drop(columns="seconds").to_dict("records")
        parameter_count = sum(weights.numel() for weights in model.network.parameters())
        return Trial(metrics, fit.chosen_epoch, len(examples), parameter_count, predicted)

    return context.load_or_compute(Trial, inputs, train_model)


def run_pair(
    context: ExperimentContext, options: PairOptions, sets: ImageSets, subset: Rows | None = None
) -> dict[str, Trial]:
    """One trial on the clean set, and one on the candidates."""
    clean_options = options.model_copy(update={"epochs": options.clean_epochs or options.epochs})
    clean = run_trial(context, clean_options, sets, sets.clean)
    candidate = run_trial(context, options, sets, sets.candidates, subset=subset)
    return {"clean": clean, "candidate": candidate}


def join_curves(trials: Mapping[str, Trial]) -> pd.DataFrame:
    return pd.DataFrame({"run": run, **row} for run in trials for row in trials[run].epoch_metrics)


def _split_parts(parts: Sequence[Rows], seed: int) -> tuple[list[Rows], list[Rows]]:
    """The training rows and the holdout of each part. No part trains on a holdout's copies."""
    splits = [split_holdout(rows, HOLDOUT_FRACTION, seed) for rows in parts if len(rows)]
    train = [remaining.filter_rows(~is_copy) for remaining, _, is_copy in splits]
    holdouts = [holdout for _, holdout, _ in splits]
    for index, other in permutations(range(len(splits)), 2):
        train[index] = train[index].filter_rows(~find_copies(holdouts[other], train[index]))
    if not any(holdouts) or sum(map(len, train)) < 2:
        raise InputError(f"{sum(map(len, parts))} rows are too few to train with a holdout.")
    return train, holdouts


def _hash_rows(rows: Rows) -> int:
    return int(pd.util.hash_pandas_object(rows.frame[["content_sha256", "label", "group"]]).sum())
