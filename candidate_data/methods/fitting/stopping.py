"""Early stopping. Each rule monitors the accuracy of one split, never that of the test set."""

from collections.abc import Sequence
from dataclasses import dataclass

from candidate_data.methods.fitting.config import StopRule, TrainingConfig

MONITORED_SPLITS: dict[StopRule, str] = {
    "holdout": "holdout",
    "clean-holdout": "holdout",
    "clean-subset": "clean_subset",
    "none": "train",
}


@dataclass(frozen=True)
class StopDecision:
    chosen_epoch: int
    is_finished: bool
    reason: str


def apply_stop_rule(config: TrainingConfig, accuracies: Sequence[float]) -> StopDecision:
    """`accuracies` has the monitored split's accuracy in each epoch so far."""
    latest = len(accuracies) - 1
    is_last_epoch = len(accuracies) >= config.epochs
    if config.stop == "none":
        return StopDecision(latest, is_last_epoch, "the last epoch")
    # A tie goes to the later epoch, which has trained longer at no measured cost.
    best = max(range(len(accuracies)), key=lambda epoch: (accuracies[epoch], epoch))
    if config.stop == "clean-subset":
        target = f"{config.clean_threshold:.0%} on the clean subset"
        if accuracies[latest] >= config.clean_threshold:
            return StopDecision(latest, True, f"the first to reach {target}")
        return StopDecision(best, is_last_epoch, f"the closest to {target}, which no epoch reached")
    is_patience_exceeded = latest - max(best, config.final_rate_epoch) >= config.patience
    holdout = "clean holdout" if config.stop == "clean-holdout" else "noisy holdout"
    return StopDecision(best, is_last_epoch or is_patience_exceeded, f"the best on the {holdout}")


def replay_stop_rule(config: TrainingConfig, accuracies: Sequence[float]) -> StopDecision:
    """The decision at which a run with these `accuracies` would have stopped, or else the last."""
    for epoch in range(len(accuracies)):
        if (decision := apply_stop_rule(config, accuracies[: epoch + 1])).is_finished:
            break
    return decision
