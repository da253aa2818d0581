"""Request errors, and the retry policy."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import aiohttp
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, wait_exponential

from candidate_data.reasons import Reason

Result = TypeVar("Result")
_TRANSIENT_REASONS = (Reason.TIMEOUT, Reason.CONNECTION, Reason.SERVER_ERROR, Reason.THROTTLED)


class FetchError(Exception):
    """`detail` never contains the URL, which may contain the API key."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail
        self.is_transient = reason in _TRANSIENT_REASONS


class HostBackoffError(FetchError):
    """The host is throttling requests. The retry does not count against `max_attempts`."""


class PrivateAddressError(OSError):
    """As an `OSError`, it makes aiohttp try the host's other addresses."""


def classify_exception(error: Exception) -> FetchError:
    if isinstance(error, TimeoutError):
        return FetchError(Reason.TIMEOUT, "the request timed out")
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return FetchError(Reason.CONNECTION, "the TLS certificate is not trusted")
    if isinstance(getattr(error, "os_error", None), PrivateAddressError):
        return FetchError(Reason.PRIVATE_ADDRESS, "the address is private or link-local")
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return FetchError(Reason.CONNECTION, "the host name is unknown")
    if isinstance(error, ValueError):
        return FetchError(Reason.BAD_URL, "not a valid http or https URL")
    return FetchError(Reason.CONNECTION, "the connection failed")


async def retry_with_backoff(
    request: Callable[[], Awaitable[Result]], max_attempts: int, initial_backoff_s: float
) -> Result:
    """Retry `request` after transient errors, with exponential backoff."""
    used_count = 0

    def is_exhausted(state: RetryCallState) -> bool:
        nonlocal used_count
        error = state.outcome.exception() if state.outcome else None
        if isinstance(error, FetchError) and not isinstance(error, HostBackoffError):
            # A timeout counts twice, and exceeding `throttle_timeout_s` is final: both are slow.
            used_count += {Reason.TIMEOUT: 2, Reason.THROTTLED: max_attempts}.get(error.reason, 1)
        return used_count >= max_attempts

    return await AsyncRetrying(
        retry=retry_if_exception(lambda e: isinstance(e, FetchError) and e.is_transient),
        stop=is_exhausted,
        wait=wait_exponential(initial_backoff_s, max=32 * initial_backoff_s),
        reraise=True,
    )(request)
