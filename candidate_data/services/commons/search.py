"""Wikimedia Commons: a keyword is a search, or a category if it starts with `Category:`."""

import asyncio
import html
import json
import re
import time
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from pydantic import AliasPath, AwareDatetime, BaseModel, Field, ValidationError

from candidate_data.net.failures import FetchError
from candidate_data.reasons import Reason
from candidate_data.services.api_client import ApiClient, clean_text
from candidate_data.services.licenses import is_license_allowed
from candidate_data.services.protocol import DAY_S, Photo, Window, WindowQuery, WindowResult

PAGE_SIZE = 50  # Commons makes no more thumbnails than this in one call.
RESULT_CAP = 10_000
SLOW_CALL_S, SLOW_CALL_DELAY_S = 1, 5  # Wikimedia's robot policy.
THUMBNAIL_WIDTHS = (60, 120, 250, 330, 500, 960, 1280, 1920, 3840)
MAX_ASPECT_RATIO = 1.95

_PAST_CAP_CODE = "cirrussearch-offset-too-large"
_TRANSIENT_CODES = "maxlag|ratelimited|readonly|internal_api_error|cirrussearch-(too|back)"
_CATEGORY_PREFIX = "Category:"


class _MetadataField(BaseModel):
    value: Any = ""

    def to_text(self) -> str | None:
        return clean_text(html.unescape(re.sub("<[^<>]*>", "", str(self.value))).strip())


class _ImageInfo(BaseModel):
    url: str | None = None
    thumburl: str | None = None
    descriptionurl: str | None = None
    mime: str = "image/"
    timestamp: AwareDatetime | None = None
    extmetadata: dict[str, _MetadataField] | tuple[()] = ()  # PHP writes an empty object as [].


class _Page(BaseModel):
    pageid: int
    title: str | None = None
    imageinfo: list[_ImageInfo] = []


class _Response(BaseModel):
    error: str | None = Field(default=None, validation_alias=AliasPath("error", "code"))
    total: int = Field(
        default=0, ge=0, lt=10**12, validation_alias=AliasPath("query", "searchinfo", "totalhits")
    )
    pages: dict[str, _Page] = Field(default={}, validation_alias=AliasPath("query", "pages"))
    cursor: dict[str, str | int] | None = Field(default=None, validation_alias="continue")
    batchcomplete: str | bool | None = None


def to_commons_term(keyword: str) -> str:
    words = " ".join(keyword.replace("_", " ").split())
    if words.lower().startswith(_CATEGORY_PREFIX.lower()):
        return _CATEGORY_PREFIX + words[len(_CATEGORY_PREFIX) :].strip()
    return " ".join(re.sub(r'["\\]', " ", words.lower()).split())


class CommonsSearch:
    page_size = PAGE_SIZE

    def __init__(self, client: ApiClient, size: int, licenses: tuple[str, ...]) -> None:
        self._client = client
        self._licenses = licenses
        wide_enough = (width for width in THUMBNAIL_WIDTHS if width >= MAX_ASPECT_RATIO * size)
        self._thumbnail_width = next(wide_enough, THUMBNAIL_WIDTHS[-1])
        self._request_lock = asyncio.Lock()

    async def check_access(self) -> None:
        """Commons needs no key."""

    async def count_photos(self, term: str, window: Window) -> int:
        response = await self._call_api(_build_search_query(term, window) | {"gsrlimit": "1"})
        return response.total

    async def search_window(self, query: WindowQuery) -> WindowResult:
        """Fetch one batch; a child window carries the continuation token."""
        search, window, listed_times, stratum_count = query
        is_category = search.term.startswith(_CATEGORY_PREFIX)
        parameters = _build_search_query(search.term, window)
        if is_category:
            parameters = {"generator": "categorymembers", "gcmtitle": search.term}
            parameters |= {"gcmtype": "file", "gcmlimit": str(PAGE_SIZE)}
        pages, response = await self._fetch_batch(parameters, json.loads(window.cursor or "{}"))
        photos = [self._parse_photo(page, window) for page in pages]
        total, is_past_cap = response.total, response.error is not None
        limit = stratum_count * PAGE_SIZE if stratum_count else RESULT_CAP
        exceeds_limit = window.cursor is None and total > limit
        if not is_category and (is_past_cap or exceeds_limit):
            subwindows = window.split_evenly(stratum_count or 2, DAY_S)
            if len(subwindows) > 1:
                return WindowResult(photos, total, subwindows)
        if is_past_cap:
            return WindowResult([], total, [], max(window.expected - len(listed_times), 1))
        cursor = json.dumps(response.cursor)
        if response.cursor is None or cursor == window.cursor:
            return WindowResult(photos, total)
        # A sample reads a small result to its end, and a large one by one batch at each depth.
        depth = window.depth + (not total or exceeds_limit or total > RESULT_CAP)
        continuation = replace(window, depth=depth, expected=total, cursor=cursor)
        return WindowResult(photos, total, [continuation])

    async def _fetch_batch(
        self, query: dict[str, str], cursor: dict[str, str | int]
    ) -> tuple[list[_Page], _Response]:
        """A batch may span several responses, each of which describes some of its pages."""
        query |= {
            "prop": "imageinfo",
            "iiprop": "url|size|mime|timestamp|extmetadata",
            "iiextmetadatafilter": "LicenseShortName|Artist",
            "iiurlwidth": str(self._thumbnail_width),
        }
        pages: dict[str, _Page] = {}
        while True:
            response = await self._call_api(query | {k: str(v) for k, v in cursor.items()})
            pages |= {k: v for k, v in response.pages.items() if v.imageinfo or k not in pages}
            next_cursor = response.cursor
            if response.batchcomplete is not None or next_cursor is None or next_cursor == cursor:
                return list(pages.values()), response
            cursor = next_cursor

    async def _call_api(self, query: dict[str, str]) -> _Response:
        query = {"action": "query", "format": "json"} | query
        async with self._request_lock:
            response = await self._client.call_api(query, _parse_response)
            if time.monotonic() - self._client.last_request_at > SLOW_CALL_S:
                await asyncio.sleep(SLOW_CALL_DELAY_S)
        return response

    def _parse_photo(self, page: _Page, window: Window) -> Photo:
        info = page.imageinfo[0] if page.imageinfo else _ImageInfo()
        metadata = {name: field.to_text() for name, field in dict(info.extmetadata).items()}
        license_name, url = metadata.get("LicenseShortName"), clean_text(info.thumburl or info.url)
        upload_time = int(info.timestamp.timestamp()) if info.timestamp else window.last
        reason = None
        if not info.timestamp:
            reason = Reason.NO_DATE
        elif not url or not info.mime.startswith("image/"):  # A sound's thumbnail is an icon.
            reason = Reason.MISSING
        elif not is_license_allowed(license_name, self._licenses):
            reason = Reason.LICENSE
        photo_id, page_url = str(page.pageid), info.descriptionurl
        owner, title = metadata.get("Artist"), clean_text(page.title)
        return Photo(photo_id, upload_time, reason, url, page_url, owner, license_name, title)


def _build_search_query(term: str, window: Window) -> dict[str, str]:
    first, last = (datetime.fromtimestamp(end, UTC).date() for end in (window.first, window.last))
    category = term.removeprefix(_CATEGORY_PREFIX)
    words = ["filetype:bitmap", f'"{term}"' if category == term else f'incategory:"{category}"']
    if window.first > 0:
        words.append(f"creationdate:>={first}")
    if last < datetime.now(UTC).date():
        words.append(f"creationdate:<={last}")
    return {
        "generator": "search",
        "gsrsearch": " ".join(words),
        "gsrnamespace": "6",
        "gsrinfo": "totalhits",
        "gsrlimit": str(PAGE_SIZE),
    }


def _parse_response(body: bytes) -> _Response:
    try:
        response = _Response.model_validate_json(body)
    except ValidationError:
        response = _Response()
    if not response.model_fields_set:
        raise FetchError(Reason.SERVER_ERROR, "the response is not a Commons result")
    if response.error is not None and response.error != _PAST_CAP_CODE:
        reason = (
            Reason.SERVER_ERROR if re.match(_TRANSIENT_CODES, response.error) else Reason.REFUSED
        )
        raise FetchError(reason, f"error {response.error}")
    return response
