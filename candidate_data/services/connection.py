"""HTTP clients for a search service's API and for image hosts."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from yarl import URL

from candidate_data.dataset import compute_fingerprint
from candidate_data.errors import InputError
from candidate_data.net.addresses import is_loopback, is_public
from candidate_data.net.client import HttpClient
from candidate_data.net.rate_limiter import RateLimiter
from candidate_data.net.transport import USER_AGENT, HttpConfig
from candidate_data.services.api_client import ApiClient
from candidate_data.services.options import HttpOptions, ServiceOptions
from candidate_data.settings import get_user_cache_directory

MAX_RESPONSE_BYTES = 32 * 2**20
SEARCH_TIMEOUT_S = 60
# Wikimedia's robot policy.
COMMONS_CONNECTIONS = 2
COMMONS_BYTES_PER_S = 25_000_000 // 8


def get_api_key(options: ServiceOptions) -> str:
    key = os.environ.get("FLICKR_API_KEY", "").strip()
    if not key and options.service == "flickr" and not options.is_local:
        raise InputError(
            "FLICKR_API_KEY is not set. Get a key at flickr.com/services/apps/create, or use "
            "--source commons or `sandbox`, which need none."
        )
    return key or "sandbox-key"


@asynccontextmanager
async def open_api_client(options: ServiceOptions) -> AsyncIterator[ApiClient]:
    config = HttpConfig(MAX_RESPONSE_BYTES, SEARCH_TIMEOUT_S, options.patience_s)
    config.user_agent, config.address_filter = _format_user_agent(options), None
    host_key = compute_fingerprint(URL(options.url).authority)
    timestamp_path = get_user_cache_directory() / "last-call" / host_key
    async with HttpClient(config) as client:
        yield ApiClient(client, options.url, RateLimiter(options.calls_per_hour, timestamp_path))


def make_image_client(options: HttpOptions) -> HttpClient:
    config = HttpConfig(
        options.max_bytes, options.timeout_s, options.patience_s, options.connections
    )
    if isinstance(options, ServiceOptions):
        config.user_agent = _format_user_agent(options)
        if options.service == "commons":
            config.connections_per_host = COMMONS_CONNECTIONS
            config.bytes_per_s = COMMONS_BYTES_PER_S
        if options.is_local:
            config.address_filter = _is_public_or_loopback
    if options.allow_private:
        config.address_filter = None
    return HttpClient(config)


def _format_user_agent(options: ServiceOptions) -> str:
    return f"{USER_AGENT[:-1]}; {options.contact})" if options.contact else USER_AGENT


def _is_public_or_loopback(host: str, _port: int) -> bool:
    return is_public(host) or is_loopback(host)
