"""Serves the simulated services on a loopback port, from a background thread."""

import asyncio
import socket
import ssl
import threading
from typing import Self

from aiohttp import web

from candidate_data.errors import InputError
from candidate_data.fake_flickr.catalogue import Catalogue
from candidate_data.fake_flickr.commons_api import CommonsApi
from candidate_data.fake_flickr.faults import Faults
from candidate_data.fake_flickr.flickr_api import FlickrApi
from candidate_data.fake_flickr.image_host import ImageHost, ServerState

_FLICKR_PATH = "/services/rest/"
_COMMONS_PATH = "/w/api.php"


class Sandbox:
    """A running sandbox. Use it in a `with` block, or call `close`.

    `state` holds the faults, which may be replaced at any time, and a log of the requests.
    """

    def __init__(
        self,
        catalogue: Catalogue,
        faults: Faults | None = None,
        *,
        port: int = 0,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            raise InputError(
                f"Cannot listen on port {port} ({error.strerror}). Choose another with --port."
            ) from None
        origin = f"{'https' if tls else 'http'}://127.0.0.1:{listener.getsockname()[1]}"
        self.state = ServerState(catalogue, faults or Faults(), origin)
        self.endpoint = origin + _FLICKR_PATH
        self.commons_endpoint = origin + _COMMONS_PATH
        self._flickr, self._commons = FlickrApi(self.state), CommonsApi(self.state)
        self._images = ImageHost(self.state)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start_server(listener, tls), self._loop).result()

    async def _start_server(self, listener: socket.socket, tls: ssl.SSLContext | None) -> None:
        server = web.Server(self._route_request, access_log=None, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.SockSite(self._runner, listener, ssl_context=tls, backlog=1024).start()

    async def _route_request(self, request: web.BaseRequest) -> web.StreamResponse:
        self.state.user_agents.add(request.headers.get("User-Agent", ""))
        if request.path in (_FLICKR_PATH, _FLICKR_PATH.rstrip("/"), "/"):
            return await self._flickr(request)
        if request.path == _COMMONS_PATH:
            return await self._commons(request)
        return await self._images(request)

    def wait_until_stopped(self) -> None:
        self._thread.join()

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
