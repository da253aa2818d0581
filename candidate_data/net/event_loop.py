"""Running coroutines from synchronous code."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")


def run_async(coroutine: Coroutine[Any, Any, Result]) -> Result:
    """Like `asyncio.run`, but also in a notebook, whose thread already runs a loop."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(coroutine)

    def run() -> Result:
        with asyncio.Runner(loop_factory=lambda: loop):
            return loop.run_until_complete(task)

    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(run)
        try:
            return future.result()
        except KeyboardInterrupt:
            loop.call_soon_threadsafe(task.cancel)  # It commits its progress when cancelled.
            raise


async def run_concurrently(*coroutines: Coroutine[Any, Any, Any]) -> None:
    """The first exception cancels the others, and is raised without an `ExceptionGroup`."""
    try:
        async with asyncio.TaskGroup() as group:
            for coroutine in coroutines:
                group.create_task(coroutine)
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


async def run_workers(run_job: Callable[[Job], Awaitable], jobs: Iterable[Job], count: int) -> None:
    """Start `jobs` in order, at most `count` at a time."""
    remaining_jobs = iter(jobs)

    async def run_jobs() -> None:
        for job in remaining_jobs:
            await run_job(job)

    await run_concurrently(*(run_jobs() for _ in range(count)))
