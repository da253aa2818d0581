"""Rate-limited API calls, with retries."""

import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from yarl import URL

from candidate_data.errors import CandidateDataError
from candidate_data.net.client import HttpClient
from candidate_data.net.failures import FetchError, retry_with_backoff
from candidate_data.net.rate_limiter import RateLimiter
from candidate_data.net.transport import Response, UnsuccessfulResponse

Parsed = TypeVar("Parsed")
# At the default rate, this covers an outage of about four minutes.
MAX_ATTEMPTS = 12
MIN_BACKOFF_S = 0.02


class ApiClient:
    def __init__(self, client: HttpClient, endpoint: str, rate_limiter: RateLimiter) -> None:
        self._client = client
        self._has_responded = False
        self.endpoint = endpoint
        self.rate_limiter = rate_limiter
        self.last_request_at = 0.0

    async def call_api(self, query: Mapping[str, str], parse: Callable[[bytes], Parsed]) -> Parsed:
        """`parse` raises a transient `FetchError` to have the call retried."""
        url = str(URL(self.endpoint).update_query(query))

        async def call_once() -> Parsed:
            return parse((await self._client.follow_redirects(url, self._send_request)).body)

        # An endpoint that has never responded is more likely mistyped or offline than overloaded.
        max_attempts = MAX_ATTEMPTS if self._has_responded else MAX_ATTEMPTS // 2
        backoff_s = min(max(self.rate_limiter.interval_s, MIN_BACKOFF_S), 1)
        try:
            parsed = await retry_with_backoff(call_once, max_attempts, backoff_s)
        except FetchError as error:
            raise CandidateDataError(
                f"The search at {URL(self.endpoint).host} failed ({error.detail}). Check the "
                "network and --endpoint, then run the command again; what was collected is kept."
            ) from None
        self._has_responded = True
        return parsed

    async def _send_request(self, url: URL) -> Response | UnsuccessfulResponse:
        # The rate limit comes after the host's backoff, or delayed calls would be sent in a burst.
        await self.rate_limiter.acquire_slot()
        self.last_request_at = time.monotonic()
        return await self._client.transport.send_request(url)


def clean_text(value: object) -> str | None:
    """Untrusted text may contain NUL or a lone surrogate, which cannot be stored."""
    return None if value is None else str(value).replace("\0", "").encode(errors="replace").decode()
