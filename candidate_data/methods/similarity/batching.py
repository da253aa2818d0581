"""Progress reports for searches that run in batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from candidate_data.methods.compute.batches import map_batches, split_into_slices
from candidate_data.progress import track_progress

T = TypeVar("T")


def track_batches(label: str, batches: Sequence[slice], results: Iterable[T]) -> Iterator[T]:
    """Yield the lazy `results`, one for each of `batches`, while a progress bar counts rows."""
    with track_progress(label, sum(rows.stop - rows.start for rows in batches)) as bar:
        for rows, result in zip(batches, results, strict=True):
            yield result
            bar.advance(rows.stop - rows.start)


def map_with_progress(
    label: str, function: Callable[[slice], T], row_count: int, batch_size: int
) -> Iterator[T]:
    batches = split_into_slices(row_count, batch_size)
    return track_batches(label, batches, map_batches(function, row_count, batch_size))
