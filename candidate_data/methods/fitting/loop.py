"""The training loop, with early stopping and checkpoints, and batched prediction."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from candidate_data.errors import CandidateDataError
from candidate_data.methods.compute.device_memory import explain_out_of_memory
from candidate_data.methods.compute.devices import move_to_device, select_device
from candidate_data.methods.compute.matrices import Matrix
from candidate_data.methods.compute.random_state import isolate_random_state
from candidate_data.methods.fitting import distributed
from candidate_data.methods.fitting.allocator import retain_freed_memory
from candidate_data.methods.fitting.config import TrainingConfig
from candidate_data.methods.fitting.data_loading import BatchLoader, Examples
from candidate_data.methods.fitting.step import CompileMode, ExecutionInfo
from candidate_data.methods.fitting.stopping import MONITORED_SPLITS, StopDecision, apply_stop_rule
from candidate_data.methods.fitting.trainer import RowScores, Trainer, iterate_logits
from candidate_data.methods.fitting.transforms import BatchTransform, ImageTransform
from candidate_data.progress import track_progress

CHECKPOINT_TIME_FRACTION = 0.05
PREDICTION_BATCH_SIZE = 128
CIFAR_TRANSFORM = ImageTransform()


@dataclass(frozen=True)
class EpochResult:
    """`scores` has an entry for `train`, and for each other evaluated split."""

    number: int
    metrics: dict[str, float]
    scores: dict[str, RowScores]


@dataclass(frozen=True)
class FitResult:
    """`curves` has a row per epoch: epoch, learning_rate, train_loss, seconds, <split>_accuracy."""

    chosen_epoch: int
    reason: str
    curves: pd.DataFrame
    mean_probabilities: Matrix  # (N, C) training predictions, averaged up to `chosen_epoch`.
    execution: ExecutionInfo


class CheckpointStore(Protocol):
    """Stores the latest state: nested containers of tensors and primitive values."""

    def load(self) -> dict[str, Any] | None: ...
    def save(self, state: dict[str, Any]) -> None: ...


@dataclass
class _History:
    curves: list[dict[str, float]] = field(default_factory=list)
    chosen_weights: dict[str, Tensor] = field(default_factory=dict)
    chosen_probabilities: Tensor = field(default_factory=Tensor)

    def get_stop_decision(self, config: TrainingConfig) -> StopDecision:
        if not self.curves:
            return StopDecision(-1, False, "")
        metric = f"{MONITORED_SPLITS[config.stop]}_accuracy"
        return apply_stop_rule(config, [metrics[metric] for metrics in self.curves])


@explain_out_of_memory("Use a smaller --batch-size, --input-size or --model, or free memory.")
def fit(
    network: nn.Module,
    train: Examples,
    plan: TrainingConfig,
    *,
    view: BatchTransform = CIFAR_TRANSFORM,
    holdout: Examples | None = None,
    clean_subset: Examples | None = None,
    watch: Mapping[str, Examples] | None = None,
    device: torch.device | None = None,
    compiled: CompileMode = False,
    checkpoints: CheckpointStore | None = None,
    on_epoch: Callable[[EpochResult], None] = lambda epoch: None,
) -> FitResult:
    """Train `network` in place, and leave it with the weights of the chosen epoch.

    `view` transforms each batch. The splits in `watch` are evaluated, but do not affect stopping.
    `checkpoints` must belong to a run with the same arguments.
    """
    device = device or select_device()
    splits = {**(watch or {}), "holdout": holdout, "clean_subset": clean_subset}
    loaders = {name: (BatchLoader(s.inputs, device), s.labels) for name, s in splits.items() if s}
    if (monitored := MONITORED_SPLITS[plan.stop]) not in {"train", *loaders}:
        raise ValueError(f"plan.stop={plan.stop!r} requires examples in `{monitored}`.")
    trainer = Trainer(network, train, plan, view, device, compiled)
    history, next_save_time = _restore_checkpoint(trainer, checkpoints), 0.0
    with (
        retain_freed_memory(),
        isolate_random_state(device),
        # Benchmarking could select other algorithms after a resume, and so give other weights.
        torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True),
        track_progress("Training", total=(plan.epochs - len(history.curves)) * len(train)) as bar,
    ):
        trainer.prepare_step()
        while not (decision := history.get_stop_decision(plan)).is_finished:
            epoch = _run_epoch(trainer, len(history.curves), plan, train, loaders, bar.advance)
            history.curves.append(epoch.metrics)
            if history.get_stop_decision(plan).chosen_epoch == epoch.number:
                weights = trainer.evaluation_model.state_dict()
                history.chosen_weights = {name: t.detach().clone() for name, t in weights.items()}
                history.chosen_probabilities = trainer.mean_probabilities.packed.clone()
            on_epoch(epoch)
            if checkpoints and distributed.get_rank() == 0 and time.monotonic() >= next_save_time:
                next_save_time = _save_checkpoint(trainer, history, checkpoints)
    network.zero_grad()
    network.load_state_dict(history.chosen_weights)
    trainer.mean_probabilities.packed.copy_(history.chosen_probabilities)
    probabilities = trainer.mean_probabilities.to_matrix()
    curves, execution = pd.DataFrame(history.curves), trainer.step.describe_execution()
    return FitResult(decision.chosen_epoch, decision.reason, curves, probabilities, execution)


def _run_epoch(
    trainer: Trainer,
    number: int,
    config: TrainingConfig,
    train: Examples,
    loaders: Mapping[str, tuple[BatchLoader, np.ndarray]],
    advance: Callable[[int], None],
) -> EpochResult:
    started = time.perf_counter()
    loss, train_scores = trainer.train_epoch(number, advance)
    if not math.isfinite(loss):
        raise CandidateDataError(
            f"The loss is {loss} in epoch {number}. "
            f"Try a --learning-rate below {config.learning_rate:g}."
        )
    scores, learning_rate = {"train": train_scores}, config.compute_learning_rate(number + 0.5)
    metrics = {"epoch": number, "learning_rate": learning_rate, "train_loss": loss}
    metrics["train_accuracy"] = float(np.mean(train_scores.predicted == train.labels))
    for name, (loader, labels) in loaders.items():
        scores[name] = trainer.score_split(loader, labels)
        metrics[f"{name}_accuracy"] = float(np.mean(scores[name].predicted == labels))
    return EpochResult(number, {**metrics, "seconds": time.perf_counter() - started}, scores)


def _restore_checkpoint(trainer: Trainer, checkpoints: CheckpointStore | None) -> _History:
    history = _History()
    if checkpoints and (saved := checkpoints.load()):
        trainer.load_state(saved["learner"])
        history = _History(**saved["history"])
    if not distributed.is_equal_on_all_ranks(len(history.curves).to_bytes(4)):
        raise CandidateDataError(
            "The ranks loaded different checkpoints. Put the dataset on a shared file system."
        )
    return history


def _save_checkpoint(trainer: Trainer, history: _History, checkpoints: CheckpointStore) -> float:
    """Return the earliest time of the next save, which keeps saving to a fraction of the run."""
    started = time.monotonic()
    checkpoints.save({"learner": trainer.get_state(), "history": vars(history)})
    return started + (time.monotonic() - started) / CHECKPOINT_TIME_FRACTION


def predict_probabilities(
    network: nn.Module,
    inputs: Matrix,
    view: BatchTransform = CIFAR_TRANSFORM,
    device: torch.device | None = None,
) -> np.ndarray:
    """(N, C) class probabilities."""
    batches = iterate_probabilities(network, inputs, view, device or select_device())
    return np.concatenate(list(batches))


def iterate_probabilities(
    network: nn.Module, inputs: Matrix, view: BatchTransform, device: torch.device
) -> Iterator[np.ndarray]:
    loader = BatchLoader(inputs, device, is_reused=False)
    batches = list(torch.arange(len(inputs)).split(PREDICTION_BATCH_SIZE))
    with retain_freed_memory(), track_progress("Predicting", total=len(inputs)) as bar:
        for rows, logits in iterate_logits(move_to_device(network, device), loader, view, batches):
            yield logits.softmax(1).cpu().numpy()
            bar.advance(len(rows))
