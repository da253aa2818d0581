"""Simulates api.flickr.com, with JSON and XML responses."""

import json
import re
import time
from datetime import UTC, datetime
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from aiohttp import web

from candidate_data.fake_flickr.catalogue import FIRST_ID, compute_secret, normalize_tag
from candidate_data.fake_flickr.flickr_search import FlickrError, Query, list_page
from candidate_data.fake_flickr.image_host import ServerState, make_html_error, reset_connection

Json = dict[str, Any]
# Flickr's error codes, HTTP statuses, a connection reset and malformed JSON.
_TRANSIENT_ERRORS = (0, 10, 105, 201, 429, 500, 502, "reset", "json")


class FlickrApi:
    def __init__(self, state: ServerState) -> None:
        self._state = state
        self._emptied_queries: set[str] = set()

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        state = self._state
        query = {**request.query, **{k: str(v) for k, v in (await request.post()).items()}}
        # flickrapi signs its calls, so its key is in the OAuth header.
        if signed := re.search('consumer_key="(.*?)"', request.headers.get("Authorization", "")):
            query.setdefault("api_key", signed[1])
        state.calls.append((time.monotonic(), query))
        if state.should_inject(state.faults.api_errors):
            return self._inject_transient_error(request, query)
        try:
            return _render_response(self._build_response(query) | {"stat": "ok"}, query)
        except FlickrError as error:
            return _render_error(error, query)

    def _inject_transient_error(self, request: web.BaseRequest, query: Query) -> web.Response:
        match kind := self._state.random.choice(_TRANSIENT_ERRORS):
            case "reset":
                return reset_connection(request)
            case "json":
                return web.Response(text='{"photos":{"page":1,},}', content_type="text/xml")
            case 429 | 500 | 502:
                return make_html_error(int(kind))
        return _render_error(FlickrError(int(kind), "Service currently unavailable"), query)

    def _build_response(self, query: Query) -> Json:
        self._check_key(query.get("api_key", ""))
        if query.get("format", "rest") not in ("json", "rest"):
            raise FlickrError(111, f'Format "{query["format"]}" not found')
        match method := query.get("method"):
            case "flickr.test.echo":
                return {name: {"_content": value} for name, value in query.items()}
            case "flickr.photos.search":
                return {"photos": self._search_photos(query)}
        raise FlickrError(112, f'Method "{method}" not found')

    def _check_key(self, key: str) -> None:
        faults, calls = self._state.faults, self._state.calls
        if not key:
            raise FlickrError(100, "Invalid API Key (Key has invalid format)")
        revoked = faults.revoke_after is not None and len(calls) > faults.revoke_after
        over_quota = faults.quota is not None and any(
            later - earlier < 3600
            for (earlier, _), (later, _) in zip(calls, calls[faults.quota :], strict=False)
        )
        if revoked or over_quota:
            raise FlickrError(100, "Invalid API Key (Key has expired)")

    def _search_photos(self, query: Query) -> Json:
        state, faults = self._state, self._state.faults
        number = _parse_positive_int(query.get("page", ""), 1)
        size = min(_parse_positive_int(query.get("per_page", ""), 100), faults.page_size)
        photos, total = list_page(state, query, number, size)
        if str(query) in self._emptied_queries:
            self._emptied_queries.remove(str(query))
        elif state.should_inject(faults.empty_results):
            self._emptied_queries.add(str(query))
            photos, total = [], 0
        elif state.should_inject(faults.empty_pages):
            photos = []
        total_encodings = [str(total), total] if total else ["", None, "0", 0]
        extras = {extra.strip() for extra in query.get("extras", "").split(",")}
        return {
            "page": number,
            "pages": -(-total // size),
            "perpage": size,
            "total": state.random.choice(total_encodings) if faults.odd_types else total,
            "photo": [self._build_row(photo, extras) for photo in photos],
        }

    def _build_row(self, photo: int, extras: set[str]) -> Json:
        state, catalogue = self._state, self._state.catalogue
        has_odd_types = state.faults.odd_types and photo % 3 == 0
        upload_time = int(catalogue.upload_times[photo])
        row: Json = {
            "id": str(FIRST_ID + photo),
            "owner": f"{10_000_000 + photo % 997}@N00",
            "secret": compute_secret(photo),
            "server": "65535",
            "farm": 66,
            "title": f"Photo\0{photo}" if has_odd_types else f"Photo {photo}",
            "ispublic": 1,
            "isfriend": 0,
            "isfamily": 0,
        }
        if "license" in extras:
            row["license"] = str(catalogue.licenses[photo])
        if "date_upload" in extras:
            row["dateupload"] = str(upload_time)
        if "date_taken" in extras:
            taken = f"{datetime.fromtimestamp(upload_time, UTC):%Y-%m-%d %H:%M:%S}"
            row["datetaken"] = "0000-01-01 00:00:00" if has_odd_types else taken
            row["datetakengranularity"] = "0" if has_odd_types else 0
            row["datetakenunknown"] = "0"
        if "owner_name" in extras:
            row["ownername"] = f"user{photo % 997}" + "\0" * has_odd_types
        if "description" in extras:
            row["description"] = {"_content": f"<b>Photo {photo}</b>"}
        if "media" in extras:
            row["media"] = "photo"
        if "tags" in extras:
            untagged = state.faults.affects_photo("autotags", photo)
            row["tags"] = "" if untagged else " ".join(map(normalize_tag, catalogue.tags[photo]))
        for name, (suffix, size) in catalogue.list_renditions(photo).items():
            if f"url_{name}" in extras:
                row[f"url_{name}"] = state.get_image_url(photo, suffix)
                row[f"width_{name}"], row[f"height_{name}"] = size
        return row


def _parse_positive_int(text: str, default: int) -> int:
    return int(text) if text.isdecimal() and int(text) else default


def _render_error(error: FlickrError, query: Query) -> web.Response:
    fields: Json = {"code": error.code, "message": error.message}
    if query.get("format") != "json":
        fields = {"err": {"code": error.code, "msg": error.message}}
    return _render_response({"stat": "fail", **fields}, query)


def _render_response(payload: Json, query: Query) -> web.Response:
    """Errors also have HTTP status 200."""
    if query.get("format") != "json":
        text, kind = tostring(_fill_element(Element("rsp"), payload), "unicode"), "text/xml"
    elif query.get("nojsoncallback") == "1":
        text, kind = json.dumps(payload), "application/json"
    else:
        text, kind = f"jsonFlickrApi({json.dumps(payload)})", "text/javascript"
    return web.Response(text=text, content_type=kind, headers={"X-Robots-Tag": "noindex"})


def _fill_element(element: Element, values: Json) -> Element:
    for name, value in values.items():
        if name == "_content":
            element.text = value
        elif isinstance(value, dict | list):
            for child in value if isinstance(value, list) else [value]:
                _fill_element(SubElement(element, name), child)
        else:
            element.set(name, str(value).replace("\0", ""))
    return element
