from dataclasses import dataclass
from typing import Any

from candidate_data.results import Blocks, Result


@dataclass(frozen=True)
class Step:
    name: str
    skipped: bool  # Its earlier result still matched its inputs and settings.
    result: Result


@dataclass(frozen=True)
class RunResult(Result):
    steps: list[Step]
    incomplete: str | None

    def render_blocks(self) -> Blocks:
        for step in self.steps:
            yield f"== {step.name}{': up to date, skipped' if step.skipped else ''}"
            if not step.skipped:
                yield from step.result.render_blocks()

    def to_json(self) -> dict[str, Any]:
        steps = [vars(step) | {"result": step.result.to_json()} for step in self.steps]
        return {"steps": steps, "incomplete": self.incomplete}
