"""Label error detection on arrays. Every method returns `LabelErrors`."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from candidate_data.errors import InputError
from candidate_data.methods.compute.matrices import Matrix, compute_row_metrics, map_rows
from candidate_data.methods.confident_learning import confident_errors
from candidate_data.methods.labels import probe
from candidate_data.methods.labels.label_arrays import (
    MatrixLike,
    compute_margins,
    find_best_other_class,
    mask_lowest,
    take_at_labels,
    validate_labels,
    validate_matrix,
    validate_predictions,
)
from candidate_data.methods.labels.noise_model import NoiseModel, fit_noise_model

OFF_TOPIC = -1
PAPER_SUSPECT_FRACTION = 0.1
_MIN_ERROR_PROBABILITY = 0.2
_THRESHOLD_RATIO = 0.45  # With exact probabilities, the best threshold is half of the best F1.
# A suggestion is cheap to reject, so it is omitted only if off topic is this much more probable.
_OFF_TOPIC_ODDS = 3


@dataclass(frozen=True)
class LabelErrors:
    """One entry for each row."""

    score: np.ndarray  # 0 to 1; lower is more suspect
    suspect: np.ndarray
    suggested: np.ndarray  # the given label, or for a suspect its `rival`
    rival: np.ndarray  # the most probable class other than the given label, or OFF_TOPIC
    predicted: np.ndarray  # the model's top class, regardless of the label

    @property
    def off_topic(self) -> np.ndarray:
        return self.suggested == OFF_TOPIC

    def with_share(self, share: float, labels: np.ndarray) -> "LabelErrors":
        """The same scores, with exactly the fraction `share` of the rows as suspects."""
        suspect = mask_lowest(self.score, round(share * len(self.score)))
        return replace(self, suspect=suspect, suggested=np.where(suspect, self.rival, labels))


def from_embeddings(
    embeddings: MatrixLike,
    labels: ArrayLike,
    *,
    classes: int | None = None,
    groups: np.ndarray | None = None,
    seed: int = 0,
) -> LabelErrors:
    """The default method, on (N, D) embeddings. The score is the probability of a correct label.

    Give duplicates the same number in the (N,) `groups`.
    """
    embeddings = validate_matrix(embeddings, "embeddings")
    labels = validate_labels(labels, len(embeddings), classes)
    classes = classes or int(labels.max()) + 1
    _require_two_classes(labels)
    groups = np.arange(len(labels)) if groups is None else groups
    train_labels, folds = probe.mask_duplicates(labels, groups), probe.assign_folds(groups, seed)
    scores = probe.compute_out_of_fold_scores(embeddings, train_labels, classes, folds, seed)
    model = fit_noise_model(scores, train_labels)
    return from_noise_model(model, scores, labels, train_labels >= 0)


def from_logits(logits: MatrixLike, labels: ArrayLike) -> LabelErrors:
    """The default method, on (N, C) class scores from a model that has not memorised the labels."""
    logits = validate_matrix(logits, "logits")
    labels = validate_labels(labels, *logits.shape)
    _require_two_classes(labels)
    return from_noise_model(fit_noise_model(logits, labels), logits, labels)


def from_probabilities(probs: MatrixLike, labels: ArrayLike) -> LabelErrors:
    """The default method, on (N, C) probabilities."""
    probs, labels = validate_predictions(probs, labels)
    return from_logits(to_logits(probs), labels)


def to_logits(probs: Matrix) -> Matrix:
    return map_rows(lambda rows: np.log(np.maximum(rows, 1e-8)), probs)


def from_noise_model(
    model: NoiseModel, scores: Matrix, labels: np.ndarray, rows: np.ndarray | slice = slice(None)
) -> LabelErrors:
    """The default method, on a fitted `model`. The threshold is chosen on `rows` alone."""
    # Where noise is not evident, a disputed label is weighted by the model's confidence.
    noise_weight = max(model.noise_weight, np.interp(model.min_error_rate, (0.02, 0.04), (0, 1)))
    exponent = 2 * (1 - noise_weight)

    def score_chunk(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, ...]:
        posterior = model.compute_posterior(scores, labels)[:, :-1]
        error_probs = 1 - take_at_labels(posterior, labels).astype(float)
        score = 1 - error_probs
        if exponent:
            confidence = softmax(scores * np.float32(model.label_scale), axis=1).max(axis=1)
            score = 1 - error_probs * confidence**exponent
        return error_probs, score, _find_alternatives(posterior, labels)[0], scores.argmax(axis=1)

    error_probs, score, alternative, predicted = compute_row_metrics(score_chunk, scores, labels)
    count = count_suspects(error_probs[rows])
    suspect = score <= (np.sort(score[rows])[count - 1] if count else -1)
    suggested = np.where(suspect, alternative, labels)
    return LabelErrors(score, suspect, suggested, alternative, predicted)


def count_suspects(error_probabilities: np.ndarray) -> int:
    """How many of the most probable errors to flag, for the highest expected F1."""
    descending = np.sort(error_probabilities)[::-1]
    expected_f1 = 2 * descending.cumsum() / (np.arange(1, len(descending) + 1) + descending.sum())
    threshold = max(_THRESHOLD_RATIO * expected_f1.max(initial=0), _MIN_ERROR_PROBABILITY)
    return int((descending > threshold).sum())


def confidence_certainty(probs: MatrixLike, labels: ArrayLike) -> LabelErrors:
    """Sanyal et al.'s first method: the least confident, most certain tenth."""
    probs, labels = validate_predictions(probs, labels)
    confidence, certainty, alternative, _, predicted = _measure_predictions(probs, labels)
    score = compute_corner_score(confidence, certainty, predicted == labels)
    unflagged = LabelErrors(score, np.zeros(len(labels), bool), labels, alternative, predicted)
    return unflagged.with_share(PAPER_SUSPECT_FRACTION, labels)


def compute_corner_score(
    confidence: np.ndarray, certainty: np.ndarray, is_predicted: np.ndarray
) -> np.ndarray:
    """The L1 distance from (confidence 0, certainty 1); the paper gives no formula.

    Rows whose label `is_predicted` rank last, by confidence alone.
    """
    return np.where(is_predicted, 2 + confidence, confidence + 1 - certainty) / 3


def confident_learning(probs: MatrixLike, labels: ArrayLike) -> LabelErrors:
    """Sanyal et al.'s second method: rows off the confident joint's diagonal, ranked by margin."""
    probs, labels = validate_predictions(probs, labels)
    suspect = confident_errors(probs, labels)
    confidence, _, alternative, alternative_probs, predicted = _measure_predictions(probs, labels)
    score = (confidence - alternative_probs + 1) / 4 + np.where(suspect, 0, 0.5)
    suggested = np.where(suspect, alternative, labels)
    return LabelErrors(score, suspect, suggested, alternative, predicted)


def _require_two_classes(labels: np.ndarray) -> None:
    if labels.min() == labels.max():
        raise InputError(f"All `labels` are {labels[0]}. An audit needs at least two classes.")


def _measure_predictions(probs: Matrix, labels: np.ndarray) -> list[np.ndarray]:
    """Confidence, certainty, the two arrays of `_find_alternatives`, and the top class."""

    def measure_chunk(probs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, ...]:
        confidence, certainty = take_at_labels(probs, labels), compute_margins(probs)
        return confidence, certainty, *_find_alternatives(probs, labels), probs.argmax(axis=1)

    return compute_row_metrics(measure_chunk, probs, labels)


def _find_alternatives(probs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`LabelErrors.rival`, and the best other class's probability. Off topic has 1 - row sum."""
    classes, class_probs = find_best_other_class(probs, labels)
    is_off_topic = 1 - probs.sum(axis=1) > _OFF_TOPIC_ODDS * class_probs + 1e-3
    return np.where(is_off_topic, OFF_TOPIC, classes), class_probs
