"""`on_ray`: downloads, embeddings and overlap searches on a Ray cluster with shared storage."""

import logging
import os
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any

from candidate_data.errors import CandidateDataError, InputError
from candidate_data.execution import AsyncWorker, Result, Task, use_cluster

MAX_RETRIES = 5
MAX_CONCURRENT_CALLS = 1000
GPUS_PER_TASK = 0.5  # One task decodes images while the other computes.

_function_cache: dict[str, Callable[[Any], Any]] = {}  # A worker's last unpickled function.


@contextmanager
def on_ray(address: str) -> Iterator[None]:
    """Inside this block, downloads, embeddings and searches run on the Ray cluster at `address`."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
    except ImportError:
        raise InputError("--ray needs Ray. Install candidate-data with its `ray` extra.") from None
    owns_connection = not ray.is_initialized()
    try:
        if owns_connection:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise CandidateDataError(f"Cannot connect to Ray at {address}: {error}") from None
    try:
        with use_cluster(_RayCluster(ray)):
            yield
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None)
        if isinstance(cause, CandidateDataError | OSError):
            raise cause from None
        if cause is not None:
            raise
        raise CandidateDataError(
            f"The Ray cluster failed ({type(error).__name__}). Finished work is kept; check the "
            "cluster and run the command again."
        ) from None
    finally:
        if owns_connection:
            ray.shutdown()


class _RayCluster:
    def __init__(self, ray: Any) -> None:
        self._ray = ray

    @property
    def _cpu_count(self) -> int:
        return max(int(self._ray.cluster_resources().get("CPU", 1)), 1)

    def map(
        self, work: Callable[[Task], Result], tasks: Sequence[Task], device: str
    ) -> Iterator[Result]:
        # Ray shows every GPU to a task that requests none, and all would load onto the first.
        has_gpus = self._ray.cluster_resources().get("GPU", 0) > 0
        remote = self._ray.remote(
            num_gpus=GPUS_PER_TASK if has_gpus and device.strip().lower() != "cpu" else 0,
            max_calls=0,  # By default a GPU worker exits after each task, and loses its model.
            max_retries=MAX_RETRIES,
            scheduling_strategy="SPREAD",
        )(_run_task)
        # Inside a list, Ray passes the reference itself, and the worker fetches it only once.
        function_refs, key = [self._ray.put(work)], uuid.uuid4().hex
        max_in_flight = 2 * self._cpu_count
        running: deque[Any] = deque()
        for task in tasks:
            running.append(remote.remote(key, function_refs, task))
            if len(running) > max_in_flight:
                yield self._ray.get(running.popleft())
        while running:
            yield self._ray.get(running.popleft())

    def start_workers(self, factory: Callable[[], AsyncWorker]) -> AsyncWorker:
        actor = self._ray.remote(
            num_cpus=0,  # Otherwise it could wait for the CPUs of a failed node.
            max_restarts=-1,
            max_task_retries=MAX_RETRIES,
            max_concurrency=MAX_CONCURRENT_CALLS,
            scheduling_strategy="SPREAD",
        )(_WorkerActor)
        actors = cycle([actor.remote(factory) for _ in range(self._cpu_count)])

        async def call(*arguments: Any) -> Any:
            return await next(actors).call.remote(*arguments)

        return call


def _run_task(key: str, function_refs: list[Any], task: Any) -> Any:
    import ray

    if key not in _function_cache:
        _function_cache.clear()
        _function_cache[key] = ray.get(function_refs[0])
    return _function_cache[key](task)


class _WorkerActor:
    def __init__(self, factory: Callable[[], AsyncWorker]) -> None:
        self._factory = factory
        self._worker: AsyncWorker | None = None

    async def call(self, *arguments: Any) -> Any:
        self._worker = self._worker or self._factory()
        return await self._worker(*arguments)
