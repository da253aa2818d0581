"""Sends one GET request, with connection reuse, a timeout and a size limit."""

import asyncio
import re
import socket
import ssl
import time
from dataclasses import dataclass

import aiohttp
import certifi
from aiohttp.abc import AbstractResolver
from aiolimiter import AsyncLimiter
from yarl import URL

from candidate_data import __version__
from candidate_data.net.addresses import AddressFilter, is_public
from candidate_data.net.failures import FetchError, PrivateAddressError, classify_exception
from candidate_data.reasons import Reason

AGENT_NAME = "candidate-data"
USER_AGENT = f"{AGENT_NAME}/{__version__} (collects images for machine-learning datasets)"
# Each idle connection holds a file descriptor, and a URL table can name thousands of hosts a
# minute, so connections are kept alive for only this many hosts at a time.
MAX_KEEP_ALIVE_HOSTS = 32
KEEP_ALIVE_S = 15
_REDIRECT_STATUSES = (301, 302, 303, 307, 308)
_OPT_OUT_DIRECTIVES = {"noai", "noimageai", "noindex", "noimageindex", "none"}
_AGENT_PREFIX = re.compile(r"(?!max-|unavailable_after)([\w-]+)\s*:(.*)")


@dataclass
class HttpConfig:
    max_bytes: int
    timeout_s: float = 30
    throttle_timeout_s: float = 120  # The total backoff for a host that keeps returning 429.
    connections_per_host: int = 16
    bytes_per_s: int | None = None
    user_agent: str = USER_AGENT
    address_filter: AddressFilter | None = is_public  # None allows every address.
    resolver: AbstractResolver | None = None


@dataclass(frozen=True, slots=True)
class Response:
    body: bytes
    robots_tags: list[str]

    @property
    def opted_out(self) -> bool:
        """Whether X-Robots-Tag has an opt-out directive for all agents or for `AGENT_NAME`."""
        for header in self.robots_tags:
            agent = AGENT_NAME
            for directive in header.lower().split(","):
                if match := _AGENT_PREFIX.fullmatch(directive.strip()):
                    agent, directive = match.groups()
                if agent == AGENT_NAME and directive.strip() in _OPT_OUT_DIRECTIVES:
                    return True
        return False


@dataclass(frozen=True, slots=True)
class Redirect:
    location: str


@dataclass(frozen=True, slots=True)
class ThrottledResponse:
    retry_after: str | None


# These are returned, not raised, so that a remote worker can pass them back.
UnsuccessfulResponse = Redirect | ThrottledResponse | FetchError


class Transport:
    def __init__(self, config: HttpConfig) -> None:
        self._config = config
        ssl_context = ssl.create_default_context()
        ssl_context.load_verify_locations(certifi.where())  # python.org's macOS builds lack CAs.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0,
                keepalive_timeout=KEEP_ALIVE_S,
                ssl=ssl_context,
                resolver=config.resolver,
                socket_factory=self._open_socket,
            ),
            headers={"User-Agent": config.user_agent},
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None),
            read_bufsize=2**20,
        )
        self._byte_limiter = AsyncLimiter(config.bytes_per_s, 1) if config.bytes_per_s else None
        self._keep_alive_expiry: dict[str, float] = {}  # By host, in order of expiry.

    async def close(self) -> None:
        await self._session.close()

    async def send_request(self, url: URL) -> Response | UnsuccessfulResponse:
        headers = None if self._reserve_keep_alive(url.raw_authority) else {"Connection": "close"}
        try:
            async with (
                asyncio.timeout(self._config.timeout_s),
                self._session.get(url, headers=headers, allow_redirects=False) as response,
            ):
                if response.status == 200:
                    return await self._read_body(response)
                return _classify_response(response)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return classify_exception(error)

    def _open_socket(self, target: aiohttp.AddrInfoType) -> socket.socket:
        """Filter the resolved address, which neither a redirect nor DNS rebinding can bypass."""
        family, socket_type, protocol, _, (host, port, *_) = target
        if self._config.address_filter and not self._config.address_filter(str(host), int(port)):
            raise PrivateAddressError
        return socket.socket(family, socket_type, protocol)

    def _reserve_keep_alive(self, host: str) -> bool:
        expiry, now = self._keep_alive_expiry, time.monotonic()
        if not expiry.pop(host, None) and len(expiry) >= MAX_KEEP_ALIVE_HOSTS:
            oldest_host = next(iter(expiry))
            if expiry[oldest_host] > now:
                return False
            del expiry[oldest_host]
        expiry[host] = now + KEEP_ALIVE_S
        return True

    async def _read_body(self, response: aiohttp.ClientResponse) -> Response | FetchError:
        max_bytes, received_bytes = self._config.max_bytes, 0
        chunks: list[bytes] = []
        while max(received_bytes, response.content_length or 0) <= max_bytes:
            if response.content.at_eof() or not (chunk := await response.content.readany()):
                return Response(b"".join(chunks), response.headers.getall("X-Robots-Tag", []))
            chunks.append(chunk)
            received_bytes += len(chunk)
            if self._byte_limiter:
                await self._byte_limiter.acquire(min(len(chunk), self._byte_limiter.max_rate))
        return FetchError(Reason.TOO_LARGE, f"the response exceeds {max_bytes:,} bytes")


def _classify_response(response: aiohttp.ClientResponse) -> UnsuccessfulResponse:
    status, headers = response.status, response.headers
    if status in _REDIRECT_STATUSES and "Location" in headers:
        return Redirect(headers["Location"])
    if status == 429 or (status == 503 and "Retry-After" in headers):
        return ThrottledResponse(headers.get("Retry-After"))
    if status in (404, 410):
        return FetchError(Reason.GONE, f"HTTP {status}")
    is_transient = status >= 500 or status in (408, 425)
    return FetchError(Reason.SERVER_ERROR if is_transient else Reason.REFUSED, f"HTTP {status}")
