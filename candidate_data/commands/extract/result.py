from dataclasses import dataclass

from candidate_data.results import Blocks, Result, Table


@dataclass(frozen=True)
class ExtractResult(Result):
    """The counts cover all of the dataset's Tiny Images rows, except `added`."""

    found: int
    kept: int
    rejected: dict[str, int]  # By reason.
    added: int  # By this run.
    up_to_date: bool  # Whether this run added nothing.
    classes: dict[str, int]  # The kept rows of each class.
    missing_keywords: list[str]  # Those that Tiny Images lacks.

    def render_blocks(self) -> Blocks:
        yield Table(["class", "kept"], self.classes.items())
        rejected = "".join(f", {count:,} {reason}" for reason, count in self.rejected.items())
        yield f"\n{self.found:,} rows: {self.kept:,} kept{rejected}. {self.added:,} are new."
