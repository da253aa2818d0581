"""The interface between the crawler and a search service. Times are Unix seconds."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple, Protocol

from candidate_data.reasons import Reason

DAY_S = 86_400
# February 2004. Neither service has older uploads, so splitting earlier years would waste calls.
MIN_UPLOAD_TIME = 1_075_593_600


class Photo(NamedTuple):
    id: str
    upload_time: int
    rejection_reason: Reason | None
    url: str | None
    page_url: str | None
    owner: str | None
    license: str | None
    title: str | None


@dataclass
class Search:
    """One keyword of one class."""

    id: int
    label: str
    keyword: str
    term: str  # The keyword in the service's normalized form.
    listed_count: int  # The distinct photos that the service has listed so far.
    pagination_unreliable: bool  # Its totals or pages have been inconsistent.
    depth: int  # A `per_class` sample searches windows down to this depth.


@dataclass(frozen=True)
class Window:
    """Upload times from `first` to `last`, inclusive. The fields are columns of crawl.sqlite."""

    first: int
    last: int
    depth: int = 0
    expected: int = 0  # The number of photos here, according to an earlier total.
    recheck: bool = False  # A wider window has listed this interval already.
    stalls: int = 0  # Consecutive splits that listed no new photo.
    cursor: str | None = None  # A continuation token.

    def __contains__(self, upload_time: int) -> bool:
        return self.first <= upload_time <= self.last

    def split_at(self, points: Iterable[int]) -> list[tuple[int, int]]:
        """The intervals that end at `points`, oldest first; points outside are ignored."""
        inside = sorted({point for point in points if self.first <= point < self.last})
        return [(a + 1, b) for a, b in pairwise([self.first - 1, *inside, self.last])]

    def split_evenly(self, count: int, granularity_s: int = 1) -> list["Window"]:
        """Up to `count` subwindows of equal length, one level deeper."""
        start = MIN_UPLOAD_TIME if self.first < MIN_UPLOAD_TIME < self.last else self.first
        ends = (start + (self.last + 1 - start) * step // count for step in range(1, count))
        intervals = self.split_at(end // granularity_s * granularity_s - 1 for end in ends)
        return [Window(first, last, self.depth + 1) for first, last in intervals]


class WindowQuery(NamedTuple):
    search: Search
    window: Window
    listed_times: Mapping[str, int]  # The upload time of each photo id that was listed before.
    # For a sample: a window of more pages than this gives one page and this many subwindows.
    stratum_count: int | None


@dataclass
class WindowResult:
    """`children`, if any, replace the window that was searched."""

    photos: list[Photo]
    reported_count: int
    children: list[Window] = field(default_factory=list)
    missing_count: int = 0
    pagination_unreliable: bool = False
    needs_requery: bool = False  # It contradicts an earlier result; the next run repeats it.


class SearchService(Protocol):
    page_size: int

    async def check_access(self) -> None: ...

    async def count_photos(self, term: str, window: Window) -> int: ...

    async def search_window(self, query: WindowQuery) -> WindowResult: ...
