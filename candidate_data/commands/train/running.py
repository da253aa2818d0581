"""Runs a job: trains, scores the selected weights and writes the run directory."""

import logging
from contextlib import nullcontext
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from pydantic import TypeAdapter

from candidate_data import __version__
from candidate_data.commands.train.job import TrainingJob
from candidate_data.commands.train.result import TrainResult
from candidate_data.dataset import runs
from candidate_data.errors import CandidateDataError
from candidate_data.methods.compute.matrices import Matrix, compute_row_metrics
from candidate_data.methods.fitting import distributed
from candidate_data.methods.fitting.loop import EpochResult, FitResult
from candidate_data.models.run_writer import RunWriter

log = logging.getLogger(__name__)

ROW_COLUMNS = ["id", "source", "source_id", "content_sha256", "label"]


def run_job(job: TrainingJob, run_directory: Path) -> TrainResult:
    """Start, resume or reuse the job's run. Every rank calls this."""
    writer, result = RunWriter(run_directory), None
    is_finished, is_main_rank = writer.is_finished, distributed.get_rank() == 0
    if not distributed.is_equal_on_all_ranks(job.inputs_hash.encode() + bytes([is_finished])):
        raise CandidateDataError(
            "The ranks see different rows, settings or runs. Give each the same command and one "
            "shared dataset, and add no rows while they start."
        )
    with writer.lock_directory() if is_main_rank else nullcontext():
        if not is_finished:
            result = _train_model(job, writer, is_main_rank)
        elif is_main_rank:
            log.info("This run is already finished.")
            # `predict` and `report` default to the run with the latest `used_at`.
            writer.write_summary(runs.read_summary(run_directory) | {"used_at": _get_timestamp()})
    distributed.wait_for_all_ranks()
    return result or _load_result(job, run_directory)


def _load_result(job: TrainingJob, run_directory: Path) -> TrainResult:
    """The counts and checks are the current ones: they may have changed since the run."""
    values = runs.read_summary(run_directory) | {"run_dir": run_directory}
    values |= {"counts": job.split.counts, "left_out": job.exclusion_counts}
    values["checked_against"] = list(job.split.train.snapshot.checks_by_name)
    return TypeAdapter(TrainResult).validate_python(values)


def _get_timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def _train_model(job: TrainingJob, writer: RunWriter, is_main_rank: bool) -> TrainResult | None:
    """Only the main rank writes files and returns the result."""
    split, embedding_model = job.split, job.embedding_model
    cleaning = f" (labels cleaned with pretrained {embedding_model})" if embedding_model else ""
    log.info(
        f"Training {job.model.name} on {len(split.train):,} rows for up to {job.config.epochs} "
        f"epochs: {job.options.recipe} recipe{cleaning}, on {job.device}."
    )
    with distributed.run_rank_zero_first():
        examples = job.load_training_examples()
    rows = _build_row_table(job, examples.targets)
    if is_main_rank:
        writer.write_table(runs.ROWS_FILE, rows)

    def record_epoch(epoch: EpochResult) -> None:
        if is_main_rank:
            writer.write_epoch(epoch)
        accuracies = (f"{name} {epoch.metrics[f'{name}_accuracy']:.1%}" for name in epoch.scores)
        log.info("Epoch %d: %s", epoch.number, ", ".join(accuracies))

    holdout = [split.holdout] if split.holdout else []
    test = job.test.rows if job.test and job.options.oracle else None
    measured_sets = holdout, split.clean_subset, test
    fit = job.fit_examples(
        examples, job.config, writer.checkpoints, *measured_sets, job.compile_mode, record_epoch
    )
    if not is_main_rank:
        return None
    result = _build_result(job, writer.path, fit, rows, _write_outputs(job, writer, fit, rows))
    writer.write_summary(_build_summary(job, fit, result))
    return result


def _build_row_table(job: TrainingJob, targets: Matrix | None) -> pd.DataFrame:
    rows = job.split.train.frame[ROW_COLUMNS].assign(split="train")
    if targets is not None:
        top, weight = compute_row_metrics(lambda t: (t.argmax(1), t.sum(1, np.float32)), targets)
        rows = rows.assign(trained_as=pd.Index(job.classes)[top], weight=weight)
    if job.split.holdout is None:
        return rows
    return pd.concat([rows, job.split.holdout.frame[ROW_COLUMNS].assign(split="holdout")])


def _write_outputs(
    job: TrainingJob, writer: RunWriter, fit: FitResult, rows: pd.DataFrame
) -> float | None:
    """Returns the test accuracy. The weights are final before the test set is scored."""
    writer.write_weights(job.model.network)
    writer.write_table(runs.CURVES_FILE, fit.curves)
    writer.write_probabilities(fit.mean_probabilities)
    epoch = runs.read_frame(runs.get_epoch_path(writer.path, fit.chosen_epoch))
    rows = rows.assign(predicted=pd.Index(job.classes)[epoch["predicted"].to_numpy()])
    test_accuracy = None
    if job.test:
        predictions = job.predict_labels(job.model.load_inputs(job.test.rows))
        test = job.test.rows.frame[["id", "source_id", "label"]].join(predictions)
        writer.write_table(runs.TEST_PREDICTIONS_FILE, test)
        test_accuracy = float((test["label"] == test["predicted"]).mean())
        rows = pd.concat([rows, test.assign(split="test")])
    is_correct = (rows["label"] == rows["predicted"]).groupby([rows["split"], rows["label"]])
    per_class = is_correct.agg(rows="size", correct="sum", accuracy="mean").reset_index()
    writer.write_table(runs.PER_CLASS_FILE, per_class)
    return test_accuracy


def _build_result(
    job: TrainingJob, path: Path, fit: FitResult, rows: pd.DataFrame, test_accuracy: float | None
) -> TrainResult:
    split, test, oracle = job.split, job.test, fit.curves.get("test_accuracy")
    pretrained = filter(None, (job.model.pretrained_name, job.embedding_model))
    relabelled_count = off_topic_count = 0
    if job.embedding_model:
        relabelled_count = ((rows["trained_as"] != rows["label"]) & (rows["weight"] >= 0.5)).sum()
        off_topic_count = (rows["weight"] < 0.5).sum()
    return TrainResult(
        run_dir=path,
        counts=split.counts,
        model=job.model.name,
        recipe=job.options.recipe,
        pretrained_models=list(dict.fromkeys(pretrained)),
        train_rows=len(split.train),
        holdout_rows=len(split.holdout or ()),
        left_out=job.exclusion_counts,
        relabelled_rows=int(relabelled_count),
        off_topic_rows=int(off_topic_count),
        epochs_run=len(fit.curves),
        chosen_epoch=fit.chosen_epoch,
        stop_rule=job.config.stop,
        stop_reason=fit.reason,
        holdout_accuracy=fit.curves.to_dict("records")[fit.chosen_epoch].get("holdout_accuracy"),
        checked_against=list(split.train.snapshot.checks_by_name),
        test=test.name if test else None,
        test_rows=len(test.rows) if test else 0,
        test_left_out=test.left_out if test else {},
        test_accuracy=test_accuracy,
        oracle_epoch=None if oracle is None else int(oracle.argmax()),
        oracle_test_accuracy=None if oracle is None else float(oracle.max()),
    )


def _build_summary(job: TrainingJob, fit: FitResult, result: TrainResult) -> dict[str, Any]:
    """The content of run.json."""
    return {
        "name": job.name,
        "kind": job.split.train.snapshot.kind,
        "created_at": _get_timestamp(),
        "classes": job.classes,
        **{key: value for key, value in vars(result).items() if key not in ("run_dir", "counts")},
        "clean_subset_rows": len(job.split.clean_subset or ()),
        "settings": job.options.model_dump(exclude={"model", "test"}),
        "plan": asdict(job.config),
        "network": job.model.to_json(),
        "device": job.device.type,
        "ranks": distributed.get_world_size(),
        "inputs_hash": job.inputs_hash,
        "versions": {"candidate_data": __version__, "torch": torch.__version__},
        "seconds": fit.curves["seconds"].sum(),
        **asdict(fit.execution),
    }
