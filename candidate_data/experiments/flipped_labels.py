"""Sanyal et al.'s first experiment: flip a tenth of the labels, and compare their detectors."""

from pathlib import Path

import numpy as np
import pandas as pd

from candidate_data.experiments import text_trials
from candidate_data.experiments.context import ExperimentContext, ExperimentOutput, Record
from candidate_data.experiments.text_trials import TextClassifier, TextOptions, TextSet
from candidate_data.methods import label_errors
from candidate_data.methods.label_errors import PAPER_SUSPECT_FRACTION
from candidate_data.methods.labels.label_arrays import mask_lowest
from candidate_data.options import REQUIRED, option


class Options(TextOptions):
    data: list[str] = option(REQUIRED, "Tables of texts with true labels.", "SOURCE", min_length=1)
    flip: float = option(0.1, "The fraction of labels to flip.", gt=0, lt=1)
    folds: int = option(5, "Cross-validation folds for confident learning.", ge=2, le=20)


def run_experiment(context: ExperimentContext, options: Options) -> ExperimentOutput:
    tables, names = [], [Path(spec).name for spec in options.data]
    for spec, name in zip(options.data, names, strict=True):
        texts = text_trials.load_texts(context, spec, "train", options.rows, options)
        data = name if names.count(name) == 1 else spec
        tables.append(text_trials.repeat_trial(context, options, _run_trial, [texts], data=data))
    trials = pd.concat(tables, ignore_index=True)
    return text_trials.summarize_trials(trials, ["data", "method"], "f_score")


def _run_trial(texts: TextSet, options: Options) -> list[Record]:
    true_labels, classes = texts.frame["label"].factorize(sort=True)
    inputs, row_count, class_count = texts.inputs, len(true_labels), len(classes)
    seed, rng = options.seed, np.random.default_rng(options.seed)
    is_flipped = mask_lowest(rng.random(row_count), max(1, round(options.flip * row_count)))
    labels = (true_labels + is_flipped * rng.integers(1, class_count, row_count)) % class_count

    model = TextClassifier(inputs, labels, class_count, options)
    in_sample = model.predict_probabilities(inputs, penultimate=True)
    out_of_fold = np.empty_like(in_sample)
    for fold in np.array_split(rng.permutation(row_count), options.folds):
        train = np.setdiff1d(np.arange(row_count), fold)
        model = TextClassifier(inputs[train], labels[train], class_count, options)
        out_of_fold[fold] = model.predict_probabilities(inputs[fold])
    confident = label_errors.confident_learning(out_of_fold, labels)
    default = label_errors.from_embeddings(texts.embeddings, labels, classes=class_count, seed=seed)
    errors = {
        "confidence-certainty, a tenth": label_errors.confidence_certainty(in_sample, labels),
        "confident-learning, a tenth": confident.with_share(PAPER_SUSPECT_FRACTION, labels),
        "default, a tenth": default.with_share(PAPER_SUSPECT_FRACTION, labels),
        "confident-learning, own cut-off": confident,
        "default, own cut-off": default,
    }
    return [_score_method(method, errors[method].suspect, is_flipped) for method in errors]


def _score_method(method: str, is_flagged: np.ndarray, is_flipped: np.ndarray) -> Record:
    flagged_count, flipped_count = int(is_flagged.sum()), int(is_flipped.sum())
    true_positive_count = int((is_flagged & is_flipped).sum())
    return {
        "method": method,
        "rows": len(is_flipped),
        "flagged": flagged_count,
        "precision": true_positive_count / max(flagged_count, 1),
        "recall": true_positive_count / flipped_count,
        "f_score": 2 * true_positive_count / (flagged_count + flipped_count),
    }
