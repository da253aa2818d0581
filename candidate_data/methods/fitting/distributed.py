"""Collective operations over the processes of `torchrun`. Without it, they do nothing."""

import gc
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
from torch import Tensor, distributed

# The other ranks wait while rank 0 checks for overlaps and fills the caches.
COLLECTIVE_TIMEOUT = timedelta(hours=12)


def get_world_size() -> int:
    return distributed.get_world_size() if _is_initialized() else 1


def get_rank() -> int:
    return distributed.get_rank() if _is_initialized() else 0


def _is_initialized() -> bool:
    return distributed.is_available() and distributed.is_initialized()


@contextmanager
def join_process_group(device: torch.device) -> Iterator[None]:
    """Join the group that `torchrun` describes in the environment, if there is one."""
    if _is_initialized() or int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield
        return
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, timeout=COLLECTIVE_TIMEOUT)
    try:
        yield
    finally:
        distributed.destroy_process_group()
        # Gloo's threads need the GIL to free their last tensors, and abort if Python exits first.
        gc.collect()
        time.sleep(0.5)


def all_reduce_sum(tensor: Tensor) -> Tensor:
    """Replace `tensor` by its sum over the ranks, and return it."""
    if _is_initialized():
        distributed.all_reduce(tensor)
    return tensor


def broadcast_tensors(tensors: Iterable[Tensor]) -> None:
    if _is_initialized():
        for tensor in tensors:
            distributed.broadcast(tensor, src=0)


def wait_for_all_ranks() -> None:
    all_reduce_sum(torch.zeros(1))


def is_equal_on_all_ranks(value: bytes) -> bool:
    """Whether every rank passed the same `value`. Its length must be equal on all ranks."""
    local_value = torch.tensor(list(value))
    rank_zero_value = local_value.clone()
    broadcast_tensors([rank_zero_value])
    return not all_reduce_sum((local_value != rank_zero_value).sum()).item()


@contextmanager
def run_rank_zero_first() -> Iterator[None]:
    """Rank 0 runs the block first, so that the other ranks read its cached results."""
    if get_rank() > 0:
        wait_for_all_ranks()
    yield
    if get_rank() == 0:
        wait_for_all_ranks()
