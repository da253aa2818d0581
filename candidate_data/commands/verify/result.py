from dataclasses import dataclass

from candidate_data.results import Blocks, Result


@dataclass(frozen=True)
class VerifyResult(Result):
    files: int  # The number of files with a checksum.
    damaged: dict[str, str]  # The problem of each damaged file, by path.
    incomplete: str | None  # The remedy; None if no file is damaged.

    def render_blocks(self) -> Blocks:
        yield from (f"{path}: {problem}" for path, problem in self.damaged.items())
        yield f"Checked {self.files:,} files: {len(self.damaged):,} damaged."
