"""Turns a crawl's classes and options into search terms and a search service."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from candidate_data.classes import to_flickr_tag
from candidate_data.classes.keywords import warn_of_shared_keywords
from candidate_data.commands.crawl.options import CrawlOptions
from candidate_data.dataset import ClassSpec, Writer
from candidate_data.errors import InputError
from candidate_data.services.api_client import ApiClient
from candidate_data.services.commons.search import CommonsSearch, to_commons_term
from candidate_data.services.connection import get_api_key
from candidate_data.services.flickr.api import FlickrApi
from candidate_data.services.flickr.search import FlickrSearch
from candidate_data.services.licenses import parse_licenses
from candidate_data.services.protocol import SearchService

TERM_NORMALIZERS = {"flickr": to_flickr_tag, "commons": to_commons_term}

log = logging.getLogger(__name__)


class Keyword(NamedTuple):
    label: str
    keyword: str
    term: str


def plan_keywords(classes: Sequence[ClassSpec], source: str) -> list[Keyword]:
    """One keyword for each class and normalized term."""
    keywords: dict[tuple[str, str], Keyword] = {}
    for spec in classes:
        for keyword in spec.keywords:
            if not (term := TERM_NORMALIZERS[source](keyword)):
                raise InputError(f"Keyword {keyword!r} of {spec.name} has no letters or digits.")
            keywords.setdefault((spec.name, term), Keyword(spec.name, keyword, term))
    warn_of_shared_keywords(classes, TERM_NORMALIZERS[source])
    return list(keywords.values())


def exclude_removed_keywords(keywords: list[Keyword], writer: Writer, source: str) -> list[Keyword]:
    removed = set(map(TERM_NORMALIZERS[source], writer.tombstones.banned.get("keyword", ())))
    if skipped := [keyword.keyword for keyword in keywords if keyword.term in removed]:
        log.warning("Not searched, since `remove` took them down: %s.", ", ".join(skipped))
    return [keyword for keyword in keywords if keyword.term not in removed]


def make_search_service(client: ApiClient, options: CrawlOptions) -> SearchService:
    size, licenses = options.image_size, parse_licenses(options.licenses)
    if options.source == "commons":
        return CommonsSearch(client, size, licenses)
    return FlickrSearch(FlickrApi(client, get_api_key(options), size, licenses))
