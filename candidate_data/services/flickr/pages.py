"""Reads the pages of one Flickr query, and checks that they are consistent."""

from tenacity import AsyncRetrying, retry_if_result

from candidate_data.services.flickr.api import RESULT_CAP, FlickrApi, Page
from candidate_data.services.protocol import Photo, Window

# An empty page is requested twice, or this many times if a total contradicts it.
MAX_EMPTY_PAGE_ATTEMPTS = 5
# Hidden photos shorten a page, so one that is this full may not be the last.
MIN_FULL_PAGE_FRACTION = 0.75


class Paginator:
    def __init__(self, api: FlickrApi, tag: str, window: Window, **overrides: str) -> None:
        self._request_page = lambda number: api.fetch_page(tag, window, number, **overrides)
        self._window = window
        self.photos: dict[str, Photo] = {}
        self.total = self.page_size = 0
        self.page_count = self.last_page_length = 0  # Up to the last page that had new photos.
        # Totals agree, pages are full, and no row is repeated or outside the window.
        self.is_consistent = True

    async def read_first_page(self, expects_photos: bool = False) -> None:
        page = await self._fetch_page(1, expects_photos)
        self.total, self.page_size = page.total, page.size
        self._add_page(1, page)

    async def read_remaining_pages(self, trust_total: bool) -> None:
        """Stop at the end or the cap: past either, Flickr returns a repeated or empty page."""
        for number in range(2, RESULT_CAP // self.page_size + 1):
            is_within_total = (number - 1) * self.page_size < self.total
            is_complete = trust_total and self.is_consistent and len(self.photos) == self.total
            was_short = self.last_page_length < MIN_FULL_PAGE_FRACTION * self.page_size
            if not is_within_total and (is_complete or was_short):
                return
            page = await self._fetch_page(number, expects_photos=is_within_total)
            is_gap = is_within_total and not page.photos and number == self.page_count + 1
            if not self._add_page(number, page) and not is_gap:
                return

    async def read_all_pages(self) -> dict[str, Photo]:
        await self.read_first_page()
        await self.read_remaining_pages(trust_total=False)
        return self.photos

    def _add_page(self, number: int, page: Page) -> bool:
        """Return whether the page has new photos."""
        previous_count = len(self.photos)
        self.photos.update((photo.id, photo) for photo in page.photos)
        if len(self.photos) == previous_count:
            return False
        self.is_consistent &= (
            page.total == self.total
            and previous_count == (number - 1) * self.page_size
            and len(self.photos) == previous_count + len(page.photos) <= self.total
            and all(photo.upload_time in self._window for photo in page.photos)
        )
        self.page_count, self.last_page_length = number, len(page.photos)
        return True

    async def _fetch_page(self, number: int, expects_photos: bool) -> Page:
        pages: list[Page] = []

        async def fetch_once() -> Page:
            pages.append(await self._request_page(number))
            return pages[-1]

        def is_exhausted(_: object) -> bool:
            is_counted = any(page.total > (number - 1) * page.size for page in pages)
            return len(pages) >= (MAX_EMPTY_PAGE_ATTEMPTS if expects_photos or is_counted else 2)

        return await AsyncRetrying(
            retry=retry_if_result(lambda page: not page.photos),
            stop=is_exhausted,
            retry_error_callback=lambda _: max(pages, key=lambda page: page.total),
        )(fetch_once)
