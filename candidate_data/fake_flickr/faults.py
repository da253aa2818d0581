"""The known faults of the real services, each of which can be enabled by name."""

import hashlib
from collections.abc import Iterable
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from candidate_data.errors import InputError

OverflowPage = Literal["first", "last", "empty"]
_DOWNLOAD_FAULTS = ("gone", "placeholder", "html", "truncated", "opt_out", "drip", "reset")


class Faults(BaseModel):
    """The defaults are Flickr as documented. A float is a fraction of photos or of requests."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    seed: int = 0  # Selects the affected photos and requests.
    cap: int = Field(default=4000, gt=0)  # The reachable results of a search.
    page_size: int = Field(default=500, gt=0)  # The largest page.
    past_cap: OverflowPage = "last"  # The page that is returned past the cap.
    past_end: OverflowPage = "empty"  # The page that is returned past the end of a small result.
    hidden: float = 0  # Photos that are counted but never listed, which shortens pages.
    empty_pages: float = 0  # Responses with the correct total and no rows.
    empty_results: float = 0  # Responses with a total of 0; never twice in a row for one query.
    total_factor: float = 1  # The reported total, as a multiple of the true one.
    odd_types: bool = False  # Totals as strings, "" or null; NUL in text; the year 0000.
    unstable: float = 0  # Rows that move between calls, so pages repeat some and skip others.
    disorder: bool = False  # Rows are only approximately in upload order.
    widen_s: int = 0  # Added to both ends of each date window.
    late_rows: bool = False  # The first page also has a photo uploaded after the window.
    repeated_rows: float = 0  # Rows that are listed twice.
    wide_omits: float = 0  # Photos omitted, and not counted, in any search that exceeds the cap.
    autotags: float = 0  # Photos that match a search but lack the tag.
    api_errors: float = 0  # Calls that give a transient error code, 429, 5xx, a reset or bad JSON.
    revoke_after: int | None = None  # The key expires after this many calls.
    quota: int | None = None  # The key is disabled after more than this many calls in an hour.
    gone: float = 0  # Images that give 404 or 410.
    placeholder: float = 0  # Images that redirect to a valid "photo unavailable" PNG.
    html: float = 0  # Images that are an HTML page with the content type image/jpeg.
    truncated: float = 0  # Images of which only the first half is sent.
    opt_out: float = 0  # Images served with X-Robots-Tag: noai.
    drip: float = 0  # Images that are sent at one byte a second, without end.
    reset: float = 0  # Images whose connection is always reset.
    image_errors: float = 0  # Image requests that give 503.
    chunked: bool = False  # Images are sent without Content-Length.
    throttle_after: int | None = None  # After each N images: 429, without Retry-After.
    throttle_s: float = 0.5  # The duration of that block, from the latest request.
    split_batches: bool = False  # Commons splits a batch over two responses.
    not_images: float = 0  # Commons files that are sounds. Their thumbnail is an icon.

    @classmethod
    def from_switches(cls, switches: Iterable[str]) -> Self:
        """Read `NAME`, `NAME=VALUE` or `all`; a bare name takes its value from `all`."""
        values: dict[str, object] = {}
        for switch in switches:
            name, _, value = switch.partition("=")
            name = name.replace("-", "_")
            values |= _TYPICAL if name == "all" else {name: value or _TYPICAL.get(name)}
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            raise InputError(
                f"Cannot use the fault '{name}': {error.errors()[0]['msg']}. "
                f"Give all, or NAME=VALUE with one of: {', '.join(cls.model_fields)}."
            ) from None

    def affects_photo(self, fault: str, photo: int) -> bool:
        """The result depends only on `seed`, `fault` and `photo`."""
        fraction: float = getattr(self, fault)
        if not fraction:
            return False
        digest = hashlib.blake2b(f"{self.seed} {fault} {photo}".encode(), digest_size=4).digest()
        return int.from_bytes(digest) < fraction * 2**32

    def get_download_fault(self, photo: int) -> str | None:
        return next((fault for fault in _DOWNLOAD_FAULTS if self.affects_photo(fault, photo)), None)


_TYPICAL: dict[str, object] = {
    "past_cap": "first",
    "past_end": "last",
    "total_factor": 1.05,
    "widen_s": 300,
    "throttle_after": 2000,
    **dict.fromkeys(("odd_types", "disorder", "late_rows", "chunked", "split_batches"), True),
    **dict.fromkeys(("empty_pages", "empty_results", "api_errors", "wide_omits"), 0.05),
    **dict.fromkeys(("hidden", "unstable", "repeated_rows", "autotags", "image_errors"), 0.02),
    **dict.fromkeys(("gone", "placeholder", "html", "truncated", "opt_out"), 0.01),
    "not_images": 0.01,
    **dict.fromkeys(("drip", "reset"), 0.001),
}
