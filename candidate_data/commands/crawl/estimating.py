"""`crawl --dry-run`: one API call for each keyword, and no write to the dataset."""

import math

from candidate_data.commands.crawl.crawler import CONCURRENT_SEARCHES, STRATUM_COUNT
from candidate_data.commands.crawl.options import CrawlOptions
from candidate_data.commands.crawl.planning import Keyword, make_search_service
from candidate_data.commands.crawl.result import CrawlEstimate
from candidate_data.commands.crawl.sampling import allocate_quotas
from candidate_data.images.storing import LOSSLESS_UP_TO_PX
from candidate_data.net.event_loop import run_workers
from candidate_data.progress import track_progress
from candidate_data.services.connection import open_api_client

DOWNLOADS_PER_S = {"flickr": 50, "commons": 10}
CALLS_PER_PAGE = 1.15
JPEG_BYTES_PER_PIXEL = 0.5
ASPECT_RATIO = 1.4
ROW_BYTES = 550


async def estimate_crawl(keywords: list[Keyword], options: CrawlOptions) -> CrawlEstimate:
    reported: dict[str, dict[str, int]] = {}

    async def count_photos(keyword: Keyword) -> None:
        totals = reported.setdefault(keyword.label, {})
        totals[keyword.keyword] = 0  # Inserted now, so that the order is that of `keywords`.
        totals[keyword.keyword] = await service.count_photos(keyword.term, options.dates)
        bar.advance()

    async with open_api_client(options) as client:
        service = make_search_service(client, options)
        with track_progress("Counting", len(keywords)) as bar:
            await run_workers(count_photos, keywords, CONCURRENT_SEARCHES)
    photo_count = call_count = 0
    for totals in (list(counts.values()) for counts in reported.values()):
        quotas = allocate_quotas(options.per_class, totals) if options.per_class else totals
        photo_count += sum(quotas)
        for total, quota in zip(totals, quotas, strict=True):
            listing_calls = max(math.ceil(CALLS_PER_PAGE * total / service.page_size), 1)
            sampling_calls = 2 * max(STRATUM_COUNT, math.ceil(quota / service.page_size))
            call_count += min(listing_calls, sampling_calls)
    download_rate, size = DOWNLOADS_PER_S[options.source], options.image_size
    hours = max(call_count / options.calls_per_hour, photo_count / download_rate / 3600)
    pixel_count = size * size * (1 if options.chosen_fit == "crop" else ASPECT_RATIO)
    image_bytes = pixel_count * (3 if size <= LOSSLESS_UP_TO_PX else JPEG_BYTES_PER_PIXEL)
    disk_bytes = int(photo_count * (ROW_BYTES + image_bytes))
    return CrawlEstimate(photo_count, call_count, hours, disk_bytes, download_rate, reported)
