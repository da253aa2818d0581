"""Simulates the Wikimedia Commons API. A tag is both a search term and a category."""

import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from aiohttp import web

from candidate_data.fake_flickr.catalogue import FIRST_ID, normalize_tag
from candidate_data.fake_flickr.image_host import ServerState, make_html_error

Json = dict[str, Any]
_MAX_BATCH_SIZE = 50
_LICENSES = ("CC BY-SA 4.0", "CC BY 2.0", "CC0", "Public domain")
_DAY_S = 86_400


class CommonsApi:
    def __init__(self, state: ServerState) -> None:
        self._state = state

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        state, query = self._state, dict(request.query)
        state.calls.append((time.monotonic(), query))
        if not re.search(r"\S@\S|https?://", request.headers.get("User-Agent", "")):
            return make_html_error(403)
        if state.should_inject(state.faults.api_errors):
            return web.Response(status=429, headers={"Retry-After": "0"})
        return web.json_response(self._build_response(query))

    def _build_response(self, query: Mapping[str, str]) -> Json:
        faults = self._state.faults
        is_search = query.get("generator") == "search"
        cursor, limit = ("gsroffset", "gsrlimit") if is_search else ("gcmcontinue", "gcmlimit")
        offset, size = int(query.get(cursor, 0)), min(int(query.get(limit, 10)), _MAX_BATCH_SIZE)
        cap = faults.cap if "cap" in faults.model_fields_set else 10_000
        if is_search and offset >= cap:
            return {"error": {"code": "cirrussearch-offset-too-large", "info": "Offset too large"}}
        matches = self._find_matches(query.get("gsrsearch") or query.get("gcmtitle", ""))
        batch = matches[offset : offset + size]
        described = batch
        response: Json = {"batchcomplete": ""}
        if offset + size < len(matches):
            response["continue"] = {cursor: offset + size, "continue": f"{cursor}||"}
        if faults.split_batches and len(batch) > 1:
            described = batch[1::2]
            if "iicontinue" not in query:
                described = batch[::2]
                response = {"continue": {cursor: offset, "iicontinue": "rest", "continue": "||"}}
        if is_search and "totalhits" in query.get("gsrinfo", ""):
            response["query"] = {"searchinfo": {"totalhits": len(matches)}}
        if batch:
            width = int(query.get("iiurlwidth", 500))
            pages = {FIRST_ID + p: self._build_page(p, p in described, width) for p in batch}
            response["query"] = response.get("query", {}) | {"pages": pages}
        return response

    def _find_matches(self, search: str) -> list[int]:
        catalogue = self._state.catalogue
        term = re.sub(r"(filetype|creationdate):\S+|^Category:|incategory:", "", search)
        photos = catalogue.find_by_tag(normalize_tag(term))
        for side, day in re.findall(r"creationdate:([<>])=(\S+)", search):
            midnight = datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp()
            dates = catalogue.upload_times[photos]
            photos = photos[dates >= midnight if side == ">" else dates < midnight + _DAY_S]
        # Results are ordered by relevance, which is independent of the upload time.
        return sorted(photos.tolist())

    def _build_page(self, photo: int, described: bool, thumbnail_width: int) -> Json:
        state, catalogue = self._state, self._state.catalogue
        page: Json = {"pageid": FIRST_ID + photo, "ns": 6, "title": f"File:Photo {photo}.jpg"}
        if not described or state.faults.affects_photo("hidden", photo):
            return page
        width, height = catalogue.get_size(photo)
        suffixes = (
            suffix
            for name, (suffix, size) in catalogue.list_renditions(photo).items()
            if name not in ("sq", "q") and size[0] >= thumbnail_width
        )
        upload_time = datetime.fromtimestamp(int(catalogue.upload_times[photo]), UTC)
        is_sound = state.faults.affects_photo("not_images", photo)
        info = {
            "timestamp": f"{upload_time:%Y-%m-%dT%H:%M:%SZ}",
            "width": width,
            "height": height,
            "mime": "application/ogg" if is_sound else "image/jpeg",
            "url": state.get_image_url(photo, "_o"),
            "thumburl": state.get_image_url(photo, next(suffixes, "_o")),
            "descriptionurl": f"{state.origin}/wiki/File:Photo_{photo}.jpg",
            "extmetadata": {
                "LicenseShortName": {"value": _LICENSES[catalogue.licenses[photo] % 4]},
                "Artist": {"value": f'<a href="/wiki/User:U">User &amp; Co {photo % 997}</a>'},
                "Categories": {"value": "|".join(catalogue.tags[photo])},
            },
        }
        return page | {"imageinfo": [info]}
