"""Follows redirects, and applies the limits of each host."""

import re
from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from typing import Self, TypeVar

from yarl import URL

from candidate_data.net.failures import FetchError, HostBackoffError, classify_exception
from candidate_data.net.hosts import HostLimiter
from candidate_data.net.transport import (
    HttpConfig,
    Redirect,
    Response,
    ThrottledResponse,
    Transport,
    UnsuccessfulResponse,
)
from candidate_data.reasons import Reason

Result = TypeVar("Result")
MAX_REDIRECTS = 8
_PLACEHOLDER = re.compile(r"/photo_unavailable\w*\.(png|gif|jpg)$")


class HttpClient:
    """Use in `async with`. Its methods make one attempt, and every failure is a `FetchError`."""

    def __init__(self, config: HttpConfig) -> None:
        self.config = config
        self.transport = Transport(config)
        self._get_host_limiter = lru_cache(maxsize=10_000)(partial(HostLimiter, config=config))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.transport.close()

    async def fetch_url(self, url: str) -> Response:
        return await self.follow_redirects(url, self.transport.send_request)

    async def follow_redirects(
        self, url: str, send_request: Callable[[URL], Awaitable[Result | UnsuccessfulResponse]]
    ) -> Result:
        """`send_request` is `transport.send_request`, a wrapper of it, or a remote worker."""
        target = _resolve_url(None, url)
        for _ in range(MAX_REDIRECTS + 1):
            limiter = self._get_host_limiter(target.raw_host)
            async with limiter.acquire_request_slot() as generation:
                response = await send_request(target)
                if isinstance(response, ThrottledResponse):
                    limiter.start_backoff(generation, response.retry_after)
                    raise HostBackoffError(Reason.THROTTLED, "HTTP 429")
            if isinstance(response, FetchError):
                raise response
            if not isinstance(response, Redirect):
                return response
            target = _resolve_url(target, response.location)
        raise FetchError(Reason.BAD_URL, f"more than {MAX_REDIRECTS} redirects")


def _resolve_url(base: URL | None, location: str) -> URL:
    try:
        url = base.join(URL(location)) if base else URL(location.strip())
        if url.scheme not in ("http", "https") or not url.raw_host:
            raise ValueError
    except ValueError as error:
        raise classify_exception(error) from None
    if _PLACEHOLDER.search(url.raw_path):
        raise FetchError(Reason.PLACEHOLDER, 'redirected to a "photo unavailable" image')
    return url
