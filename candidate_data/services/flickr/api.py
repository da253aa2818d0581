"""Calls flickr.photos.search, and validates each response."""

import asyncio
import json
import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

from candidate_data.errors import CandidateDataError
from candidate_data.net.failures import FetchError
from candidate_data.net.transport import USER_AGENT
from candidate_data.reasons import Reason
from candidate_data.services.api_client import ApiClient, clean_text
from candidate_data.services.licenses import FLICKR_LICENSES, is_license_allowed
from candidate_data.services.protocol import Photo, Window

NOTICE = "This product uses the Flickr API but is not endorsed or certified by SmugMug, Inc."
PAGE_SIZE = 500
RESULT_CAP = 4000
# Smallest first. The square sizes are left out: how Flickr crops them is not documented.
SIZES = ("t", "s", "n", "m", "z", "c", "l", "o")
EXTRAS = ",".join(("tags", "license", "date_upload", *(f"url_{size}" for size in SIZES)))
_SIZE_FIELDS = [(f"url_{size}", f"width_{size}", f"height_{size}") for size in SIZES]
_LICENSE_NAMES = {str(number): name for number, name in enumerate(FLICKR_LICENSES)}
_INVALID_KEY_CODE = 100
_TRANSIENT_CODES = (0, 10, 105, 201)
# What reading a field of a malformed response can raise.
_PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError)


class InvalidKeyError(CandidateDataError):
    def __str__(self) -> str:
        return (
            f"Flickr refused the API key ({self.args[0]}). Put a valid key in FLICKR_API_KEY and "
            "run the command again; what was collected is kept."
        )


class Page(NamedTuple):
    total: int
    size: int
    photos: list[Photo]

    @property
    def photo_ids(self) -> set[str]:
        return {photo.id for photo in self.photos}


class FlickrApi:
    def __init__(self, client: ApiClient, key: str, size: int, licenses: tuple[str, ...]) -> None:
        self._client = client
        self._key = key
        self._size = size
        self._licenses = licenses
        self.license_ids = [
            n for n, name in _LICENSE_NAMES.items() if is_license_allowed(name, licenses)
        ]

    async def check_key(self) -> None:
        await self._client.rate_limiter.acquire_slot()
        if await asyncio.to_thread(self._is_key_invalid):
            raise InvalidKeyError(f"error {_INVALID_KEY_CODE}")

    def _is_key_invalid(self) -> bool:
        import flickrapi
        import requests

        for name in ("flickrapi", "oauthlib", "requests_oauthlib"):  # They log the key.
            logging.getLogger(name).setLevel(logging.CRITICAL)
        flickr = flickrapi.FlickrAPI(
            self._key, "", format="parsed-json", store_token=False, timeout=30
        )
        flickr.REST_URL = self._client.endpoint
        with requests.Session() as flickr.flickr_oauth.session:
            flickr.flickr_oauth.session.headers["User-Agent"] = USER_AGENT
            flickr.flickr_oauth.session.trust_env = False  # No proxy, as for all other calls.
            try:
                flickr.test.echo(api_key=self._key)
            except (flickrapi.FlickrError, OSError, *_PARSE_ERRORS) as error:
                # Any other error is left to the search, which retries and reports it.
                return getattr(error, "code", None) == _INVALID_KEY_CODE
        return False

    async def fetch_page(self, tag: str, window: Window, number: int, **overrides: str) -> Page:
        query = {
            "method": "flickr.photos.search",
            "api_key": self._key,
            "format": "json",
            "nojsoncallback": "1",
            "tags": tag,
            "min_upload_date": str(max(window.first, 1)),  # Zero might be read as "not given".
            "max_upload_date": str(window.last),
            "sort": "date-posted-desc",
            "media": "photos",
            "extras": EXTRAS,
            "per_page": str(PAGE_SIZE),
            "page": str(number),
        }
        if self._licenses:
            query["license"] = ",".join(self.license_ids)
        page = await self._client.call_api(query | overrides, self._parse_response)
        photos = [self._parse_photo(row, tag, window) for row in page["photo"]]
        total, size = _parse_int(page.get("total")), _parse_int(page.get("perpage"))
        return Page(total, size or PAGE_SIZE, photos)

    def _parse_response(self, body: bytes) -> dict[str, Any]:
        try:
            response = json.loads(body.decode(errors="replace"), strict=False)
            if response["stat"] == "ok":
                rows = response["photos"].setdefault("photo", [])
                if isinstance(rows, list) and all(str(row["id"]).isalnum() for row in rows):
                    return response["photos"]
            code = int(response["code"])
        except (*_PARSE_ERRORS, OverflowError, RecursionError):
            raise FetchError(Reason.SERVER_ERROR, "the response is not a Flickr result") from None
        message = f"error {code}: {response.get('message')}".replace(self._key or "[key]", "[key]")
        if code == _INVALID_KEY_CODE:
            raise InvalidKeyError(message)
        reason = Reason.SERVER_ERROR if code in _TRANSIENT_CODES else Reason.REFUSED
        raise FetchError(reason, message)

    def _parse_photo(self, row: Mapping[str, Any], tag: str, window: Window) -> Photo:
        license_name = _LICENSE_NAMES.get(str(row.get("license")))
        upload_time = _parse_int(row.get("dateupload"))
        url, owner = _select_image_url(row, self._size), clean_text(row.get("owner"))
        reason = None
        if not upload_time:
            reason, upload_time = Reason.NO_DATE, window.last
        elif tag not in str(row.get("tags")).lower().split():
            reason = Reason.WRONG_TAG
        elif not is_license_allowed(license_name, self._licenses):
            reason = Reason.LICENSE
        elif url is None:
            reason = Reason.MISSING
        page_url = f"https://www.flickr.com/photos/{owner}/{row['id']}"
        title = clean_text(row.get("title"))
        return Photo(str(row["id"]), upload_time, reason, url, page_url, owner, license_name, title)


def _select_image_url(row: Mapping[str, Any], size: int) -> str | None:
    """The smallest size whose short side is at least `size`, else the largest."""
    largest_url, largest_side = None, -1
    for url, width, height in _SIZE_FIELDS:
        if row.get(url):
            side = min(_parse_int(row.get(width)), _parse_int(row.get(height)))
            if side >= size:
                return clean_text(row[url])
            if side > largest_side:
                largest_url, largest_side = row[url], side
    return clean_text(largest_url)


def _parse_int(value: object) -> int:
    """Flickr encodes integers as 7, "7", "" or null."""
    text = str(value)
    return int(text) if text.isdecimal() and len(text) < 12 else 0
