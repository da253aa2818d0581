"""The probability that each label is correct, from class scores and a fitted model of the noise.

A row's true class, or "off topic", has a prior given by its class scores. Its label is that class,
a flip drawn from a noise matrix, or a guess among the classes that the row resembles. The model is
fitted to the given labels by maximum likelihood, and Bayes' rule gives the posterior. The
likelihood cannot distinguish guesses from the scores' own uncertainty, so where the labels are
evidently noisy, the margins set a lower bound on the scale of the scores.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import optimize
from scipy.special import expit, softmax

from candidate_data.methods.compute.backends import sum_by_label
from candidate_data.methods.compute.matrices import Matrix, sample_row_indices
from candidate_data.methods.labels.label_arrays import take_at_labels
from candidate_data.methods.labels.noise_evidence import (
    NoiseEvidence,
    estimate_min_flip_rates,
    fit_label_scale,
    measure_noise_evidence,
)

_MAX_FIT_CELLS = 2_000_000
_MIN_FIT_ROWS = 10_000
_CLASS_PRIOR_STDS = (0.5, 0.5, 1.5)  # Of a class's deviation in scale, bias and flip logit.
_CONFUSION_PRIOR_ROWS = 20.0
_PRIOR_WRONG, _PRIOR_CORRECT = 1.0, 11.0  # Pseudo-counts of the flip rate's beta prior.
_MIN_FLIP_LOGIT = -4.6  # 1%. Rare errors resemble hard rows, so an unbounded fit would give 0.
_MIN_FLIPPED_ROWS = 5
_MIN_OFF_TOPIC_GAIN, _MIN_OFF_TOPIC_GAIN_PER_ROW = 2.5, 5e-4  # In log likelihood.
_GUESS_SCALE_RATIO = 0.35
_NO_GUESSES = (-30.0, -30.0)
# Some human errors resemble prediction errors, so their plausibility raises the bound.
_PLAUSIBILITIES, _MIN_SCALE_RATIOS = (0.05, 0.17), (1.05, 1.7)


@dataclass(frozen=True)
class NoiseModel:
    """The class logits are `scores * scale + bias[:-1]`, and the off-topic logit is `bias[-1]`."""

    scale: np.ndarray  # (C,)
    bias: np.ndarray  # (C + 1,)
    flip_rates: np.ndarray  # (C,): by true class
    confusion: np.ndarray  # (C, C): distribution of a flipped label, by true class; zero diagonal
    label_frequencies: np.ndarray  # (C,): distribution of an off-topic row's label
    guess_rate: float = 0.0
    guess_scale: float = 0.0  # A guess is drawn from softmax(scores * guess_scale).
    evidence: NoiseEvidence | None = None  # None if the scores are no better than chance.
    # The remaining fields are fitted only with `allow_guesses`.
    label_scale: float = 0.0  # See `fit_label_scale`.
    min_error_rate: float = 0.0  # The estimate if errors are independent of the rows' content.
    noise_weight: float = 0.0  # 0 if all labels may be correct, 1 if noise is evident.

    def is_too_weak(self, error_rate: float) -> bool:
        """Whether many disputed labels cannot be attributed to either the labels or the scores:
        the classes are not separated, or the estimated `error_rate` is too low to explain them."""
        if (evidence := self.evidence) is None:
            return False
        is_unseparated = evidence.excess_separation < 0.1 and evidence.dispute_rate > 0.2
        is_unseparated &= np.isinf(self.bias[-1])  # Off-topic rows lower the separation too.
        return bool(is_unseparated) or evidence.dispute_rate > 2 * error_rate + 0.05

    def compute_prior(self, scores: np.ndarray) -> np.ndarray:
        """(N, C + 1) probabilities of each true class, given the scores; the last is off topic."""
        logits = np.zeros((len(scores), len(self.bias)), np.float32)
        np.multiply(scores, self.scale.astype(np.float32), out=logits[:, :-1])
        logits += self.bias.astype(np.float32)
        logits -= logits.max(axis=1, keepdims=True)
        odds = np.exp(np.maximum(logits, -60, out=logits), out=logits)
        odds /= (odds @ np.ones(odds.shape[1], np.float32))[:, None]
        return odds

    def predict_labels(self, scores: np.ndarray) -> np.ndarray:
        """(N, C) probabilities of each given label, correct or not, as a plain classifier gives."""
        probs = self.compute_prior(scores) @ self.likelihoods.T
        return probs + self._compute_guesses(scores) if self.guess_scale else probs

    def compute_posterior(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """(N, C + 1) probabilities of each true class, given the scores and the label."""
        probs, likelihoods = self.compute_prior(scores), self.likelihoods[labels]
        if self.guess_scale:
            likelihoods += take_at_labels(self._compute_guesses(scores), labels)[:, None]
        probs *= likelihoods
        probs /= probs.sum(axis=1, keepdims=True)
        return probs

    def score_labels(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The (N,) posterior probability that each label is correct."""
        return take_at_labels(self.compute_posterior(scores, labels), labels)

    @cached_property
    def likelihoods(self) -> np.ndarray:
        """(C, C + 1): the probability of each label, other than by a guess, by true class."""
        noise = self.flip_rates[:, None] * self.confusion + np.diag(1 - self.flip_rates)
        by_class = (1 - self.guess_rate) * np.vstack([noise, self.label_frequencies])
        return np.ascontiguousarray(by_class.T, np.float32)

    def _compute_guesses(self, scores: np.ndarray) -> np.ndarray:
        return np.float32(self.guess_rate) * softmax(scores * np.float32(self.guess_scale), axis=1)


def fit_noise_model(scores: Matrix, labels: np.ndarray, allow_guesses: bool = True) -> NoiseModel:
    """Fit to (N, C) out-of-sample scores of any scale. Rows with a negative label are ignored.

    Without `allow_guesses` it misses many human errors, but has few false positives.
    """
    rows = np.flatnonzero(labels >= 0)
    max_rows = max(_MAX_FIT_CELLS // scores.shape[1], _MIN_FIT_ROWS)
    rows = rows[sample_row_indices(len(rows), max_rows)]
    sample, labels = np.asarray(scores[rows], np.float32), labels[rows]
    offset = float(sample.mean())
    spread = max(float(sample.max(axis=1).mean()) - offset, 1e-6)
    model = _fit_standardised((sample - offset) / np.float32(spread), labels, allow_guesses)
    return replace(
        model,
        scale=model.scale / spread,
        bias=model.bias - np.append(model.scale / spread * offset, 0),
        guess_scale=model.guess_scale / spread,
        label_scale=model.label_scale / spread,
    )


def _fit_standardised(scores: np.ndarray, labels: np.ndarray, allow_guesses: bool) -> NoiseModel:
    fitter = _Fitter(scores, labels)
    if not fitter.is_better_than_chance():
        return fitter.create_uninformative_model()
    evidence = measure_noise_evidence(scores, labels)
    model = replace(fitter.fit(evidence.min_scale), evidence=evidence)
    if not allow_guesses:
        return model
    label_scale = fit_label_scale(scores, labels)
    min_error_rate = 1 - float(model.score_labels(scores, labels).mean())
    flip_rate = float(np.median(model.flip_rates))
    if weight := _compute_noise_weight(evidence, label_scale, flip_rate, len(labels)):
        ratio = np.interp(evidence.plausibility, _PLAUSIBILITIES, _MIN_SCALE_RATIOS)
        scale = model.scale.mean()
        min_scale = min(scale + weight * max(ratio * evidence.margin_scale - scale, 0), 400)
        model = _Fitter(scores, labels, _GUESS_SCALE_RATIO * min_scale).fit(min_scale)
    model = replace(model, evidence=evidence, noise_weight=weight)
    return replace(model, label_scale=label_scale, min_error_rate=min_error_rate)


def _compute_noise_weight(
    evidence: NoiseEvidence, label_scale: float, flip_rate: float, row_count: int
) -> float:
    dispute_rate = evidence.dispute_rate
    by_scale = np.interp(label_scale / evidence.margin_scale, (0.74, 0.86), (1, 0))
    by_disputes = np.interp(dispute_rate, (0.05, 0.12), (0, 0.4))
    # A weak model raises both too, but its scores do not separate the classes.
    separation = np.interp(evidence.excess_separation - dispute_rate, (-0.1, 0.4), (0, 1))
    by_flips = np.interp(flip_rate, (0.015, 0.03), (0, 1))
    by_flips *= flip_rate * row_count > _MIN_FLIPPED_ROWS
    # Noise of any kind also affects some of the rows on which the model is confident.
    max_weight = np.interp(dispute_rate, (0.008, 0.02), (0, 1))
    return float(max_weight * max(separation * max(by_scale, by_disputes), by_flips))


class _Fitter:
    """Parameters: log scale, logits of flips, off topic and guesses; each class's deviations."""

    def __init__(self, scores: np.ndarray, labels: np.ndarray, guess_scale: float = 0) -> None:
        self.scores, self.labels, self.guess_scale = scores, labels, guess_scale
        self.class_count = count = scores.shape[1]
        label_counts = np.bincount(labels, minlength=count) + 1e-6
        self.frequencies = label_counts / label_counts.sum()
        self.guesses = take_at_labels(softmax(scores * np.float32(guess_scale), axis=1), labels)
        self.min_flip_rates = estimate_min_flip_rates(scores, labels)
        # L-BFGS converges much faster when the loss is equally sensitive to each parameter.
        self.step_sizes = np.concatenate([np.ones(4), np.full(3 * count, count**0.5)])
        self.prior_variances = np.repeat(_CLASS_PRIOR_STDS, count) ** 2
        self.prior_confusion = (1 - np.eye(count)) * self.frequencies
        self.prior_confusion /= self.prior_confusion.sum(axis=1, keepdims=True)

    def is_better_than_chance(self) -> bool:
        """Whether the labels' centred scores exceed zero by three standard errors."""
        label_scores = take_at_labels(self.scores - self.scores.mean(axis=0), self.labels)
        return bool(label_scores.sum() > 3 * np.sqrt(label_scores @ label_scores))

    def create_uninformative_model(self) -> NoiseModel:
        """A model that ranks the rows by score and flags none."""
        count = self.class_count
        flip_rates = np.full(count, expit(_MIN_FLIP_LOGIT))
        uniform = (1 - np.eye(count)) / (count - 1)
        scale, bias = np.full(count, 0.1), np.append(np.zeros(count), -np.inf)
        return NoiseModel(scale, bias, flip_rates, uniform, self.frequencies)

    def fit(self, min_scale: float) -> NoiseModel:
        plain, plain_loss = self._minimize_loss(min_scale, has_off_topic=False)
        extended, extended_loss = self._minimize_loss(min_scale, has_off_topic=True)
        # Hard rows have flat scores too, so the off-topic class must raise the likelihood clearly.
        min_gain = _MIN_OFF_TOPIC_GAIN + _MIN_OFF_TOPIC_GAIN_PER_ROW * len(self.labels)
        return extended if plain_loss - extended_loss > min_gain else plain

    def _minimize_loss(self, min_scale: float, has_off_topic: bool) -> tuple[NoiseModel, float]:
        values = np.concatenate([[2.0, -2.0, 3.0, 0.0], np.zeros(3 * self.class_count)])
        max_flip_logit = np.log(self.class_count - 1) - 0.2  # Just below random labels.
        shared_bounds = [(np.log(min_scale), 6), (_MIN_FLIP_LOGIT, max_flip_logit), (-30, 30)]
        # Guesses are fitted last, or they would absorb the flips before `confusion` is estimated.
        rounds = [_NO_GUESSES] * 2 + [(-8.0, 3.0)] * 2 if self.guess_scale else [_NO_GUESSES] * 3
        predicted = np.eye(self.class_count, dtype=np.float32)[self.scores.argmax(axis=1)]
        confusion = self._estimate_confusion(predicted)
        class_bounds = [(-3, 3)] * (2 * self.class_count) + [(0, 5)] * self.class_count
        for guess_bounds in rounds:
            values[3] = -2 if values[3] < guess_bounds[0] else values[3]
            result = optimize.minimize(
                self._compute_loss,
                values,
                args=(confusion, has_off_topic),
                jac=True,
                method="L-BFGS-B",
                bounds=[*shared_bounds, guess_bounds, *class_bounds],
                options={"maxiter": 30, "ftol": 1e-6},
            )
            values = result.x
            model = self._build_model(values, confusion, has_off_topic)
            confusion = self._estimate_confusion(self._infer_posterior(model)[1][:, :-1])
        return model, float(result.fun) * len(self.labels)

    def _build_model(
        self, values: np.ndarray, confusion: np.ndarray, has_off_topic: bool
    ) -> NoiseModel:
        scales, biases, flip_logits = np.split((values * self.step_sizes)[4:], 3)
        return NoiseModel(
            scale=np.exp(values[0]) + scales - scales.mean(),
            bias=np.append(biases, values[2] if has_off_topic else -np.inf),
            flip_rates=np.maximum(expit(values[1] + flip_logits), self.min_flip_rates),
            confusion=confusion,
            label_frequencies=self.frequencies,
            guess_rate=expit(values[3]),
            guess_scale=self.guess_scale,
        )

    def _infer_posterior(self, model: NoiseModel) -> tuple[np.ndarray, ...]:
        """The prior; the posterior of each true class with no guess, and of a guess; and the
        likelihood of each label."""
        prior = model.compute_prior(self.scores)
        guessed = np.float32(model.guess_rate) * self.guesses
        posterior = prior * model.likelihoods[self.labels]
        likelihood = posterior @ np.ones(self.class_count + 1, np.float32) + guessed
        posterior /= likelihood[:, None]
        return prior, posterior, guessed / likelihood, likelihood

    def _compute_loss(
        self, values: np.ndarray, confusion: np.ndarray, has_off_topic: bool
    ) -> tuple[float, np.ndarray]:
        """The mean negative log posterior, and its gradient."""
        model, labels = self._build_model(values, confusion, has_off_topic), self.labels
        row_count = len(labels)
        prior, posterior, guessed, likelihood = self._infer_posterior(model)
        by_logit = prior * (1 - guessed)[:, None] - posterior
        by_bias = (np.ones(row_count, np.float32) @ by_logit).astype(float)
        by_scale = np.einsum("ij,ij->j", by_logit[:, :-1], self.scores).astype(float)
        correct_counts = np.bincount(labels, take_at_labels(posterior, labels), self.class_count)
        class_sizes = (np.ones(row_count, np.float32) @ posterior)[:-1]
        by_flips = correct_counts - (1 - model.flip_rates) * class_sizes
        by_flips *= model.flip_rates > self.min_flip_rates
        flip_rate = expit(values[1])
        shared = [
            by_scale.sum() * np.exp(values[0]),
            by_flips.sum() + _PRIOR_CORRECT - (1 - flip_rate) * (_PRIOR_WRONG + _PRIOR_CORRECT),
            by_bias[-1] * has_off_topic,
            model.guess_rate * (row_count + 1) - guessed.sum(dtype=float),
        ]
        gradient = np.concatenate([shared, by_scale - by_scale.mean(), by_bias[:-1], by_flips])
        deviations = (values * self.step_sizes)[4:]
        gradient[4:] += deviations / self.prior_variances
        loss = (deviations**2 / self.prior_variances).sum() / 2
        loss -= np.log(likelihood).sum(dtype=float) + np.log1p(-model.guess_rate)
        loss -= _PRIOR_WRONG * np.log(flip_rate) + _PRIOR_CORRECT * np.log1p(-flip_rate)
        return loss / row_count, gradient * self.step_sizes / row_count

    def _estimate_confusion(self, class_probs: np.ndarray) -> np.ndarray:
        by_label = sum_by_label(class_probs.astype(float), self.labels, self.class_count)
        counts = by_label.T * (1 - np.eye(self.class_count))
        counts += _CONFUSION_PRIOR_ROWS * self.prior_confusion
        return counts / counts.sum(axis=1, keepdims=True)
