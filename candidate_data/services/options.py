"""Options for HTTP requests and search APIs."""

from typing import TYPE_CHECKING, Self

from pydantic import model_validator

from candidate_data.net.addresses import is_loopback
from candidate_data.options import Options, option
from candidate_data.reasons import MAX_IMAGE_BYTES

if TYPE_CHECKING:
    from yarl import URL

FLICKR_CALLS_PER_HOUR = 3600
# The endpoint, the domain of the official hosts, and their limit of calls per hour.
_SERVICES = {
    "flickr": ("https://api.flickr.com/services/rest/", "flickr.com", FLICKR_CALLS_PER_HOUR),
    "commons": ("https://commons.wikimedia.org/w/api.php", "wikimedia.org", 12_000),
}
_THROTTLE_HELP = "The total backoff, in seconds, for a host that keeps returning 429."


class HttpOptions(Options):
    connections: int = option(16, "Connections to each image host.", gt=0, le=256)
    timeout_s: float = option(30, "The timeout of one download attempt, in seconds.", gt=0)
    patience_s: float = option(120, _THROTTLE_HELP, gt=0)
    max_bytes: int = option(MAX_IMAGE_BYTES, "The largest download.", gt=0, le=MAX_IMAGE_BYTES)
    allow_private: bool = option(False, "Let image URLs reach private and loopback addresses.")


class ServiceOptions(HttpOptions):
    endpoint: str | None = option(None, "Another API address, such as the sandbox's.", "URL")
    calls_per_hour: float = option(FLICKR_CALLS_PER_HOUR, "The rate limit of API calls.", "N", gt=0)
    contact: str | None = option(None, "For the User-Agent. Commons requires it.", "EMAIL|URL")
    patience_s: float = option(3 * 3600, _THROTTLE_HELP, gt=0)  # Flickr blocks for up to an hour.

    @model_validator(mode="after")
    def _check_service(self) -> Self:
        url = self._parse_url()
        if not url.host or not (url.scheme == "https" or (url.scheme == "http" and self.is_local)):
            raise ValueError("--endpoint must be an https URL, or an http URL on loopback")
        _, domain, quota = _SERVICES[self.service]
        if self.is_official and self.calls_per_hour > quota:
            raise ValueError(f"{domain} allows {quota:,} calls an hour; lower --calls-per-hour")
        contact = self.contact or ""
        is_contact = ("@" in contact or "://" in contact) and contact.isprintable()
        if not is_contact and (contact or self.service == "commons"):
            raise ValueError(
                "give your email address or web page with --contact (Wikimedia requires it)"
            )
        return self

    @property
    def service(self) -> str:
        return "flickr"

    @property
    def url(self) -> str:
        return self.endpoint or _SERVICES[self.service][0]

    @property
    def is_official(self) -> bool:
        return f".{self._parse_url().host}".rstrip(".").endswith(f".{_SERVICES[self.service][1]}")

    @property
    def is_local(self) -> bool:
        return is_loopback(self._parse_url().host or "")

    def _parse_url(self) -> "URL":
        from yarl import URL  # The parser that aiohttp uses. `--help` does not need it.

        return URL(self.url)
