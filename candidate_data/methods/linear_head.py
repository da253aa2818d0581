"""The classifier of Sanyal et al.: a linear head, trained until training accuracy plateaus.

Importing this module imports torch.
"""

import copy
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from candidate_data.methods.compute.devices import select_device
from candidate_data.methods.compute.matrices import LazyMatrix, Matrix
from candidate_data.methods.fitting.config import TrainingConfig
from candidate_data.methods.fitting.data_loading import Examples
from candidate_data.methods.fitting.loop import EpochResult, fit
from candidate_data.methods.fitting.transforms import IdentityTransform

_MIN_GAIN = 0.001
LINEAR_HEAD_CONFIG = TrainingConfig(
    30, batch_size=64, learning_rate=2e-3, weight_decay=0.5, optimizer="adamw"
)
FINE_TUNING_CONFIG = TrainingConfig(
    5, batch_size=32, learning_rate=5e-5, weight_decay=0.01, optimizer="adamw"
)
_SAMPLE_ROWS = 10_000


class LinearHead(nn.Module):
    """A linear layer on standardised embeddings."""

    mean: Tensor
    spread: Tensor

    def __init__(self, width: int, class_count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        self.weight = nn.Parameter(torch.zeros(class_count, width))
        self.bias = nn.Parameter(torch.zeros(class_count))

    @classmethod
    def from_embeddings(cls, embeddings: Matrix, class_count: int) -> "LinearHead":
        step = max(1, len(embeddings) // _SAMPLE_ROWS)
        sample = torch.tensor(embeddings[::step], dtype=torch.float32)
        layer = cls(sample.shape[1], class_count)
        layer.mean, layer.spread = sample.mean(0), sample.std(0, correction=0) + 1e-3
        return layer

    def forward(self, embeddings: Tensor) -> Tensor:
        standardized = (embeddings.float() - self.mean) / self.spread
        return nn.functional.linear(standardized, self.weight, self.bias)


class _Plateau(Exception):
    pass


def fit_until_plateau(
    network: nn.Module, train: Examples, config: TrainingConfig, device: torch.device
) -> nn.Module:
    """Train in place until an epoch gains under _MIN_GAIN. Returns the penultimate checkpoint."""
    accuracies: list[float] = []
    checkpoints: list[nn.Module] = []

    def check_gain(epoch: EpochResult) -> None:
        accuracies.append(epoch.metrics["train_accuracy"])
        checkpoints[:] = [*checkpoints[-1:], copy.deepcopy(network)]
        if len(accuracies) > 1 and accuracies[-1] - accuracies[-2] < _MIN_GAIN:
            raise _Plateau

    config = replace(config, stop="none").limit_batch_size(len(train))
    with suppress(_Plateau):
        fit(network, train, config, view=IdentityTransform(), device=device, on_epoch=check_gain)
    return checkpoints[0]


def compute_penultimate_probabilities(
    embeddings: Matrix, labels: np.ndarray, class_count: int, device_name: str, seed: int
) -> Matrix:
    """(N, C) for the training rows themselves, from a linear head on frozen embeddings."""
    network = LinearHead.from_embeddings(embeddings, class_count)
    config, device = replace(LINEAR_HEAD_CONFIG, seed=seed), select_device(device_name)
    penultimate = fit_until_plateau(network, Examples(embeddings, labels), config, device)

    @torch.no_grad()
    def predict_rows(rows: np.ndarray) -> np.ndarray:
        return penultimate(torch.tensor(embeddings[rows], device=device)).softmax(1).cpu().numpy()

    return LazyMatrix((len(labels), class_count), predict_rows).materialize_if_small()
