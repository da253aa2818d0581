"""Trains a network for one epoch at a time, and scores its predictions."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from candidate_data.methods.compute.device_memory import MicroBatcher
from candidate_data.methods.compute.devices import autocast, move_to_device, select_compute_dtype
from candidate_data.methods.compute.matrices import Matrix
from candidate_data.methods.fitting import distributed
from candidate_data.methods.fitting.class_probabilities import ClassProbabilityBuffer
from candidate_data.methods.fitting.config import TrainingConfig
from candidate_data.methods.fitting.data_loading import BatchLoader, Examples, draw_epoch_batches
from candidate_data.methods.fitting.elr_loss import EarlyLearningRegularizationLoss
from candidate_data.methods.fitting.fusion import fuse_batch_norms
from candidate_data.methods.fitting.step import Batch, CompileMode, TrainingStep
from candidate_data.methods.fitting.transforms import BatchTransform

AVERAGING_INTERVAL_STEPS = 4
AVERAGING_WINDOW_FRACTION = 0.03  # The time constant, as a fraction of the steps so far.
SCORING_INTERVAL_STEPS = 32
# Evaluation stores no activations, and a GPU needs large batches to hide its launch time.
GPU_EVALUATION_BATCH_FACTOR = 4


@dataclass(frozen=True)
class RowScores:
    """(N,) arrays. `margin` is the label's logit minus the largest other one; `certainty` is the
    largest probability minus the second."""

    predicted: np.ndarray
    label_probability: np.ndarray
    margin: np.ndarray
    certainty: np.ndarray

    @classmethod
    def from_tensor(cls, scores: Tensor) -> "RowScores":
        predicted, *metrics = scores.cpu().numpy().T
        return cls(predicted.astype(np.int32), *metrics)


def score_rows(logits: Tensor, labels: Tensor) -> Tensor:
    """(N, 4), in the order of `RowScores`."""
    labels = labels[:, None]
    best_other = logits.scatter(1, labels, -torch.inf).amax(1, keepdim=True)
    predicted = logits.argmax(1, keepdim=True).float()
    probabilities = logits.softmax(1)
    margin = logits.gather(1, labels) - best_other
    certainty = -probabilities.topk(2).values.diff()
    return torch.cat([predicted, probabilities.gather(1, labels), margin, certainty], dim=1)


@torch.no_grad()
def iterate_logits(
    network: nn.Module, loader: BatchLoader, transform: BatchTransform, batches: list[Tensor]
) -> Iterator[tuple[Tensor, Tensor]]:
    dtype, batcher = select_compute_dtype(loader.device), MicroBatcher()

    def compute_logits(inputs: Tensor) -> Tensor:
        inputs = transform(inputs, training=False)
        with autocast(loader.device, dtype):
            return network(inputs).float()

    network.eval()
    for rows, inputs in loader.iterate_batches(batches):
        yield rows, batcher.apply_in_parts(compute_logits, inputs)


def count_outputs(
    network: nn.Module, inputs: Matrix, transform: BatchTransform, device: torch.device
) -> int:
    loader = BatchLoader(inputs, device, is_reused=False)
    [(_, logits)] = iterate_logits(network, loader, transform, [torch.arange(1)])
    return logits.shape[1]


class Trainer:
    def __init__(
        self,
        network: nn.Module,
        train: Examples,
        config: TrainingConfig,
        transform: BatchTransform,
        device: torch.device,
        compiled: CompileMode = False,
    ) -> None:
        self._network = move_to_device(network, device)
        self._config, self._transform, self._device = config, transform, device
        self._rank, self._world_size = distributed.get_rank(), distributed.get_world_size()
        self._labels = torch.tensor(train.labels, dtype=torch.long, device=device)
        targets = self._elr_loss = None
        if train.targets is not None:
            targets = ClassProbabilityBuffer.from_matrix(train.targets, device)
        class_count = count_outputs(network, train.inputs, transform, device)
        self.mean_probabilities = ClassProbabilityBuffer(len(train), class_count, device)
        if config.doubt_labels:
            self._elr_loss = EarlyLearningRegularizationLoss(self._labels, class_count)
        # The network whose accuracy is measured and whose weights are kept.
        self.evaluation_model = copy.deepcopy(network) if config.average_weights else network
        self._averaged_tensors = [*map(_list_float_tensors, (self.evaluation_model, network))]
        # Not a bound method, whose reference cycle would keep GPU memory until a collection.
        compute_loss = partial(_compute_loss, self._labels, targets, self._elr_loss)
        self.step = TrainingStep(network, compute_loss, config, transform, device, compiled)
        self._scorer = self.evaluation_model
        if self.step.is_fused:
            self._scorer = fuse_batch_norms(self.evaluation_model, training=False)
        self._loader = BatchLoader(train.inputs, device)

    def prepare_step(self) -> None:
        """Call after `load_state` and before the first epoch."""
        batches_by_size = {len(batch): batch for batch in self._draw_batches(epoch=0)}
        self.step.prepare(list(self._load_batches(list(batches_by_size.values()))))

    def _draw_batches(self, epoch: int) -> list[Tensor]:
        batch_size, seed = self._config.batch_size, [self._config.seed, epoch]
        return draw_epoch_batches(len(self._labels), batch_size, seed, self._world_size)

    def _load_batches(self, batches: list[Tensor]) -> Iterator[Batch]:
        parts = [batch.tensor_split(self._world_size)[self._rank] for batch in batches]
        for batch, (rows, inputs) in zip(batches, self._loader.iterate_batches(parts), strict=True):
            yield Batch(rows, inputs, len(batch))

    def train_epoch(self, epoch: int, advance: Callable[[int], None]) -> tuple[float, RowScores]:
        """Return the mean loss, and the scores of each augmented row in its training step."""
        config, batches = self._config, self._draw_batches(epoch)
        # Seeding by epoch leaves no generator state for a checkpoint to save.
        rng = np.random.default_rng([config.seed, epoch, self._rank, 1])
        torch.manual_seed(rng.integers(2**63))
        scores = torch.empty(len(self._labels), 4, device=self._device)
        unscored: list[tuple[Tensor, Tensor]] = []
        total_loss = torch.zeros(1, device=self._device)
        if self._elr_loss:
            self._elr_loss.start_epoch(epoch)
        self.step.start_epoch()
        for step, batch in enumerate(self._load_batches(batches)):
            learning_rate = config.compute_learning_rate(epoch + (step + 0.5) / len(batches))
            loss, logits = self.step(batch, learning_rate)
            total_loss += loss
            # Indices that are already on the device avoid a host synchronisation.
            unscored.append((batch.rows if self._world_size == 1 else batches[step], logits.half()))
            if len(unscored) == SCORING_INTERVAL_STEPS or step == len(batches) - 1:
                self._record_predictions(*self._gather_logits(unscored), epoch, scores)
                unscored = []
            if config.average_weights and (len(batches) - 1 - step) % AVERAGING_INTERVAL_STEPS == 0:
                self._update_weight_average(steps_taken=epoch * len(batches) + step + 1)
            advance(batch.total_row_count)
        # The batch-norm statistics differ between ranks.
        distributed.broadcast_tensors([*self._network.buffers(), *self.evaluation_model.buffers()])
        mean_loss = distributed.all_reduce_sum(total_loss).item() / len(self._labels)
        return mean_loss, RowScores.from_tensor(scores)

    def _gather_logits(self, steps: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
        """The rows and logits of whole batches, given their rows and this rank's logits."""
        batches, parts = zip(*steps, strict=True)
        rows = torch.cat(batches).to(self._device)
        if self._world_size == 1:
            return rows, torch.cat(parts).float()
        logits = parts[0].new_zeros(len(rows), parts[0].shape[1])
        for batch_logits, part in zip(logits.split(list(map(len, batches))), parts, strict=True):
            batch_logits.tensor_split(self._world_size)[self._rank].copy_(part)
        return rows, distributed.all_reduce_sum(logits).float()

    def _record_predictions(self, rows: Tensor, logits: Tensor, epoch: int, scores: Tensor) -> None:
        scores[rows] = score_rows(logits, self._labels[rows])
        probabilities = logits.softmax(1)
        self.mean_probabilities.blend_rows(rows, probabilities, 1 / (epoch + 1))
        if self._elr_loss:
            self._elr_loss.update_running_mean(rows, probabilities)

    def _update_weight_average(self, steps_taken: int) -> None:
        # AveragedModel lists the tensors in each update: 22 ms for DenseNet, against 0.8 ms here.
        weight = min(1.0, AVERAGING_INTERVAL_STEPS / (AVERAGING_WINDOW_FRACTION * steps_taken))
        get_ema_multi_avg_fn(decay=1 - weight)(*self._averaged_tensors, None)

    def score_split(self, loader: BatchLoader, labels: np.ndarray) -> RowScores:
        """Every rank scores a part of the rows and gets the whole result."""
        targets = torch.tensor(labels, dtype=torch.long, device=self._device)
        scores = torch.zeros(len(labels), 4, device=self._device)
        is_on_gpu = self._device.type == "cuda" and loader.resident_inputs is not None
        batch_size = self._config.batch_size * (GPU_EVALUATION_BATCH_FACTOR if is_on_gpu else 1)
        batches = list(torch.arange(len(labels)).split(batch_size))
        if batches := batches[self._rank :: self._world_size]:
            for rows, logits in iterate_logits(self._scorer, loader, self._transform, batches):
                scores[rows] = score_rows(logits, targets[rows])
        return RowScores.from_tensor(distributed.all_reduce_sum(scores))

    def get_state(self) -> dict[str, Any]:
        return {
            "network": self._network.state_dict(),
            "judged": self.evaluation_model.state_dict(),
            "step": self.step.get_state(),
            "memory": self._elr_loss.running_mean.packed if self._elr_loss else None,
            "mean_probabilities": self.mean_probabilities.packed,
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self._network.load_state_dict(state["network"])
        self.evaluation_model.load_state_dict(state["judged"])
        self.step.load_state(state["step"])
        self.mean_probabilities.packed.copy_(state["mean_probabilities"])
        if self._elr_loss:
            self._elr_loss.running_mean.packed.copy_(state["memory"])


def _compute_loss(
    labels: Tensor,
    targets: ClassProbabilityBuffer | None,
    elr_loss: EarlyLearningRegularizationLoss | None,
    logits: Tensor,
    rows: Tensor,
) -> tuple[Tensor, Tensor]:
    expected = labels[rows] if targets is None else targets[rows]
    losses = nn.functional.cross_entropy(logits, expected, reduction="none")
    total = losses.sum()
    return elr_loss.compute_losses(losses, logits, rows).sum() if elr_loss else total, total


def _list_float_tensors(network: nn.Module) -> list[Tensor]:
    return [t for t in (*network.parameters(), *network.buffers()) if t.is_floating_point()]
