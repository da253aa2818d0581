"""Sanyal et al.'s second experiment: add a batch to each of three seed sets, and retrain."""

import logging

import numpy as np

from candidate_data.errors import InputError
from candidate_data.experiments import text_trials
from candidate_data.experiments.context import ExperimentContext, ExperimentOutput, Record
from candidate_data.experiments.text_trials import MIN_ROW_COUNT, TextClassifier, TextSet
from candidate_data.methods import selection
from candidate_data.methods.similarity.text_copies import flag_near_duplicates
from candidate_data.options import REQUIRED, option

log = logging.getLogger(__name__)


class Options(text_trials.TextOptions):
    data: str = option(REQUIRED, "The table of texts to select from.", "SOURCE")
    test: str = option(REQUIRED, "The table of test texts.", "SOURCE")
    test_rows: int | None = option(None, "Use a random sample of the test set.", ge=MIN_ROW_COUNT)
    seed_rows: int = option(1000, "The size of each seed set.", ge=2)
    budget: int = option(300, "The rows that each strategy adds to a seed set.", ge=1)


def run_experiment(context: ExperimentContext, options: Options) -> ExperimentOutput:
    pool = text_trials.load_texts(context, options.data, "train", options.rows, options)
    test = text_trials.load_texts(context, options.test, "test", options.test_rows, options)
    is_leaked = flag_near_duplicates(test.frame["text"].tolist(), pool.frame["text"].tolist())
    log.info("Left out %d rows that are near-duplicates of test rows.", is_leaked.sum())
    test = test.filter_rows(test.frame["label"].isin(pool.frame["label"]))
    pool = pool.filter_rows(~is_leaked)
    if len(pool.frame) < options.seed_rows + options.budget or test.frame.empty:
        raise InputError(
            f"This needs {options.seed_rows + options.budget:,} rows of data and a test set with "
            f"its classes, and has {len(pool.frame):,} and {len(test.frame):,} rows. "
            "Give more, or lower seed_rows and budget."
        )
    trials = text_trials.repeat_trial(context, options, _run_trial, [pool, test])
    return text_trials.summarize_trials(trials, ["seed_set", "strategy"], "macro_f_score")


def _run_trial(pool: TextSet, test: TextSet, options: Options) -> list[Record]:
    labels, classes = pool.frame["label"].factorize(sort=True)
    test_labels = classes.get_indexer(test.frame["label"])

    def train_on(indices: np.ndarray) -> TextClassifier:
        return TextClassifier(pool.inputs[indices], labels[indices], len(classes), options)

    # The paper does not specify the decision boundary. This uses a model of the whole pool.
    probabilities = train_on(np.arange(len(labels))).predict_probabilities(pool.inputs)
    seed_sets = {
        "random": selection.select_random(len(labels), options.seed_rows, options.seed),
        "near the boundary": selection.least_certain(probabilities, options.seed_rows),
        "far from the boundary": selection.most_certain(probabilities, options.seed_rows),
    }
    records: list[Record] = []
    for name, seed_set in seed_sets.items():
        baseline = train_on(seed_set)
        for strategy, batch in _select_batches(baseline, pool.inputs, seed_set, options).items():
            model = train_on(np.concatenate([seed_set, batch])) if len(batch) else baseline
            predicted = model.predict_probabilities(test.inputs).argmax(axis=1)
            metrics = _compute_metrics(predicted, test_labels)
            records.append({"seed_set": name, "strategy": strategy, **metrics})
    return records


def _select_batches(
    baseline: TextClassifier, inputs: np.ndarray, seed_set: np.ndarray, options: Options
) -> dict[str, np.ndarray]:
    """For each strategy, the indices of the `inputs` to add to `seed_set`."""
    unlabelled, budget = np.setdiff1d(np.arange(len(inputs)), seed_set), options.budget
    probabilities = baseline.predict_probabilities(inputs[unlabelled])
    embeddings = baseline.embed_inputs(inputs)
    selections = {
        "none": np.empty(0, np.intp),
        "random": selection.select_random(len(unlabelled), budget, options.seed + 1),
        "certainty": selection.most_certain(probabilities, budget),
        "uncertainty": selection.least_certain(probabilities, budget),
        "core-set": selection.core_set(embeddings[unlabelled], budget, embeddings[seed_set]),
        "default": selection.typical_core_set(embeddings[unlabelled], budget, embeddings[seed_set]),
    }
    return {strategy: unlabelled[indices] for strategy, indices in selections.items()}


def _compute_metrics(predicted: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    masks = ((predicted == label, labels == label) for label in np.unique(labels))
    f1 = [2 * (flagged & true).sum() / (flagged.sum() + true.sum()) for flagged, true in masks]
    return {"accuracy": float(np.mean(predicted == labels)), "macro_f_score": float(np.mean(f1))}
