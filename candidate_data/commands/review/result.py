from dataclasses import dataclass
from pathlib import Path

from candidate_data.commands.review.verdict_files import VerdictImportCounts
from candidate_data.dataset.sample import NoiseRate
from candidate_data.results import Blocks, Result


@dataclass(frozen=True)
class ReviewResult(Result):
    verdicts: dict[str, int]  # The number of active verdicts, by decision.
    usable_rows: int
    noise_rate: NoiseRate | None  # From the reviewed part of the random sample.
    imported: VerdictImportCounts | None  # With `import_verdicts`.
    exported: Path | None  # With `export_verdicts`.

    def render_blocks(self) -> Blocks:
        if counts := self.imported:
            yield (
                f"Loaded {counts.loaded:,} verdicts; {counts.unchanged:,} were already here, "
                f"{counts.superseded:,} were older than the dataset's, "
                f"{counts.blank:,} rows were blank."
            )
            if counts.superseded:
                yield "To change those, edit their rows in a new `review --export-verdicts FILE`."
            if counts.unmatched:
                yield f"{counts.unmatched:,} name nothing in this dataset, so have no effect yet."
        if self.exported:
            yield f"Wrote {self.exported}"
        verdicts = ", ".join(f"{count:,} {decision}" for decision, count in self.verdicts.items())
        yield f"Verdicts: {verdicts or 'none'}. Usable rows: {self.usable_rows:,}."
        if noise := self.noise_rate:
            yield (
                f"Wrong labels in the random sample of {noise.rows:,}: {noise.share:.1%} "
                f"(95% interval {noise.low:.1%} to {noise.high:.1%})."
            )
