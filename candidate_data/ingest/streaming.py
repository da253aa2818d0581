"""Reads a SOURCE in bounded batches, with the rows that `import` would store but no files."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import replace
from itertools import chain

from candidate_data.dataset import ClassSpec, Row
from candidate_data.dataset.catalog import Catalog
from candidate_data.errors import InputError
from candidate_data.images import StoredImage, UnreadableImageError
from candidate_data.ingest.class_names import resolve_label_spellings
from candidate_data.ingest.item_storage import BATCH_BYTES, create_row, decode_rows
from candidate_data.ingest.loading import LoadedItem, load_item, warn_of_ignored_files
from candidate_data.ingest.options import DownloadOptions
from candidate_data.ingest.source_store import PRIVATE_URL_MESSAGE, read_final_contents
from candidate_data.progress import track_progress
from candidate_data.readers import Source
from candidate_data.reasons import Reason

BATCH_ROWS = 2048

Batch = list[tuple[Row, bytes | str | None]]  # Only a kept row has content: an image or a text.
_Outcome = tuple[Row, StoredImage | UnreadableImageError | None]


class SourceStream:
    """Downloaded rows arrive in any order, and a row that is listed twice arrives twice."""

    def __init__(self, source: Source, allow_private: bool) -> None:
        self._source, self._options = source, DownloadOptions(allow_private=allow_private)
        self._contents = contents = read_final_contents(source)
        warn_of_ignored_files(contents)
        merged = resolve_label_spellings(contents, source.name, "keep", Catalog())
        self._labels = {spec.name: spec.name for spec in contents.classes} | merged
        self.classes: list[ClassSpec] = [s for s in contents.classes if s.name not in merged]
        self._batch: Batch = []
        self._byte_count = 0

    def process_batches(self, process: Callable[[Batch], None]) -> None:
        """Call `process` for each batch, one call at a time."""
        with track_progress(f"Reading {self._source.name}", self._contents.item_count) as bar:
            outcomes = decode_rows(self._load_rows(bar.advance))
            for row, image in outcomes:
                if row.state == "pending" and row.url:
                    from candidate_data.net.event_loop import run_async

                    run_async(self._download_rows(chain([(row, image)], outcomes), process))
                else:
                    self._add_row(row, image)
                if self._is_full:
                    process(self._take_batch())
        process(self._take_batch())

    def _load_rows(self, advance: Callable[[], None]) -> Iterator[tuple[Row, LoadedItem]]:
        for item in self._contents.iter_items():
            loaded = load_item(item)
            yield item.row or create_row(loaded, self._source.name, self._labels), loaded
            advance()

    async def _download_rows(
        self, outcomes: Iterator[_Outcome], process: Callable[[Batch], None]
    ) -> None:
        from candidate_data.ingest import download  # These import aiohttp.
        from candidate_data.services.connection import make_image_client

        counts: dict[str, Counter[str]] = defaultdict(Counter)  # By state, then by reason.

        async def iterate_pending_rows() -> AsyncIterator[Row]:
            for row, image in outcomes:
                if row.state == "pending" and row.url:
                    yield row
                else:
                    self._add_row(row, image)
                if self._is_full:  # In a thread, so that running requests do not time out.
                    await asyncio.to_thread(process, self._take_batch())

        def add_download(row: Row, image: StoredImage | None) -> None:
            counts[row.state][str(row.reason)] += 1
            self._add_row(row, image)

        async with make_image_client(self._options) as client:
            downloader = download.Downloader(client, self._options)
            await downloader.download_rows(iterate_pending_rows(), add_download)
        kept, rejected, pending = counts["kept"].total(), counts["rejected"], counts["pending"]
        if Reason.PRIVATE_ADDRESS in rejected:
            raise InputError(f"{self._source.spec} {PRIVATE_URL_MESSAGE}")
        if problem := download.describe_download_failures(kept, rejected, pending):
            raise InputError(f"{self._source.spec} could not be read whole. {problem}")

    def _add_row(self, row: Row, image: StoredImage | UnreadableImageError | None) -> None:
        content: bytes | str | None = None
        if row.state == "kept" and isinstance(image, UnreadableImageError):
            row = replace(row, state="rejected", reason=image.reason)
        elif row.state == "kept":
            content = image.data if isinstance(image, StoredImage) else row.text
        self._batch.append((row, content))
        self._byte_count += len(content or "")

    @property
    def _is_full(self) -> bool:
        return len(self._batch) >= BATCH_ROWS or self._byte_count >= BATCH_BYTES

    def _take_batch(self) -> Batch:
        batch, self._batch, self._byte_count = self._batch, [], 0
        return batch
