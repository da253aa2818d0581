"""Runs tasks in this process, or on the cluster that `on_ray` has connected to."""

import shutil
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")
AsyncWorker = Callable[..., Awaitable[Any]]


class Cluster(Protocol):
    """Functions are pickled, must use absolute paths, and run again if a worker dies."""

    def map(
        self, work: Callable[[Task], Result], tasks: Sequence[Task], device: str
    ) -> Iterator[Result]:
        """Yield results in order. A worker unpickles `work` once, so `work` may cache state.

        `device` is the device name that `work` resolves; "cpu" if it needs no GPU.
        """

    def start_workers(self, factory: Callable[[], AsyncWorker]) -> AsyncWorker:
        """Call `factory` in an event loop on each worker, and distribute calls round-robin."""


_cluster_stack: list[Cluster] = []


def get_current_cluster() -> Cluster | None:
    return _cluster_stack[-1] if _cluster_stack else None


@contextmanager
def use_cluster(cluster: Cluster) -> Iterator[None]:
    _cluster_stack.append(cluster)
    try:
        yield
    finally:
        _cluster_stack.pop()


def has_nvidia_driver() -> bool:
    """Imports neither torch nor CUDA."""
    return shutil.which("nvidia-smi") is not None


def map_tasks(
    work: Callable[[Task], Result], tasks: Sequence[Task], device: str = "cpu"
) -> Iterator[Result]:
    cluster = get_current_cluster()
    return cluster.map(work, tasks, device) if cluster else map(work, tasks)
