from dataclasses import dataclass

from candidate_data.results import Blocks, Result, Table

MAX_KEYWORD_LINES = 40
_COUNT_FIELDS = ("reported", "found", "kept", "pending", "unreachable", "not_taken")


@dataclass(frozen=True)
class KeywordCount:
    """The rows of one keyword, over all runs."""

    class_name: str
    keyword: str
    reported: int  # The service's total.
    found: int  # kept + rejected + pending.
    kept: int
    rejected: dict[str, int]  # By reason.
    pending: int
    unreachable: int  # An estimate of the photos that the service counts but does not list.
    not_taken: int  # Beyond `per_class`, outside the dates, or not searched before an early stop.


@dataclass(frozen=True)
class CrawlResult(Result):
    """The counts are of rows, over all runs; `calls` and `downloaded` are this run's."""

    found: int  # kept + rejected + pending.
    kept: int
    rejected: dict[str, int]  # By reason.
    pending: int
    unreachable: int  # An estimate of the photos that the service counts but does not list.
    calls: int  # API calls.
    downloaded: int
    up_to_date: bool  # This run needed no API call or download, and no row is pending.
    keywords: list[KeywordCount]
    incomplete: str | None  # Why the crawl is not complete.

    def render_blocks(self) -> Blocks:
        keywords = self.keywords
        if len(keywords) <= MAX_KEYWORD_LINES:
            yield from _tabulate_counts(keywords, ["class", "keyword"])
        else:
            if lossy := [k for k in keywords if k.kept < max(k.found + k.unreachable, 1)]:
                yield from _tabulate_counts(lossy, ["class", "keyword"])
            yield from _tabulate_counts(keywords, ["class"])
            yield f"Keywords that lost nothing are not listed; --json has all {len(keywords):,}."
        yield (
            f"{self.found:,} rows: {self.kept:,} kept, {sum(self.rejected.values()):,} rejected, "
            f"{self.pending:,} pending; about {self.unreachable:,} photos unreachable."
        )
        yield f"This run made {self.calls:,} API calls and downloaded {self.downloaded:,} images."


@dataclass(frozen=True)
class CrawlEstimate(Result):
    """The cost of the whole crawl, including rows that are already stored."""

    photos: int
    calls: int  # API calls.
    hours: float
    disk_bytes: int
    downloads_per_s: int  # The rate that `hours` assumes.
    reported: dict[str, dict[str, int]]  # The service's total, by class and keyword.

    def render_blocks(self) -> Blocks:
        rows = [[name, len(counts), sum(counts.values())] for name, counts in self.reported.items()]
        yield Table(["class", "keywords", "reported"], rows)
        yield (
            f"\nAbout {self.photos:,} photos, {self.calls:,} API calls, {self.hours:,.2f} hours "
            f"(at {self.downloads_per_s} downloads a second) and {self.disk_bytes / 1e6:,.0f} MB "
            "of disk. Nothing was stored."
        )


def _tabulate_counts(keywords: list[KeywordCount], group_columns: list[str]) -> Blocks:
    reasons = sorted({reason for count in keywords for reason in count.rejected})
    groups: dict[tuple[str, ...], list[KeywordCount]] = {}
    for count in keywords:
        groups.setdefault((count.class_name, count.keyword)[: len(group_columns)], []).append(count)
    rows = []
    for key, counts in groups.items():
        sums = [sum(getattr(count, name) for count in counts) for name in _COUNT_FIELDS]
        rejected = [sum(count.rejected.get(reason, 0) for count in counts) for reason in reasons]
        rows.append([*key, *sums[:3], *rejected, *sums[3:]])
    yield Table([*group_columns, *_COUNT_FIELDS[:3], *reasons, *_COUNT_FIELDS[3:]], rows)
    yield ""
