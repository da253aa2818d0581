"""Downloads the images of pending rows, for `crawl` and for imported URL tables."""

import asyncio
import hashlib
from collections import Counter, defaultdict
from collections.abc import AsyncIterable, AsyncIterator, Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from yarl import URL

from candidate_data.dataset import Dataset, Row, Writer
from candidate_data.dataset.schema import State, to_rows
from candidate_data.execution import AsyncWorker, get_current_cluster
from candidate_data.images import StoredImage, UnreadableImageError, prepare_image
from candidate_data.images.thread_pool import THREAD_COUNT, THREADED_FROM_BYTES
from candidate_data.ingest.options import DownloadOptions
from candidate_data.net.client import HttpClient
from candidate_data.net.event_loop import run_async, run_concurrently
from candidate_data.net.failures import FetchError, retry_with_backoff
from candidate_data.net.transport import HttpConfig, Response, Transport, UnsuccessfulResponse
from candidate_data.progress import track_progress
from candidate_data.reasons import Reason
from candidate_data.services.connection import make_image_client

MAX_ATTEMPTS = 4
INITIAL_BACKOFF_S = 0.25
MAX_FAILURE_FRACTION = 0.9
# Enough rows in flight for several hosts, and to keep the CPUs busy while a shard is written.
ROWS_PER_CONNECTION = 8
_INTENTIONAL_REJECTIONS = (Reason.REMOVED, Reason.LICENSE)
_DEFAULT_REMEDY = "Open one of the URLs in a browser: a firewall or the host may block requests."
_REMEDIES: dict[str, str] = {
    Reason.PRIVATE_ADDRESS: "If you trust these URLs, run it again with --allow-private.",
    Reason.OPTED_OUT: "The host's X-Robots-Tag header disallows crawling; use another source.",
    Reason.WRONG_TAG: "The service returns photos that lack the keyword; try other keywords.",
}

DownloadOutcome = tuple[Row, StoredImage | None]


@dataclass(frozen=True)
class DownloadResult:
    kept: int
    rejected: dict[str, int]
    pending: dict[str, int]
    incomplete: str | None


class Downloader:
    """On a cluster, workers download and resize; host limits and retries stay in this process."""

    def __init__(self, client: HttpClient, options: DownloadOptions) -> None:
        self._client = client
        self._worker_count = ROWS_PER_CONNECTION * options.connections
        self._processor = _ResponseProcessor(options)
        self._remote_worker: AsyncWorker | None = None
        # A bandwidth limit cannot be enforced across machines.
        if (cluster := get_current_cluster()) and not client.config.bytes_per_s:
            factory = partial(_make_remote_worker, client.config, options)
            self._remote_worker = cluster.start_workers(factory)

    async def download_rows(
        self, rows: AsyncIterable[Row], on_result: Callable[[Row, StoredImage | None], None]
    ) -> None:
        """Call `on_result` once for each row, with its new state and, if kept, its image."""
        queue: asyncio.Queue[Row | None] = asyncio.Queue(self._worker_count)

        async def produce_rows() -> None:
            async for row in rows:
                await queue.put(row)
            for _ in range(self._worker_count):
                await queue.put(None)

        async def consume_rows() -> None:
            while row := await queue.get():
                on_result(*await self._download_row(row))

        await run_concurrently(produce_rows(), *(consume_rows() for _ in range(self._worker_count)))

    async def _download_row(self, row: Row) -> DownloadOutcome:
        client, worker = self._client, self._remote_worker
        send_request = partial(worker, row) if worker else client.transport.send_request
        fetch = partial(client.follow_redirects, row.url or "", send_request)
        response: Response | DownloadOutcome
        try:
            response = await retry_with_backoff(fetch, MAX_ATTEMPTS, INITIAL_BACKOFF_S)
        except FetchError as error:
            state: State = "pending" if error.is_transient else "rejected"
            return replace(row, state=state, reason=error.reason), None
        return await self._processor(row, response) if isinstance(response, Response) else response


def _make_remote_worker(config: HttpConfig, options: DownloadOptions) -> AsyncWorker:
    transport, processor = Transport(config), _ResponseProcessor(options)

    async def fetch_image(row: Row, url: URL) -> DownloadOutcome | UnsuccessfulResponse:
        response = await transport.send_request(url)
        return await processor(row, response) if isinstance(response, Response) else response

    return fetch_image


class _ResponseProcessor:
    """Decodes and resizes large images in threads, so that the event loop is not blocked."""

    def __init__(self, options: DownloadOptions) -> None:
        self._options = options
        self._threads = ThreadPoolExecutor(THREAD_COUNT + 1)  # One is often waiting for the GIL.

    async def __call__(self, row: Row, response: Response) -> DownloadOutcome:
        if response.opted_out:
            return replace(row, state="rejected", reason=Reason.OPTED_OUT), None
        prepare = partial(_prepare_download, row, response.body, self._options)
        if len(response.body) < THREADED_FROM_BYTES:
            return prepare()
        return await asyncio.get_running_loop().run_in_executor(self._threads, prepare)


def _prepare_download(row: Row, data: bytes, options: DownloadOptions) -> DownloadOutcome:
    sha256 = hashlib.sha256(data).hexdigest()
    if row.source_sha256 not in (None, sha256):
        return replace(row, state="rejected", reason=Reason.CHANGED), None
    size, fit = options.size, options.chosen_fit
    if row.width and row.height:  # An imported manifest records the stored size.
        size, fit = min(row.width, row.height), "crop" if row.width == row.height else "keep"
    try:
        image = prepare_image(data, size, fit)
    except UnreadableImageError as error:
        return replace(row, state="rejected", reason=error.reason), None
    return replace(row, state="kept", reason=None, source_sha256=sha256), image


def download_pending(
    dataset: Dataset, options: DownloadOptions, ids: Collection[str] | None = None
) -> DownloadResult:
    """Fetch the dataset's pending rows by their URLs: all, or those with these `ids`."""
    row_filter = pc.field("state") == "pending"
    if options.allow_private:
        row_filter |= pc.field("reason") == Reason.PRIVATE_ADDRESS.value
    if ids is not None:
        row_filter &= pc.field("id").isin(ids)
    with dataset.open_writer() as writer:
        table = dataset.snapshot().stored.filter(row_filter & pc.field("url").is_valid())
        return run_async(_download_rows(table, writer, options))


async def _download_rows(
    rows: pa.Table, writer: Writer, options: DownloadOptions
) -> DownloadResult:
    counts: dict[str, Counter[str]] = defaultdict(Counter)  # By state, then by reason.

    async def iterate_rows() -> AsyncIterator[Row]:
        for row in to_rows(rows):
            yield row

    def store_row(row: Row, image: StoredImage | None) -> None:
        if not writer.add_row(row, image):
            row = replace(row, state="rejected", reason=Reason.REMOVED)
        counts[row.state][str(row.reason)] += 1
        bar.advance()

    with track_progress("Downloading", len(rows)) as bar:
        async with make_image_client(options) as client:
            await Downloader(client, options).download_rows(iterate_rows(), store_row)
    kept_count, rejected, pending = counts["kept"].total(), counts["rejected"], counts["pending"]
    incomplete = describe_download_failures(kept_count, rejected, pending)
    return DownloadResult(kept_count, dict(rejected), dict(pending), incomplete)


def describe_download_failures(
    kept_count: int, rejected: Mapping[str, int], pending: Mapping[str, int]
) -> str | None:
    """The `incomplete` message, if rows are pending or `MAX_FAILURE_FRACTION` of them failed."""
    failed = {reason: n for reason, n in rejected.items() if reason not in _INTENTIONAL_REJECTIONS}
    failure_count, pending_count, sentences = sum(failed.values()), sum(pending.values()), []
    if failure_count and failure_count >= MAX_FAILURE_FRACTION * (kept_count + failure_count):
        remedy = _REMEDIES.get(max(failed, key=failed.__getitem__), _DEFAULT_REMEDY)
        sentences.append(
            f"Nearly everything failed: {kept_count:,} kept, {_format_counts(failed)}. {remedy}"
        )
    if pending_count:
        sentences.append(
            f"{pending_count:,} rows are still pending ({_format_counts(pending)}). "
            "Run the command again to fetch only those."
        )
    return " ".join(sentences) or None


def _format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in Counter(counts).most_common())
