"""Lists all photos of a tag, although a query returns at most 4,000 and may be inconsistent.

While responses are consistent, a wide window is read to the cap and split where the listing ended,
and one call confirms the listed interval. After an inconsistency (`pagination_unreliable`), every
interval is read again in windows of less than a page, which need no pagination.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import pairwise

from candidate_data.services.flickr.api import PAGE_SIZE, FlickrApi
from candidate_data.services.flickr.pages import Paginator
from candidate_data.services.protocol import Window, WindowQuery, WindowResult

# A search's first photos are confirmed in halves, which shows whether wide windows omit any.
BISECTED_PHOTO_COUNT = 1000
SUBWINDOW_PAGE_FRACTION = 0.6
MIN_COVERAGE = 0.9
# Flickr may move each end of a window by five minutes, so narrower windows list nothing new.
DATE_TOLERANCE_S = 600
MAX_STALLS = 3


class FlickrSearch:
    page_size = PAGE_SIZE

    def __init__(self, api: FlickrApi) -> None:
        self._api = api

    async def check_access(self) -> None:
        await self._api.check_key()

    async def count_photos(self, term: str, window: Window) -> int:
        pages = Paginator(self._api, term, window, per_page="1")
        await pages.read_first_page()
        return pages.total

    async def search_window(self, query: WindowQuery) -> WindowResult:
        return await _WindowSearch(self._api, query).list_photos()


class _WindowSearch:
    """Compares a window's pages with the photos listed before, to choose its subwindows."""

    def __init__(self, api: FlickrApi, query: WindowQuery) -> None:
        self._search, self._window, self._listed_times, self._stratum_count = query
        self._license_ids = api.license_ids
        self._make_paginator = partial(Paginator, api, query.search.term, query.window)
        self._pages = self._make_paginator()

    async def list_photos(self) -> WindowResult:
        pages, window, stratum_count = self._pages, self._window, self._stratum_count
        listed_count = len(self._listed_times)
        expected_count = max(window.expected, listed_count)
        await pages.read_first_page(expects_photos=expected_count > 0)
        if not pages.photos and not pages.total:
            missing_count = expected_count - listed_count
            return WindowResult([], 0, [], missing_count, needs_requery=expected_count > 0)
        is_splittable = window.first < window.last
        if stratum_count and is_splittable and pages.total > stratum_count * pages.page_size:
            strata = window.split_evenly(stratum_count)
            return WindowResult(list(pages.photos.values()), pages.total, strata)
        if self._is_reliable():
            is_listed = listed_count == pages.total
        else:
            is_covered = listed_count >= MIN_COVERAGE * pages.total
            is_listed = is_splittable and is_covered and listed_count > pages.page_size
        if not is_listed:  # Otherwise more pages would only repeat `listed_times`.
            await pages.read_remaining_pages(trust_total=self._is_reliable())
        children = self._split_if_consistent() if self._is_reliable() else None
        is_unreliable = children is None
        if children is None:
            children = self._split_below_page_size()
            if not children and self._has_multiple_pages():
                await self._search_by_order_and_license()
        photos = list(pages.photos.values())
        missing_count = 0 if children else max(self._count_missing(), 0)
        is_empty = not photos and not children
        return WindowResult(photos, pages.total, children, missing_count, is_unreliable, is_empty)

    async def _search_by_order_and_license(self) -> None:
        """For a window that dates cannot split: the reverse order, then each licence alone."""
        pages, window = self._pages, self._window
        ascending = await self._make_paginator(sort="date-posted-asc").read_all_pages()
        orders_overlap = not ascending.keys().isdisjoint(pages.photos)
        pages.photos |= ascending
        tolerated_count = 0 if window.first == window.last else (1 - MIN_COVERAGE) * pages.total
        if orders_overlap and self._count_missing() <= tolerated_count:
            return
        for license_id in self._license_ids:
            for order in ("date-posted-desc", "date-posted-asc"):
                license_pages = self._make_paginator(license=license_id, sort=order)
                pages.photos |= await license_pages.read_all_pages()
                if license_pages.page_count <= 1:
                    break

    def _get_times_in_window(self) -> dict[str, int]:
        photos = self._pages.photos.values()
        return {p.id: p.upload_time for p in photos if p.upload_time in self._window}

    def _has_new_photos(self) -> bool:
        return not self._get_times_in_window().keys() <= self._listed_times.keys()

    def _has_multiple_pages(self) -> bool:
        return self._pages.page_count > 1 or self._pages.total > self._pages.page_size

    def _count_missing(self) -> int:
        """Negative if Flickr has listed more photos than its total."""
        return self._pages.total - len(self._listed_times.keys() | self._pages.photos.keys())

    def _is_reliable(self) -> bool:
        if self._search.pagination_unreliable or not self._pages.is_consistent:
            return False
        if self._window.recheck:
            return self._count_missing() == 0 and not self._has_new_photos()
        return self._count_missing() >= 0

    def _split_if_consistent(self) -> list[Window] | None:
        """None unless the total is reached, or the listing is sorted and ends at the cap."""
        pages, window, times = self._pages, self._window, list(self._get_times_in_window().values())
        should_bisect = self._search.listed_count < BISECTED_PHOTO_COUNT and pages.page_count > 1
        middle = [times[len(times) // 2]] if should_bisect else []
        if not self._count_missing():
            return self._make_subwindows(middle, window.first) if self._has_new_photos() else []
        is_capped = pages.last_page_length == pages.page_size
        if not is_capped or times != sorted(times, reverse=True) or times[-1] == window.last:
            return None
        return self._make_subwindows([times[-1], *middle], times[-1] + 1)

    def _split_below_page_size(self) -> list[Window]:
        """Subwindows of less than a page, or none if they cannot list anything new."""
        window, times_in_window = self._window, self._get_times_in_window()
        times = sorted({**self._listed_times, **times_in_window}.values())
        has_new_photos = self._has_new_photos()
        if not self._has_multiple_pages():
            if not has_new_photos or not (self._count_missing() or window.recheck):
                return []
            return self._make_subwindows([times[(len(times) - 1) // 2]], window.first)
        points = _compute_split_points(times, self._pages.page_size)
        if has_new_photos or 2 * len(times_in_window) > len(self._pages.photos):
            return self._make_subwindows(points, times[0] + 1)
        # At least half of the rows are outside the window, so the date filter is inexact.
        if window.last - window.first <= DATE_TOLERANCE_S or window.stalls >= MAX_STALLS:
            return []
        points += [window.first + DATE_TOLERANCE_S // 2, window.last - DATE_TOLERANCE_S // 2]
        subwindows = self._make_subwindows(points, window.last + 1)
        return [replace(subwindow, stalls=window.stalls + 1) for subwindow in subwindows]

    def _make_subwindows(self, points: Iterable[int], listed_from: int) -> list[Window]:
        """Newest first, so that listed intervals are rechecked before the rest is read."""
        intervals, depth = self._window.split_at(points), self._window.depth
        if len(intervals) == 1:
            return []
        subwindows = [Window(a, b, depth, recheck=a >= listed_from) for a, b in intervals]
        if not subwindows[0].recheck and self._is_reliable():
            subwindows[0] = replace(subwindows[0], expected=self._count_missing())
        return subwindows[::-1]


def _compute_split_points(times: list[int], page_size: int) -> list[int]:
    """The points isolate both unlisted ends, and any second that fills a subwindow by itself."""
    step = max(int(SUBWINDOW_PAGE_FRACTION * page_size), 1)
    points = [time - 1 for time in times[step::step]]
    points += [a for a, b in pairwise(times[::step]) if a == b]
    return [*points, times[0], times[-1] - 1] if times else []
