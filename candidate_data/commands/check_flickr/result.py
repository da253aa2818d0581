from dataclasses import dataclass

from candidate_data.results import Blocks, Result, Table


@dataclass(frozen=True)
class Assumption:
    claim: str
    holds: bool
    seen: str  # The observed value.
    needed: bool = False  # A crawl fails without it. The crawler handles any other violation.


@dataclass(frozen=True)
class CheckFlickrResult(Result):
    assumptions: list[Assumption]
    calls: int  # API calls.
    incomplete: str | None  # Names the needed assumptions that do not hold.

    def render_blocks(self) -> Blocks:
        rows = [
            [a.claim, "yes" if a.holds else "NO" if a.needed else "no (handled)", a.seen]
            for a in self.assumptions
        ]
        yield Table(["assumption", "holds", "seen"], rows)
