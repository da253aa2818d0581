"""Tests, in about fifteen calls, whether a Flickr endpoint behaves as the crawler assumes."""

from collections.abc import Awaitable, Callable
from functools import partial

from candidate_data.commands.check_flickr.result import Assumption
from candidate_data.errors import CandidateDataError
from candidate_data.images import UnreadableImageError, decode_image
from candidate_data.net.client import HttpClient
from candidate_data.net.failures import FetchError
from candidate_data.reasons import Reason
from candidate_data.services.api_client import ApiClient
from candidate_data.services.flickr import api
from candidate_data.services.flickr.api import PAGE_SIZE, RESULT_CAP, Page
from candidate_data.services.licenses import FLICKR_LICENSES
from candidate_data.services.protocol import Window

DATES = Window(1_405_123_200, 1_562_975_999)  # The paper's: 2014-07-12 to 2019-07-12.
IMAGE_SIZE = 256
_CC_BY_2_0_ID = 4

FetchPage = Callable[..., Awaitable[Page]]  # `FlickrApi.fetch_page`, with the tag bound.


async def check_assumptions(
    client: ApiClient, image_client: HttpClient, key: str, tag: str
) -> list[Assumption]:
    flickr = api.FlickrApi(client, key, IMAGE_SIZE, ())
    await flickr.check_key()
    fetch_page = partial(flickr.fetch_page, tag)
    first = await fetch_page(DATES, 1)
    if first.total <= RESULT_CAP + PAGE_SIZE or not first.photos:
        raise CandidateDataError(
            f"The tag {tag!r} has {first.total:,} photos and lists {len(first.photos)}; the check "
            f"needs over {RESULT_CAP + PAGE_SIZE:,}. Give a more common --tag."
        )
    assumptions = _check_rows(first) + await _check_pagination(fetch_page, first)
    assumptions += await _check_filters(fetch_page, first)
    assumptions.append(await _check_downloads(image_client, first))
    try:
        await api.FlickrApi(client, "", IMAGE_SIZE, ()).fetch_page(tag, DATES, 1)
        seen = "accepted"
    except CandidateDataError as error:
        seen = "error 100" if isinstance(error, api.InvalidKeyError) else "another failure"
    claim = "A missing key gives error 100 inside HTTP 200"
    return [*assumptions, Assumption(claim, seen == "error 100", seen)]


def _check_rows(page: Page) -> list[Assumption]:
    photos, times = page.photos, [photo.upload_time for photo in page.photos]

    def check_count(claim: str, row_count: int, needed: bool = False) -> Assumption:
        holds = row_count >= (0.5 if needed else 1) * len(photos)
        return Assumption(claim, holds, f"{row_count} of {len(photos)} rows", needed)

    reasons = [photo.rejection_reason for photo in photos]
    ordered_count = sum(a == b for a, b in zip(times, sorted(times, reverse=True), strict=True))
    is_full = len(page.photo_ids) == PAGE_SIZE
    return [
        Assumption(f"A page holds {PAGE_SIZE} rows", is_full, f"{len(photos)}"),
        check_count("Most rows have a date, the tag and an image URL", reasons.count(None), True),
        check_count("Every row carries the tag", len(photos) - reasons.count(Reason.WRONG_TAG)),
        check_count("Every licence id is known", sum(p.license is not None for p in photos)),
        check_count("Rows lie inside the dates", sum(time in DATES for time in times)),
        check_count("Rows come newest first", ordered_count),
    ]


async def _check_pagination(fetch_page: FetchPage, first: Page) -> list[Assumption]:
    changed = len((await fetch_page(DATES, 1)).photo_ids - first.photo_ids)
    before, last, past = [await fetch_page(DATES, RESULT_CAP // PAGE_SIZE + n) for n in (-1, 0, 1)]
    new = len(last.photo_ids - first.photo_ids - before.photo_ids)
    past_cap = len(past.photo_ids - first.photo_ids - last.photo_ids)
    shared = len((await fetch_page(DATES, 1, sort="date-posted-asc")).photo_ids & first.photo_ids)
    cap_claim = f"The first {RESULT_CAP:,} results can be reached"
    return [
        Assumption("The same call lists the same photos", not changed, f"{changed} differ"),
        Assumption(cap_claim, new > 0, f"{new} new on the last page"),
        Assumption("The next page repeats or is empty", not past_cap, f"{past_cap} new"),
        Assumption("The other order starts at the other end", not shared, f"{shared} shared"),
    ]


async def _check_filters(fetch_page: FetchPage, first: Page) -> list[Assumption]:
    middle = first.photos[len(first.photos) // 2]
    second = await fetch_page(Window(middle.upload_time, middle.upload_time), 1)
    newer = await fetch_page(Window(middle.upload_time + 1, DATES.last), 1)
    older = await fetch_page(Window(DATES.first, middle.upload_time), 1)
    licensed = await fetch_page(DATES, 1, license=str(_CC_BY_2_0_ID))
    has_ends, is_narrowed = middle.id in second.photo_ids, second.total < first.total / 2
    outside = sum(photo.upload_time != middle.upload_time for photo in second.photos)
    listed, omitted = len(newer.photo_ids), len(newer.photo_ids - first.photo_ids)
    difference = first.total - newer.total - older.total
    others = sum(photo.license != FLICKR_LICENSES[_CC_BY_2_0_ID] for photo in licensed.photos)
    return [
        Assumption("Dates narrow a search", is_narrowed, f"{second.total:,} in one second", True),
        Assumption("Both ends of a window count", has_ends, "listed" if has_ends else "not", True),
        Assumption("Windows are exact to the second", not outside, f"{outside} rows outside"),
        Assumption("A total counts the rows", listed == newer.total, f"{listed} of {newer.total}"),
        Assumption("A wide window omits nothing", not omitted, f"{omitted} of {listed} omitted"),
        Assumption("The totals of two halves add up", not difference, f"off by {difference:,}"),
        Assumption("The licence filter works", not others, f"{others} other licences"),
    ]


async def _check_downloads(image_client: HttpClient, page: Page) -> Assumption:
    outcomes = []
    for url in [photo.url for photo in page.photos if photo.url][:3]:
        try:
            response = await image_client.fetch_url(url)
            if response.opted_out:
                outcomes.append("opted_out")
            else:
                outcomes.append("{}x{}".format(*decode_image(response.body).size))
        except (FetchError, UnreadableImageError) as error:
            outcomes.append(error.reason)
    holds = any(outcome[0].isdecimal() for outcome in outcomes)
    return Assumption("Images download, with no opt-out", holds, ", ".join(outcomes), True)
