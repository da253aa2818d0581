"""Scores for each row's label, from a probe on cached embeddings or from a training run."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from candidate_data.commands.audit.options import AuditOptions
from candidate_data.commands.audit.rows import AuditRows
from candidate_data.dataset import Snapshot
from candidate_data.dataset.frames import get_duplicate_groups
from candidate_data.dataset.runs import Run
from candidate_data.embeddings.cache import load_embeddings, resolve_model_and_size
from candidate_data.errors import InputError
from candidate_data.methods import label_errors
from candidate_data.methods.compute import matrices
from candidate_data.methods.labels import keyword_precision, probe
from candidate_data.methods.labels.noise_model import NoiseModel, fit_noise_model


@dataclass(frozen=True)
class Evidence:
    """The arrays have an entry for each of `rows`, except `precision_bounds`."""

    rows: AuditRows
    model: str
    noise: NoiseModel
    default_errors: label_errors.LabelErrors  # The source of all rates, for any `method`.
    errors: label_errors.LabelErrors  # By the requested `method`.
    keyword_held_out_score: np.ndarray  # Each row's score with its keyword held out, if possible.
    precision_bounds: np.ndarray | float = 1.0  # For each keyword.


def from_embeddings(snapshot: Snapshot, rows: AuditRows, options: AuditOptions) -> Evidence:
    embeddings = load_embeddings(snapshot, rows.frame, options)
    labels, class_count, seed, device = rows.labels, len(rows.classes), options.seed, options.device

    def fit_probe(folds: np.ndarray) -> tuple[matrices.Matrix, NoiseModel]:
        scores = probe.compute_out_of_fold_scores(
            embeddings, rows.train_labels, class_count, folds, seed, device
        )
        return scores, fit_noise_model(scores, rows.train_labels)

    folds = probe.assign_folds(get_duplicate_groups(rows.frame), seed)
    collected, rarest = rows.collected_labels, _find_rarest_keywords(rows)
    keyword_folds = keyword_precision.assign_keyword_folds(rarest, collected, folds)
    held_out, bounds = None, np.ones(1)
    if (keyword_folds != folds).any():
        scores, noise = fit_probe(keyword_folds)
        held_out = matrices.compute_row_metric(noise.score_labels, scores, labels)
        del scores  # Frees up to 256 MB before the second fit.
        hits = rows.keyword_hits[["row", "keyword_index"]].to_numpy().T
        bounds = keyword_precision.compute_precision_bounds(embeddings, collected, *hits)
    scores, noise = fit_probe(folds)
    default = errors = label_errors.from_noise_model(noise, scores, labels, rows.train_labels >= 0)
    if options.method == "confident-learning":
        probs = matrices.map_rows(noise.predict_labels, scores).materialize_if_small()
        errors = label_errors.confident_learning(probs, labels)
    elif options.method == "confidence-certainty":
        from candidate_data.methods.linear_head import compute_penultimate_probabilities

        probs = compute_penultimate_probabilities(embeddings, labels, class_count, device, seed)
        errors = label_errors.confidence_certainty(probs, labels)
    model, size = resolve_model_and_size(snapshot.kind, options.embed, options.embed_size)
    name = f"{model}@{size}" if size else model
    held_out = default.score if held_out is None else held_out
    return Evidence(rows, name, noise, default, errors, held_out, bounds)


def from_run(snapshot: Snapshot, rows: AuditRows, run: Run, method: str) -> Evidence:
    """Covers the rows that `run` trained on and whose labels have not changed since."""
    train_rows, classes = run.rows().query("split == 'train'"), run.summary["classes"]
    indices = pd.Index(train_rows["id"]).get_indexer(rows.frame["id"])
    is_covered = (indices >= 0) & (train_rows["label"].to_numpy()[indices] == rows.frame["label"])
    if not is_covered.any() or set(classes) & set(snapshot.merges):
        raise InputError(f"The labels have changed since the run {run.path.name}. Train again.")
    rows = AuditRows(rows.frame[is_covered].reset_index(drop=True), classes)
    indices, labels = indices[is_covered], rows.labels
    stored = matrices.select_rows(run.mean_probabilities(), indices)
    normalized = matrices.map_rows(lambda chunk: chunk / chunk.sum(axis=1, keepdims=True), stored)
    probs = normalized.materialize_if_small()
    logits = label_errors.to_logits(probs)
    noise = fit_noise_model(logits, rows.train_labels)
    default = errors = label_errors.from_noise_model(noise, logits, labels, rows.train_labels >= 0)
    if method == "confident-learning":
        errors = label_errors.confident_learning(probs, labels)
    elif method == "confidence-certainty":
        columns = ("label_probability", "certainty", "predicted")
        confidence, certainty, predicted = (run.by_epoch(name)[-2:][0][indices] for name in columns)
        score = label_errors.compute_corner_score(confidence, certainty, predicted == labels)
        errors = replace(label_errors.confidence_certainty(probs, labels), score=score)
        errors = errors.with_share(label_errors.PAPER_SUSPECT_FRACTION, labels)
    return Evidence(rows, run.path.name, noise, default, errors, default.score)


def _find_rarest_keywords(rows: AuditRows) -> np.ndarray:
    """For each row, the `keyword_index` of its rarest keyword, or -1."""
    hits = rows.keyword_hits
    sizes = np.bincount(hits["keyword_index"])[hits["keyword_index"]]
    rarest = hits.iloc[np.argsort(sizes, kind="stable")].drop_duplicates("row")
    keywords = np.full(len(rows.frame), -1)
    keywords[rarest["row"]] = rarest["keyword_index"]
    return keywords
