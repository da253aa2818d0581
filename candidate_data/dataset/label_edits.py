"""Keyword drops and class merges are verdicts, so no row is lost and each can be undone."""

from dataclasses import dataclass

from candidate_data.dataset import ClassCount, Dataset, Verdict
from candidate_data.dataset.class_counts import tabulate_class_counts
from candidate_data.results import Blocks, Result


@dataclass(frozen=True)
class LabelEditResult(Result):
    done: str  # A description of the edit.
    usable_before: int  # The number of usable rows before the edit.
    usable: int
    counts: dict[str, ClassCount]  # By class, after the edit.

    def render_blocks(self) -> Blocks:
        yield tabulate_class_counts(self.counts)
        yield f"\n{self.done}. Usable rows: {self.usable:,}, from {self.usable_before:,}."


def apply_label_edit(dataset: Dataset, verdicts: list[Verdict], done: str) -> LabelEditResult:
    before = sum(count.usable for count in dataset.snapshot().count_classes().values())
    dataset.add_verdicts(verdicts)
    counts = dataset.snapshot().count_classes()
    usable = sum(count.usable for count in counts.values())
    return LabelEditResult(done if verdicts else "Nothing to change", before, usable, counts)
