"""Simulates live.staticflickr.com, and holds the state that all handlers share."""

import asyncio
import io
import random
import time
from collections import Counter

from aiohttp import web
from PIL import Image

from candidate_data.fake_flickr.catalogue import FIRST_ID, Catalogue, compute_secret
from candidate_data.fake_flickr.faults import Faults

PLACEHOLDER_PATH = "/pw/images/en-us/photo_unavailable_l.png"


class ServerState:
    """`faults` may be replaced while the server runs."""

    def __init__(self, catalogue: Catalogue, faults: Faults, origin: str) -> None:
        self.catalogue, self.faults, self.origin = catalogue, faults, origin
        self.random = random.Random(faults.seed)
        self.calls: list[tuple[float, dict[str, str]]] = []  # The time and query of API calls.
        self.downloads: Counter[int] = Counter()  # The image requests for each photo.
        self.throttled_count = 0
        self.user_agents: set[str] = set()

    def should_inject(self, probability: float) -> bool:
        return probability > 0 and self.random.random() < probability

    def get_image_url(self, photo: int, suffix: str) -> str:
        return f"{self.origin}/65535/{FIRST_ID + photo}_{compute_secret(photo)}{suffix}.jpg"


def make_html_error(status: int) -> web.Response:
    text = f"<html><body><h1>{status}</h1></body></html>"
    return web.Response(status=status, text=text, content_type="text/html")


def reset_connection(request: web.BaseRequest) -> web.Response:
    if request.transport:
        request.transport.abort()
    return web.Response()


class ImageHost:
    def __init__(self, state: ServerState) -> None:
        self._state = state
        self._served_count = 0
        self._blocked_until = 0.0

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        state, faults = self._state, self._state.faults
        if request.path == PLACEHOLDER_PATH:
            return _render_placeholder()
        photo_id, _, rest = request.path.removeprefix("/65535/").partition("_")
        photo = int(photo_id) - FIRST_ID if photo_id.isdecimal() else -1
        if not 0 <= photo < len(state.catalogue):
            return make_html_error(404)
        sizes = dict(state.catalogue.list_renditions(photo).values())
        size = sizes.get(rest.removeprefix(compute_secret(photo)).removesuffix(".jpg"))
        if size is None:
            return make_html_error(404)
        if self._is_throttled():
            state.throttled_count += 1
            return make_html_error(429)
        state.downloads[photo] += 1
        if state.should_inject(faults.image_errors):
            return make_html_error(503)
        return await self._serve_image(request, photo, state.catalogue.render_image(photo, size))

    def _is_throttled(self) -> bool:
        faults, now = self._state.faults, time.monotonic()
        if faults.throttle_after is None:
            return False
        if now < self._blocked_until or self._served_count >= faults.throttle_after:
            self._served_count, self._blocked_until = 0, now + faults.throttle_s
            return True
        self._served_count += 1
        return False

    async def _serve_image(
        self, request: web.BaseRequest, photo: int, data: bytes
    ) -> web.StreamResponse:
        response = web.Response(body=data, content_type="image/jpeg")
        match self._state.faults.get_download_fault(photo):
            case "gone":
                return make_html_error(410 if photo % 2 else 404)
            case "placeholder":
                return web.Response(status=302, headers={"Location": PLACEHOLDER_PATH})
            case "reset":
                return reset_connection(request)
            case "drip":
                return await _stream_slowly(request)
            case "html":
                response.body = b"<!DOCTYPE html><html><body>Please sign in</body></html>"
            case "truncated":
                response.body = data[: len(data) // 2]
            case "opt_out":
                response.headers["X-Robots-Tag"] = "noai, noimageai"
        if self._state.faults.chunked:
            response.enable_chunked_encoding()
        return response


def _render_placeholder() -> web.Response:
    buffer = io.BytesIO()
    Image.new("RGB", (500, 374), "lightgrey").save(buffer, "PNG")
    return web.Response(body=buffer.getvalue(), content_type="image/png")


async def _stream_slowly(request: web.BaseRequest) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "image/jpeg"})
    await response.prepare(request)
    while True:  # The server cancels this handler when the client disconnects.
        await response.write(b"\xff")
        await asyncio.sleep(1)
