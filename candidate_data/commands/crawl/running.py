"""Runs a crawl, and summarizes it."""

from candidate_data.commands.crawl.completeness import attach_completeness, count_keyword_rows
from candidate_data.commands.crawl.crawler import Crawler
from candidate_data.commands.crawl.options import CrawlOptions
from candidate_data.commands.crawl.planning import Keyword, make_search_service
from candidate_data.commands.crawl.result import CrawlResult
from candidate_data.commands.crawl.work_queue import WorkQueue
from candidate_data.dataset import Dataset, compute_fingerprint
from candidate_data.ingest import download
from candidate_data.net.event_loop import run_async
from candidate_data.progress import track_progress
from candidate_data.services.connection import make_image_client, open_api_client
from candidate_data.services.licenses import parse_licenses


def run_crawl(
    dataset: Dataset, queue: WorkQueue, keywords: list[Keyword], options: CrawlOptions
) -> CrawlResult:
    scope = compute_fingerprint(options.url, parse_licenses(options.licenses), options.size)
    searches = [queue.searches.open_search(scope, *keyword) for keyword in keywords]
    if options.retry_rejected:
        queue.retry_rejected()
    earlier = [count_keyword_rows(queue.db, s) for s in queue.searches.list_others(searches)]
    attach_completeness(dataset, earlier, finished=False)

    async def run_crawler() -> tuple[Crawler, int]:
        async with open_api_client(options) as client, make_image_client(options) as image_client:
            with (
                track_progress("Searching keywords", len(searches)) as search_bar,
                track_progress("Downloading") as download_bar,
            ):
                service, bars = make_search_service(client, options), (search_bar, download_bar)
                crawler = Crawler(queue, service, searches, options.per_class, bars)
                await crawler.run(download.Downloader(image_client, options))
            return crawler, client.rate_limiter.call_count

    crawler, call_count = run_async(run_crawler())
    queue.publish_pending()
    counts = [count_keyword_rows(queue.db, search) for search in searches]
    attach_completeness(dataset, [*earlier, *counts], finished=not crawler.stop_reason)
    kept, pending = queue.count_by_reason("kept").total(), queue.count_by_reason("pending")
    rejected = queue.count_by_reason("rejected") + queue.count_search_rejections()
    found = kept + rejected.total() + pending.total()
    unreachable = sum(count.unreachable for count in counts)
    failure = download.describe_download_failures(kept, rejected, pending)
    if unreachable > download.MAX_FAILURE_FRACTION * (found + unreachable):
        failure = f"The service lists only {found:,} of {found + unreachable:,} photos. Try later."
    return CrawlResult(
        found=found,
        kept=kept,
        rejected=dict(rejected.most_common()),
        pending=pending.total(),
        unreachable=unreachable,
        calls=call_count,
        downloaded=crawler.downloaded_count,
        up_to_date=not (call_count or crawler.downloaded_count or pending),
        keywords=counts,
        incomplete=" ".join(filter(None, (crawler.stop_reason, failure))) or None,
    )
