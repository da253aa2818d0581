"""The hyperparameters of a training run, and the recipes that set them."""

from dataclasses import dataclass, replace
from typing import Literal

StopRule = Literal["holdout", "clean-holdout", "clean-subset", "none"]

HOLDOUT_FRACTION = 0.1
PAPER_FIRST_DECAY_EPOCH = 30
# The paper's notebook decays the rate at epoch 30 of 50; shorter runs keep that proportion.
FIRST_DECAY_FRACTION = 0.6
WARM_UP_FRACTION = 0.15
# With fewer steps, the running batch-norm statistics of a small set do not converge.
MIN_STEPS_PER_EPOCH = 16


@dataclass(frozen=True)
class TrainingConfig:
    """Epochs count from 0. `batch_size` is the total over all ranks. run.json stores the fields."""

    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    schedule: Literal["steps", "one-cycle"] = "steps"
    optimizer: Literal["sgd", "nesterov", "adamw"] = "sgd"
    average_weights: bool = False
    doubt_labels: bool = False  # Whether to use `EarlyLearningRegularizationLoss`.
    stop: StopRule = "holdout"
    patience: int = 10
    clean_threshold: float = 0.95
    seed: int = 0
    head_rate_scale: float = 1.0
    """Multiplies the rate of a timm network's classifier, which starts from random weights."""

    @property
    def decay_epochs(self) -> tuple[int, ...]:
        """The epochs at which a step schedule divides the rate by ten."""
        first = min(PAPER_FIRST_DECAY_EPOCH, max(1, round(FIRST_DECAY_FRACTION * self.epochs)))
        return tuple(epoch for epoch in (first, 2 * first) if epoch < self.epochs)

    @property
    def final_rate_epoch(self) -> int:
        """The first epoch at the final rate. Accuracy jumps when the rate falls, so a plateau
        before this does not count against `patience`."""
        return max(self.decay_epochs, default=0) if self.schedule == "steps" else self.epochs - 1

    def compute_learning_rate(self, epochs_done: float) -> float:
        if self.schedule == "steps":
            decay_count = sum(epochs_done >= epoch for epoch in self.decay_epochs)
            return self.learning_rate / 10.0**decay_count
        progress = epochs_done / self.epochs
        scale = min(progress / WARM_UP_FRACTION, (1 - progress) / (1 - WARM_UP_FRACTION))
        return self.learning_rate * scale

    def scale_to_batch_size(self, batch_size: int) -> "TrainingConfig":
        """Scale the rate with `batch_size`: linearly for SGD, by the square root for AdamW."""
        scale = (batch_size / self.batch_size) ** (0.5 if self.optimizer == "adamw" else 1)
        return replace(self, batch_size=batch_size, learning_rate=self.learning_rate * scale)

    def limit_batch_size(self, row_count: int) -> "TrainingConfig":
        """Halve the batch size, down to 16, until an epoch has MIN_STEPS_PER_EPOCH steps."""
        batch_size = self.batch_size
        while batch_size > 16 and row_count < MIN_STEPS_PER_EPOCH * batch_size:
            batch_size //= 2
        return self.scale_to_batch_size(batch_size)


def build_paper_config(epochs: int = 50, batch_size: int = 256, seed: int = 0) -> TrainingConfig:
    return TrainingConfig(epochs, batch_size, learning_rate=0.1, weight_decay=1e-4, seed=seed)


def build_robust_config(epochs: int = 50, cleaned: bool = False, seed: int = 0) -> TrainingConfig:
    """`cleaned` is True if soft targets replace the labels, so that no robust loss is needed."""
    return TrainingConfig(
        epochs,
        batch_size=128,
        learning_rate=0.2,
        weight_decay=5e-4,
        schedule="one-cycle",
        optimizer="nesterov",
        average_weights=True,
        doubt_labels=not cleaned,
        seed=seed,
    )


def build_fine_tuning_config(config: TrainingConfig, learning_rate: float) -> TrainingConfig:
    """`config` with AdamW, for a `learning_rate` low enough to preserve pretrained features."""
    return replace(
        config, optimizer="adamw", batch_size=64, learning_rate=learning_rate, weight_decay=0.05
    )
