"""Selects the photos of one flickr.photos.search call, with pagination faults."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from candidate_data.fake_flickr.catalogue import Catalogue, normalize_tag
from candidate_data.fake_flickr.image_host import ServerState

Query = Mapping[str, str]
PhotoIndices = NDArray[np.int64]
_CRITERIA = ("tags", "text", "min_upload_date", "max_upload_date", "license")


@dataclass
class FlickrError(Exception):
    code: int
    message: str


def list_page(state: ServerState, query: Query, number: int, size: int) -> tuple[list[int], int]:
    """The photos of page `number`, and the reported total."""
    if not any(query.get(name) for name in _CRITERIA):
        raise FlickrError(3, "Parameterless searches have been disabled")
    faults = state.faults
    matches, later = _find_matches(state, query)
    if faults.wide_omits and len(matches) > faults.cap:
        matches = matches[[not faults.affects_photo("wide_omits", p) for p in matches.tolist()]]
    if query.get("sort") not in ("date-posted-asc", "date-taken-asc"):
        matches = matches[::-1]
    reachable = _perturb_order(state, matches[: faults.cap].tolist())
    last_page = -(-len(reachable) // size)
    served_page = number
    if number > last_page:
        repeat = faults.past_cap if len(matches) > faults.cap else faults.past_end
        served_page = {"first": 1, "last": max(1, last_page), "empty": number}[repeat]
    photos = reachable[(served_page - 1) * size : served_page * size]
    if faults.late_rows and served_page == 1 and photos:
        photos = later[:1].tolist() + photos
    photos = [photo for photo in photos if not faults.affects_photo("hidden", photo)]
    photos += [photo for photo in photos if state.should_inject(faults.repeated_rows)]
    return photos, round(len(matches) * faults.total_factor)


def _find_matches(state: ServerState, query: Query) -> tuple[PhotoIndices, PhotoIndices]:
    """The photos inside the date window and those after it, oldest first."""
    catalogue, faults = state.catalogue, state.faults
    photos = _filter_by_tags(catalogue, query)
    if licenses := query.get("license"):
        license_ids = [int(number) for number in licenses.split(",") if number.isdecimal()]
        photos = photos[np.isin(catalogue.licenses[photos], license_ids)]
    first = _parse_timestamp(query.get("min_upload_date") or "0") - faults.widen_s
    last = _parse_timestamp(query.get("max_upload_date") or str(2**40)) + faults.widen_s
    start, stop = np.searchsorted(catalogue.upload_times[photos], [first, last + 1])
    return photos[start:stop], photos[stop:]


def _filter_by_tags(catalogue: Catalogue, query: Query) -> PhotoIndices:
    requires_all = query.get("tag_mode") == "all" or not query.get("tags")
    tags = query["tags"].split(",") if query.get("tags") else query.get("text", "").split()
    if requires_all and len(tags) > 20:
        raise FlickrError(1, "Too many tags in ALL query")
    # Flickr does not document that it normalizes `tags`, so only `text` is normalized.
    if not query.get("tags"):
        tags = [normalize_tag(word) for word in tags]
    tag_matches = [catalogue.find_by_tag(tag.lower()) for tag in tags if not tag.startswith("-")]
    if len(tag_matches) == len(tags) == 1:
        return tag_matches[0]
    photos: PhotoIndices = np.arange(len(catalogue))
    if tag_matches:
        photos = reduce(np.intersect1d if requires_all else np.union1d, tag_matches)
    for tag in tags:
        if tag.startswith("-"):
            photos = np.setdiff1d(photos, catalogue.find_by_tag(tag[1:].lower()))
    return photos[np.argsort(catalogue.upload_times[photos], kind="stable")]


def _parse_timestamp(date: str) -> int:
    try:
        if date.lstrip("-").isdecimal():
            return int(date)
        return int(datetime.fromisoformat(date).replace(tzinfo=UTC).timestamp())
    except ValueError:
        raise FlickrError(18, "Illogical arguments") from None


def _perturb_order(state: ServerState, photos: list[int]) -> list[int]:
    if state.faults.disorder:
        order = sorted(range(len(photos)), key=lambda index: index + photos[index] % 5)
        photos = [photos[index] for index in order]
    for _ in range(round(state.faults.unstable * len(photos))):
        a, b = state.random.randrange(len(photos)), state.random.randrange(len(photos))
        photos[a], photos[b] = photos[b], photos[a]
    return photos
