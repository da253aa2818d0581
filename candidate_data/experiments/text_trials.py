"""The texts, classifier and repeats that the two experiments of Sanyal et al. share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from candidate_data.embeddings.cache import DEFAULT_MAX_TOKENS, embed_rows, resolve_text_model
from candidate_data.embeddings.text_encoder import TextEncoder, build_text_classifier
from candidate_data.errors import InputError
from candidate_data.experiments.context import ExperimentContext, ExperimentOutput, Record
from candidate_data.experiments.options import CommonExperimentOptions
from candidate_data.methods import linear_head
from candidate_data.methods.compute.devices import select_device
from candidate_data.methods.fitting.data_loading import Examples
from candidate_data.methods.fitting.loop import predict_probabilities
from candidate_data.methods.fitting.transforms import IdentityTransform
from candidate_data.options import option
from candidate_data.readers import Role

MIN_ROW_COUNT = 20


class TextOptions(CommonExperimentOptions):
    model: str | None = option(None, "The text encoder. Default: distilbert.", "MODEL")
    tokens: int = option(DEFAULT_MAX_TOKENS, "Tokens to read of each text.", ge=8, le=512)
    fine_tune: bool = option(False, "Train all weights, as the paper did, not only a linear head.")
    rows: int | None = option(None, "Use a random sample of the data.", ge=MIN_ROW_COUNT)
    repeats: int = option(3, "The number of seeds.", ge=1)


@dataclass(frozen=True)
class TextSet:
    frame: pd.DataFrame
    embeddings: np.ndarray
    inputs: np.ndarray  # Token ids for fine-tuning, and otherwise the frozen `embeddings`.

    def filter_rows(self, mask: np.ndarray) -> "TextSet":
        frame = self.frame[mask].reset_index(drop=True)
        return TextSet(frame, self.embeddings[mask], self.inputs[mask])


def load_texts(
    context: ExperimentContext, spec: str, role: Role, row_count: int | None, options: TextOptions
) -> TextSet:
    snapshot = context.store_source(spec, role)
    # In order of content hash, any prefix is a random sample.
    frame = snapshot.usable.drop_duplicates("content_sha256").sort_values("content_sha256")
    frame = frame.iloc[:row_count].reset_index(drop=True)
    if snapshot.kind != "text" or len(frame) < MIN_ROW_COUNT or frame["label"].nunique() < 2:
        raise InputError(
            f"{spec} must be a table with a text column, {MIN_ROW_COUNT} labelled rows or more, "
            "and two classes at least."
        )
    name, max_tokens = resolve_text_model(options.model, options.tokens)
    inputs = embeddings = embed_rows(snapshot, frame, name, max_tokens, options.device)[:]
    if options.fine_tune:
        inputs = TextEncoder(name, max_tokens).tokenize_texts(frame["text"].tolist())
    return TextSet(frame, embeddings, inputs)


class TextClassifier:
    """The constructor trains it, until the accuracy reaches a plateau."""

    def __init__(
        self, inputs: np.ndarray, labels: np.ndarray, class_count: int, options: TextOptions
    ) -> None:
        if options.fine_tune:
            name, max_tokens = resolve_text_model(options.model, options.tokens)
            network = build_text_classifier(name, max_tokens, class_count)
            config = replace(linear_head.FINE_TUNING_CONFIG, seed=options.seed)
        else:
            network = linear_head.LinearHead.from_embeddings(inputs, class_count)
            config = replace(linear_head.LINEAR_HEAD_CONFIG, seed=options.seed)
        self._network, self._device = network, select_device(options.device)
        examples = Examples(inputs, labels)
        self._penultimate = linear_head.fit_until_plateau(network, examples, config, self._device)

    def predict_probabilities(self, inputs: np.ndarray, *, penultimate: bool = False) -> np.ndarray:
        network = self._penultimate if penultimate else self._network
        return predict_probabilities(network, inputs, IdentityTransform(), self._device)

    def embed_inputs(self, inputs: np.ndarray) -> np.ndarray:
        """The input of the linear head."""
        encoder = next(self._network.children(), None)
        return encoder.embed_tokens(inputs) if isinstance(encoder, TextEncoder) else inputs


def repeat_trial(
    context: ExperimentContext,
    options: TextOptions,
    run_trial: Callable[..., list[Record]],
    sets: Sequence[TextSet],
    **columns: str,
) -> pd.DataFrame:
    """The cached records of `run_trial(*sets, options)` for each seed, with constant `columns`."""
    contents = [texts.frame[["content_sha256", "label"]].to_numpy().tolist() for texts in sets]
    tables = []
    for seed in range(options.seed, options.seed + options.repeats):
        seeded = options.model_copy(update={"seed": seed})
        inputs = [seeded.model_dump(exclude={"out", "repeats", "data"}), contents]
        records = context.load_or_compute(list[Record], inputs, partial(run_trial, *sets, seeded))
        tables.append(pd.DataFrame(records).assign(**columns, seed=seed))
    return pd.concat(tables, ignore_index=True)


def summarize_trials(trials: pd.DataFrame, by: list[str], metric: str) -> ExperimentOutput:
    """Adds the means over the seeds, and the standard deviation of `metric`."""
    groups = trials.drop(columns="seed").groupby(by, sort=False)
    summary = groups.mean().assign(**{f"{metric}_sd": groups[metric].std()}).reset_index()
    return ExperimentOutput({"summary": summary, "trials": trials})
