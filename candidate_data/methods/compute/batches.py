"""Batch processing on a thread pool."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from threading import current_thread
from typing import TypeVar

from threadpoolctl import threadpool_limits

Result = TypeVar("Result")
_THREAD_NAME = "batches"


def split_into_slices(row_count: int, batch_size: int) -> list[slice]:
    starts = range(0, row_count, batch_size)
    return [slice(start, min(start + batch_size, row_count)) for start in starts]


def get_thread_count() -> int:
    from numba import config  # Its thread count follows the CPU affinity and NUMBA_NUM_THREADS.

    return config.NUMBA_NUM_THREADS


def map_batches(
    function: Callable[[slice], Result], row_count: int, batch_size: int
) -> Iterator[Result]:
    """Yield `function` of each slice of the rows, in order. It should release the GIL."""
    batches = split_into_slices(row_count, batch_size)
    if current_thread().name.startswith(_THREAD_NAME):  # The outer call already uses every core.
        yield from map(function, batches)
        return
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(get_thread_count(), _THREAD_NAME) as pool:
        yield from pool.map(function, batches)
