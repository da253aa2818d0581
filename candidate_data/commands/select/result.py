from dataclasses import dataclass

from candidate_data.results import Blocks, Result, Table


@dataclass(frozen=True)
class SelectResult(Result):
    ids: list[str]  # In the order selected.
    source_ids: list[str]  # In the same order.
    strategy: str
    pool: str  # unlabelled or unverified.
    pool_rows: int  # Duplicates count once.
    labelled_rows: int
    up_to_date: bool  # Whether the stored selection was reused.

    def render_blocks(self) -> Blocks:
        yield Table(["id", "source_id"], zip(self.ids, self.source_ids, strict=True))
        yield (
            f"\nSelected {len(self.ids):,} of {self.pool_rows:,} {self.pool} rows, given "
            f"{self.labelled_rows:,} labelled. Next: label them in `review`."
        )
