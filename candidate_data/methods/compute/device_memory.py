"""Handling of GPU out-of-memory errors. Importing this module imports torch."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import Tensor

from candidate_data.errors import CandidateDataError

Result = TypeVar("Result")

# MPS, cuBLAS and cuDNN report a failed allocation as a plain RuntimeError.
_OUT_OF_MEMORY_MESSAGES = ("out of memory", "_ALLOC_FAILED", "unable to find an engine")


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, RuntimeError) and (
        isinstance(error, torch.OutOfMemoryError)
        or any(message in str(error) for message in _OUT_OF_MEMORY_MESSAGES)
    )


def get_available_bytes(device: torch.device) -> int:
    """What this process can still allocate on a CUDA device, within its memory fraction."""
    free_bytes, total_bytes = torch.cuda.mem_get_info(device)
    limit_bytes = min(
        free_bytes + torch.cuda.memory_reserved(device),
        int(torch.cuda.get_per_process_memory_fraction(device.index) * total_bytes),
    )
    return max(limit_bytes - torch.cuda.memory_allocated(device), 0)


@contextmanager
def explain_out_of_memory(remedy: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise CandidateDataError(f"The GPU is out of memory. {remedy}") from None


class MicroBatcher:
    """Finds how many rows fit in device memory at once, by halving after each failure."""

    def __init__(self, min_size: int = 1) -> None:
        self.size = sys.maxsize
        self._min_size = min_size

    def count_parts(self, row_count: int) -> int:
        return -(-row_count // self.size)

    def retry_until_fit(self, function: Callable[[], Result], row_count: int) -> Result:
        """Call `function`, which splits `row_count` rows by `count_parts`, until it fits."""
        while True:
            try:
                return function()
            except RuntimeError as error:
                failed_size = min(self.size, row_count)
                if not is_out_of_memory(error) or failed_size <= self._min_size:
                    raise
            # Outside the handler, whose traceback keeps the failed attempt's tensors alive.
            gc.collect()
            torch.cuda.empty_cache()
            self.size = max(-(-failed_size // 2), self._min_size)

    def apply_in_parts(self, function: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
        """`function(batch)`, for a function that treats each row independently."""

        def apply_to_parts() -> Tensor:
            parts = batch.tensor_split(self.count_parts(len(batch)))
            return torch.cat([function(part) for part in parts])

        with explain_out_of_memory("Free memory, or use a smaller model or --device cpu."):
            return self.retry_until_fit(apply_to_parts, len(batch))
