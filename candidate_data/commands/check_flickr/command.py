from candidate_data.classes import to_flickr_tag
from candidate_data.commands.check_flickr.assumptions import check_assumptions
from candidate_data.commands.check_flickr.options import CheckFlickrOptions
from candidate_data.commands.check_flickr.result import Assumption, CheckFlickrResult
from candidate_data.commands.declaration import command
from candidate_data.dataset import Dataset
from candidate_data.net.event_loop import run_async
from candidate_data.services.connection import get_api_key, make_image_client, open_api_client


@command(CheckFlickrOptions, table="crawl")
def check_flickr(dataset: Dataset, options: CheckFlickrOptions) -> CheckFlickrResult:
    """It reads the [crawl] table of the pipeline, and stores nothing."""
    key, tag = get_api_key(options), to_flickr_tag(options.tag)

    async def run_checks() -> tuple[list[Assumption], int]:
        async with open_api_client(options) as client, make_image_client(options) as image_client:
            assumptions = await check_assumptions(client, image_client, key, tag)
            return assumptions, client.rate_limiter.call_count

    assumptions, call_count = run_async(run_checks())
    failed = "; ".join(item.claim for item in assumptions if item.needed and not item.holds)
    warning = f"A crawl needs assumptions that do not hold: {failed}. Please report this."
    return CheckFlickrResult(assumptions, call_count, warning if failed else None)
