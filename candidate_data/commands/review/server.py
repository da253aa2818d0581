"""The review page's HTTP server. It accepts only same-origin requests on loopback."""

import asyncio
import secrets
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import TypeAdapter, ValidationError

from candidate_data.commands.review import comparison, verdict_files
from candidate_data.commands.review.options import ReviewOptions
from candidate_data.commands.review.session import QueueQuery, Session, Window
from candidate_data.csv_files.writing import to_editable_csv
from candidate_data.dataset import Dataset, Verdict
from candidate_data.errors import CandidateDataError, InputError
from candidate_data.images import to_portable_file

PAGE_DIRECTORY = Path(__file__).with_name("page")
LOOPBACK = "127.0.0.1"
MAX_UPLOAD_BYTES = 256 * 2**20
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
# Named here because Windows' registry can map .js to a type that browsers do not execute.
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_VERDICTS = TypeAdapter(list[Verdict])


@contextmanager
def serve_review_page(dataset: Dataset, options: ReviewOptions) -> Iterator[str]:
    """Serve the page from a thread, so that it also works in a notebook, and yield its URL."""
    token = secrets.token_urlsafe(24)
    app = _Handlers(Session(dataset, options.sample_rows), token).build_application()
    try:
        listener = socket.create_server((LOOPBACK, options.port))
    except OSError as error:
        raise InputError(f"Port {options.port}: {error}. Choose another --port.") from None
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    try:
        asyncio.run_coroutine_threadsafe(_start_site(runner, listener), loop).result()
        yield f"http://{LOOPBACK}:{listener.getsockname()[1]}/{token}/"
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


async def _start_site(runner: web.AppRunner, listener: socket.socket) -> None:
    await runner.setup()
    await web.SockSite(runner, listener).start()


class _Handlers:
    """The handlers run on the event loop's thread, so verdicts are saved in request order."""

    def __init__(self, session: Session, token: str) -> None:
        self.session = session
        self._token = token
        self._files = {f.name: f for f in PAGE_DIRECTORY.iterdir() if f.suffix in MEDIA_TYPES}

    def build_application(self) -> web.Application:
        app = web.Application(middlewares=[self._check_request], client_max_size=MAX_UPLOAD_BYTES)
        root, router = f"/{self._token}", app.router
        router.add_get(root, self.redirect_to_page)
        router.add_get(f"{root}/", self.get_static_file)
        router.add_get(f"{root}/page/{{name}}", self.get_static_file)
        router.add_get(f"{root}/dataset", self.get_overview)
        router.add_get(f"{root}/queue", self.get_queue_window)
        router.add_get(f"{root}/images/{{side:rows|tests}}/{{sha256}}", self.get_image)
        router.add_get(f"{root}/aligned/{{row}}/{{test}}", self.get_aligned_image)
        router.add_post(f"{root}/verdicts", self.post_verdicts)
        router.add_get(f"{root}/verdicts.csv", self.download_verdicts)
        router.add_post(f"{root}/verdicts.csv", self.upload_verdicts)
        return app

    @web.middleware
    async def _check_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        # Any port is accepted, for `ssh -L`. Other host names are not, against DNS rebinding.
        host = request.headers.get("Host", "")
        own_origin = f"http://{host}"
        origin = request.headers.get("Origin", own_origin if request.method == "GET" else None)
        if host.partition(":")[0] not in (LOOPBACK, "localhost") or origin != own_origin:
            raise web.HTTPForbidden(text="Host must be loopback, and Origin must match it.")
        token_segment = request.raw_path.partition("?")[0].split("/")[1:2]
        if not secrets.compare_digest(ascii(token_segment), ascii([self._token])):
            raise web.HTTPForbidden(text="Invalid token. Open the full URL that `review` printed.")
        try:
            response = await handler(request)
        except ValidationError as error:
            response = web.Response(status=400, text=error.errors()[0]["msg"])
        except (CandidateDataError, OSError) as error:
            status = 400 if isinstance(error, InputError) else 500
            response = web.Response(status=status, text=str(error))
        for name, value in HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    async def redirect_to_page(self, request: web.Request) -> web.Response:
        raise web.HTTPFound(f"/{self._token}/")

    async def get_static_file(self, request: web.Request) -> web.Response:
        file = self._files.get(request.match_info.get("name", "index.html"))
        if file is None:
            raise web.HTTPNotFound
        return web.Response(text=file.read_text("utf-8"), content_type=MEDIA_TYPES[file.suffix])

    async def get_overview(self, request: web.Request) -> web.Response:
        self.session = self.session.refresh_snapshot()
        return web.json_response(self.session.build_overview())

    async def get_queue_window(self, request: web.Request) -> web.Response:
        parameters = dict(request.query)
        query, window = QueueQuery.model_validate(parameters), Window.model_validate(parameters)
        return web.json_response(self.session.read_window(query, window))

    async def get_image(self, request: web.Request) -> web.Response:
        side, sha256 = request.match_info["side"], request.match_info["sha256"]
        contents = self.session.rows if side == "rows" else self.session.find_test_contents(sha256)
        return _build_image_response(contents.read_blob(sha256))

    async def get_aligned_image(self, request: web.Request) -> web.Response:
        row, test = request.match_info["row"], request.match_info["test"]
        row_image = self.session.rows.read_blob(row)
        test_image = self.session.find_test_contents(test).read_blob(test)
        aligned = await asyncio.to_thread(comparison.align_to_test_image, row_image, test_image)
        return _build_image_response(aligned)

    async def post_verdicts(self, request: web.Request) -> web.Response:
        verdicts = _VERDICTS.validate_json(await request.read())
        return web.json_response({"undo": self.session.record_verdicts(verdicts)})

    async def download_verdicts(self, request: web.Request) -> web.Response:
        table = verdict_files.build_verdict_table(self.session.dataset.snapshot())
        return web.Response(body=to_editable_csv(table), content_type="text/csv")

    async def upload_verdicts(self, request: web.Request) -> web.Response:
        with tempfile.TemporaryDirectory() as directory:
            file = Path(directory, "verdicts.csv")
            file.write_bytes(await request.read())
            counts = verdict_files.import_verdict_file(self.session.dataset, file)
        self.session = self.session.refresh_snapshot()
        return web.json_response(asdict(counts))


def _build_image_response(stored: bytes) -> web.Response:
    data, extension = to_portable_file(stored)
    media_type = "image/png" if extension == "png" else "image/jpeg"
    headers = {"Cache-Control": "private, max-age=3600, immutable"}
    return web.Response(body=data, content_type=media_type, headers=headers)
