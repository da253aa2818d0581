"""Runs the searches and the downloads concurrently."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import replace

from candidate_data.commands.crawl.sampling import allocate_quotas, interleave_candidates
from candidate_data.commands.crawl.work_queue import WorkQueue
from candidate_data.dataset import Row
from candidate_data.errors import CandidateDataError
from candidate_data.images import StoredImage
from candidate_data.ingest.download import Downloader
from candidate_data.net.event_loop import run_concurrently, run_workers
from candidate_data.progress import ProgressBar
from candidate_data.reasons import Reason
from candidate_data.services.protocol import Search, SearchService, Window, WindowQuery

# A Flickr call takes longer than the 1 s between calls, so several searches run concurrently.
CONCURRENT_SEARCHES = 4
# A sample first splits a keyword's dates into this many strata, then bisects the dense ones.
STRATUM_COUNT = 8
DENSE_FRACTION = 1 / 6
MAX_CONSECUTIVE_FAILURES = 500


class _FailureLimitError(Exception):
    def __str__(self) -> str:
        return f"The crawl stopped after {MAX_CONSECUTIVE_FAILURES} failed downloads in a row."


class Crawler:
    def __init__(
        self,
        queue: WorkQueue,
        service: SearchService,
        searches: list[Search],
        per_class: int | None,
        bars: tuple[ProgressBar, ProgressBar],
    ) -> None:
        self._queue, self._store = queue, queue.searches
        self._service = service
        self._searches = searches
        self._per_class = per_class or 0  # 0 selects every photo.
        self._search_bar, self._download_bar = bars
        self._queued_count = queue.count_by_reason("pending").total()
        self._queue_index = self._consecutive_failures = self.downloaded_count = 0
        self._completed_search_ids: set[int] = set()
        self._is_searching = False
        self._queue_changed = asyncio.Event()
        self._first_attempt_ids: set[str] = set()
        self.stop_reason: str | None = None

    async def run(self, downloader: Downloader) -> None:
        try:
            if any(map(self._get_next_window, self._searches)):
                await self._service.check_access()
            await self._run_round(downloader)
            # Rejected downloads leave a sample below `per_class`; further rounds replace them.
            while self._per_class and not self.stop_reason and await self._run_round(downloader):
                pass
        except _FailureLimitError as error:
            self.stop_reason = str(error)
        except (asyncio.CancelledError, CandidateDataError):
            self._queue.commit_checkpoint(force=True)
            raise
        self._queue.commit_checkpoint(force=True)

    def _get_next_window(self, search: Search) -> tuple[int, Window] | None:
        return self._store.get_next_window(search, search.depth if self._per_class else None)

    async def _run_round(self, downloader: Downloader) -> bool:
        """Return whether any row was queued."""
        previous_count, self._is_searching = self._queued_count, True
        downloads = downloader.download_rows(self._iterate_pending_rows(), self._record_download)
        await run_concurrently(self._search_all(), downloads)
        return self._queued_count > previous_count

    async def _search_all(self) -> None:
        try:
            if self._per_class:
                by_class: dict[str, list[Search]] = {}
                for search in self._searches:
                    by_class.setdefault(search.label, []).append(search)
                await run_workers(self._sample_class, by_class.values(), CONCURRENT_SEARCHES)
            else:
                await run_workers(self._list_keyword, self._searches, CONCURRENT_SEARCHES)
        except CandidateDataError as error:  # The rows found so far are still downloaded.
            self.stop_reason = str(error)
        self._is_searching = False
        self._queue_changed.set()

    async def _list_keyword(self, search: Search) -> None:
        self._notify_enqueued(self._queue.select_all_hits([search]))
        await self._search_open_windows(search)

    async def _search_open_windows(self, search: Search) -> None:
        queue, store = self._queue, self._store
        while entry := self._get_next_window(search):
            window_id, window = entry
            stratum_count = (2 if window.depth else STRATUM_COUNT) if self._per_class else None
            listed_times = store.get_listed_times(search, window) if window.cursor is None else {}
            query = WindowQuery(search, window, listed_times, stratum_count)
            result = await self._service.search_window(query)
            is_dense = result.reported_count > DENSE_FRACTION * store.get_reported_count(search)
            if window.depth == 1 and is_dense and len(result.children) > 1:
                result.children = [replace(child, depth=1) for child in result.children]
            result.photos = [queue.redact_removed_title(search, photo) for photo in result.photos]
            store.record_result(search, window_id, window, result)
            self._notify_enqueued(0 if self._per_class else queue.select_all_hits([search]))
        self._search_bar.advance(search.id not in self._completed_search_ids)
        self._completed_search_ids.add(search.id)

    async def _sample_class(self, searches: list[Search]) -> None:
        store, per_class = self._store, self._per_class
        for search in searches:
            await self._search_open_windows(search)
        totals = [store.get_reported_count(search) or per_class for search in searches]
        for search, quota in zip(searches, allocate_quotas(per_class, totals), strict=True):
            while store.get_next_window(search) and len(store.list_candidates(search)) < quota:
                await self._increase_depth([search])
        while len(self._queue.get_active_photo_ids(searches[0].label)) < per_class:
            if not self._select_candidates(searches):
                if not any(map(store.get_next_window, searches)):
                    break
                await self._increase_depth(searches)
        self._select_candidates(searches)

    async def _increase_depth(self, searches: list[Search]) -> None:
        for search in searches:
            search.depth += 1
            self._store.save_search(search)
        for search in searches:
            await self._search_open_windows(search)

    def _select_candidates(self, searches: list[Search]) -> bool:
        """Fill a class up to `per_class` rows. Return whether any candidate was selected."""
        queue = self._queue
        # This comes first, so that a photo that was rejected before does not count as new.
        queued_count = queue.select_all_hits(searches, without_download=True)
        active_ids, selected_hits = queue.get_active_photo_ids(searches[0].label), []
        if len(active_ids) < self._per_class:
            for candidate in interleave_candidates(map(self._store.list_candidates, searches)):
                if not candidate.is_selected and candidate.photo_id not in active_ids:
                    active_ids.add(candidate.photo_id)
                    selected_hits.append(candidate.hit_id)
                    if len(active_ids) == self._per_class:
                        break
        queued_count += queue.select_hits(selected_hits)
        self._notify_enqueued(queued_count + queue.select_all_hits(searches, without_download=True))
        return bool(selected_hits)

    def _notify_enqueued(self, row_count: int) -> None:
        self._queued_count += row_count
        self._download_bar.set_total(self._queued_count)
        self._search_bar.advance(0)
        self._queue.commit_checkpoint()
        self._queue_changed.set()

    async def _iterate_pending_rows(self) -> AsyncIterator[Row]:
        while (batch := self._queue.list_pending_rows(self._queue_index)) or self._is_searching:
            if not batch:
                self._queue_changed.clear()
                await self._queue_changed.wait()
            for queue_index, row in batch:
                self._queue_index = queue_index
                if self._queue.is_removed(row):
                    self._queue.record_download(row)
                    continue
                if row.reason == Reason.NOT_DOWNLOADED:
                    self._first_attempt_ids.add(row.id)
                yield row

    def _record_download(self, row: Row, image: StoredImage | None) -> None:
        self._queue.record_download(row, image)
        self._download_bar.advance()
        if image:
            self.downloaded_count += 1
            self._consecutive_failures = 0
        elif row.id in self._first_attempt_ids:  # Earlier failures are expected to fail again.
            self._consecutive_failures += 1
        self._first_attempt_ids.discard(row.id)
        if self._consecutive_failures >= MAX_CONSECUTIVE_FAILURES:
            raise _FailureLimitError
