"""Spaces API calls evenly."""

import asyncio
import os
import time
from pathlib import Path

from aiolimiter import AsyncLimiter

# Network jitter can make calls arrive closer together than they were sent.
INTERVAL_MARGIN = 1.01


class RateLimiter:
    """The mtime of `timestamp_path` is the last call, so that all processes share the quota."""

    def __init__(self, calls_per_hour: float, timestamp_path: Path) -> None:
        self.interval_s = INTERVAL_MARGIN * 3600 / calls_per_hour
        self.call_count = 0
        self._limiter = AsyncLimiter(1, self.interval_s)
        self._timestamp_path = timestamp_path
        if not timestamp_path.exists():
            timestamp_path.parent.mkdir(parents=True, exist_ok=True)
            timestamp_path.touch()
            os.utime(timestamp_path, (0, 0))

    async def acquire_slot(self) -> None:
        await self._limiter.acquire()
        path = self._timestamp_path
        while 0 <= (elapsed_s := time.time() - path.stat().st_mtime) < self.interval_s:
            await asyncio.sleep(self.interval_s - elapsed_s)
        os.utime(path, (time.time(),) * 2)
        self.call_count += 1
