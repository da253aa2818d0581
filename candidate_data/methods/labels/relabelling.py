"""Soft training targets that correct label noise, from pretrained embeddings."""

from dataclasses import replace

import numpy as np

from candidate_data.methods.compute.matrices import LazyMatrix, Matrix
from candidate_data.methods.labels.label_arrays import group_by_label, take_at_labels
from candidate_data.methods.labels.noise_model import fit_noise_model
from candidate_data.methods.labels.probe import assign_folds, compute_out_of_fold_scores

_FULL_SHARPENING_ERROR_RATE = 0.2  # From this rate on, the probe's logits are doubled.
_BALANCING_ROUNDS = 10
SAMPLE_CELLS = 2**25


def compute_soft_targets(
    embeddings: Matrix,
    labels: np.ndarray,
    class_count: int,
    groups: np.ndarray | None = None,
    seed: int = 0,
    device: str = "cpu",
) -> Matrix:
    """(N, C) posterior probabilities of each row's true class, given its embedding and its label.

    An off-topic row's probabilities sum to less than 1, which lowers its weight in the loss.
    With uninformative embeddings, the targets are the labels.
    """
    folds = assign_folds(np.arange(len(labels)) if groups is None else groups, seed)
    scores = compute_out_of_fold_scores(embeddings, labels, class_count, folds, seed, device)
    # With weak embeddings, the guess component would replace correct labels with wrong predictions.
    model = fit_noise_model(scores, labels, allow_guesses=False)
    rows, weights = _sample_by_class(labels, max(SAMPLE_CELLS // class_count, 10 * class_count))
    sample = scores[rows], labels[rows]
    posterior = model.compute_posterior(*sample)
    # Label errors concentrate on the rows that are also hard for the probe, so in a noisy dataset
    # a label is weaker evidence than the noise model assumes.
    error_rate = 1 - float(weights @ take_at_labels(posterior, labels[rows]))
    sharpening = 1 + min(1.0, error_rate / _FULL_SHARPENING_ERROR_RATE)
    class_fractions = weights @ posterior
    del posterior
    model = replace(model, scale=sharpening * model.scale, bias=sharpening * model.bias)
    class_factors = _fit_class_factors(model.compute_posterior(*sample), weights, class_fractions)

    def compute_targets(rows: np.ndarray) -> np.ndarray:
        posterior = model.compute_posterior(scores[rows], labels[rows]) * class_factors
        return posterior[:, :-1] / posterior.sum(axis=1, keepdims=True)

    return LazyMatrix((len(labels), class_count), compute_targets).materialize_if_small()


def _sample_by_class(labels: np.ndarray, max_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Row indices and weights. Above `max_rows`, all classes get one limit, to keep rare ones."""
    sizes = np.bincount(labels)
    limit = len(labels) if len(labels) <= max_rows else max_rows // len(sizes)
    order = np.argsort(np.random.default_rng(0).random(len(labels)))
    rows = np.sort(order[np.concatenate([rows[:limit] for rows in group_by_label(labels[order])])])
    return rows, (np.maximum(sizes / limit, 1)[labels[rows]] / len(labels)).astype(np.float32)


def _fit_class_factors(probs: np.ndarray, weights: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Sharpening favours large classes. These factors restore the on-topic class `fractions`."""
    target, factors = fractions[:-1] / fractions[:-1].sum(), np.ones_like(fractions)
    for _ in range(_BALANCING_ROUNDS):
        mass = ((weights / (probs @ factors)) @ probs * factors)[:-1] + 1e-12
        factors[:-1] *= target * mass.sum() / mass
    return factors
