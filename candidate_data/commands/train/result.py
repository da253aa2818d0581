from dataclasses import dataclass
from pathlib import Path

from candidate_data.dataset import ClassCount
from candidate_data.dataset.class_counts import tabulate_class_counts
from candidate_data.results import Blocks, Result


@dataclass(frozen=True)
class TrainResult(Result):
    """Epochs count from 0, and accuracies from 0 to 1. `run_dir/run.json` has more."""

    run_dir: Path
    counts: dict[str, ClassCount]  # Usable and left-out rows, by class.
    model: str
    recipe: str
    pretrained_models: list[str]  # Used as initial weights, or to clean labels.
    train_rows: int
    holdout_rows: int
    left_out: dict[str, int]  # Rows that were not used, by reason.
    relabelled_rows: int  # Trained as another class than their label.
    off_topic_rows: int  # Trained with a weight below 0.5.
    epochs_run: int
    chosen_epoch: int  # The epoch of the saved weights.
    stop_rule: str
    stop_reason: str
    holdout_accuracy: float | None
    checked_against: list[str]  # The test sets that were checked for overlaps.
    test: str | None  # The test set that was scored.
    test_rows: int
    test_left_out: dict[str, int]  # Test rows that match no class, by label.
    test_accuracy: float | None
    oracle_epoch: int | None  # With `oracle`: the epoch with the best test accuracy.
    oracle_test_accuracy: float | None

    def render_blocks(self) -> Blocks:
        yield tabulate_class_counts(self.counts)
        yield f"\nTrained {self.model} on {self.train_rows:,} rows with the {self.recipe} recipe."
        if self.pretrained_models:
            yield f"Pretrained models used: {', '.join(self.pretrained_models)}."
        if self.relabelled_rows or self.off_topic_rows:
            yield (
                f"Trained {self.relabelled_rows:,} rows as another class, and discounted "
                f"{self.off_topic_rows:,} as off topic."
            )
        yield f"Kept epoch {self.chosen_epoch} of 0 to {self.epochs_run - 1}: {self.stop_reason}."
        if (accuracy := self.holdout_accuracy) is not None:
            caveat = ", with wrong labels counted as errors" if self.stop_rule == "holdout" else ""
            yield f"Holdout accuracy: {accuracy:.1%} on {self.holdout_rows:,} rows{caveat}."
        if (accuracy := self.test_accuracy) is not None:
            yield f"Test accuracy: {accuracy:.1%} on {self.test_rows:,} rows of {self.test}."
        if unscored_count := sum(self.test_left_out.values()):
            yield f"Not scored: {unscored_count:,} test rows whose class the dataset lacks."
        if self.oracle_epoch is not None:
            yield (
                f"Oracle, which chose nothing: {self.oracle_test_accuracy:.1%} "
                f"at epoch {self.oracle_epoch}, the best on the test set."
            )
        yield f"Run: {self.run_dir}"
