"""The connection limit and backoff of one host, shared by all requests to it."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from email.utils import parsedate_to_datetime

from candidate_data.net.failures import FetchError
from candidate_data.net.transport import HttpConfig
from candidate_data.reasons import Reason

INITIAL_BACKOFF_S = 1.0
MIN_LOGGED_BACKOFF_S = 4.0

log = logging.getLogger(__name__)


class HostLimiter:
    """After a 429 all requests wait, then one probes the host: each retry may extend a block."""

    def __init__(self, host: str, config: HttpConfig) -> None:
        self._host = host
        self._throttle_timeout_s = config.throttle_timeout_s
        self._slots = asyncio.Semaphore(config.connections_per_host)
        self._probe_lock = asyncio.Lock()
        self._generation = 0  # The number of backoffs so far.
        self._backoff_s = self._total_backoff_s = 0.0  # Both are 0 unless the host is throttling.
        self._resume_at = 0.0

    @asynccontextmanager
    async def acquire_request_slot(self) -> AsyncIterator[int]:
        """Yields the `generation` argument of `start_backoff`."""
        async with self._slots:
            if self._backoff_s:
                async with self._probe_lock:
                    if self._backoff_s:
                        await self._wait_for_backoff()
                        generation = self._generation
                        try:
                            yield generation
                        finally:
                            if generation == self._generation:
                                self._backoff_s = self._total_backoff_s = 0
                        return
            yield self._generation

    def start_backoff(self, generation: int, retry_after: str | None) -> None:
        if generation != self._generation:  # The request was in flight when the backoff began.
            return
        backoff_s = max(2 * self._backoff_s, INITIAL_BACKOFF_S, _parse_retry_after(retry_after))
        self._generation += 1
        self._total_backoff_s += backoff_s
        self._backoff_s, self._resume_at = backoff_s, time.monotonic() + backoff_s
        if backoff_s >= MIN_LOGGED_BACKOFF_S and self._total_backoff_s <= self._throttle_timeout_s:
            log.info("%s is throttling; backing off for %.0f s.", self._host, backoff_s)

    async def _wait_for_backoff(self) -> None:
        total_s, timeout_s = self._total_backoff_s, self._throttle_timeout_s
        if total_s > timeout_s:
            detail = f"backoff totals {total_s:,.0f} s, above patience_s={timeout_s:g}"
            raise FetchError(Reason.THROTTLED, detail)
        await asyncio.sleep(self._resume_at - time.monotonic())


def _parse_retry_after(retry_after: str | None) -> float:
    if retry_after and retry_after.isdecimal():
        return float(retry_after)
    try:
        return parsedate_to_datetime(retry_after or "").timestamp() - time.time()
    except ValueError:
        return 0
