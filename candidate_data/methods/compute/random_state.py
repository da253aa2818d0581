"""Exclusive use of torch's global random generators. Importing this module imports torch."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_lock = threading.RLock()


@contextmanager
def isolate_random_state(device: torch.device | None = None) -> Iterator[None]:
    """Restores the state of the CPU's generator, and of `device`'s, on exit.

    Layers such as dropout take no generator of their own, so a lock serialises the threads.
    """
    is_cuda = device is not None and device.type == "cuda"
    with _lock, torch.random.fork_rng(devices=[device] if is_cuda else []):
        yield
