import logging
from collections.abc import Mapping
from typing import Any

from candidate_data.classes import ClassList, load_classes
from candidate_data.classes.loading import to_absolute_spec
from candidate_data.commands.crawl.estimating import estimate_crawl
from candidate_data.commands.crawl.options import DEFAULT_PER_CLASS, DEFAULT_SIZE, CrawlOptions
from candidate_data.commands.crawl.planning import exclude_removed_keywords, plan_keywords
from candidate_data.commands.crawl.result import CrawlEstimate, CrawlResult
from candidate_data.commands.crawl.running import run_crawl
from candidate_data.commands.crawl.work_queue import WorkQueue
from candidate_data.commands.declaration import command, declare_dry_run
from candidate_data.dataset import Dataset
from candidate_data.dataset.catalog import Catalog, read_catalog
from candidate_data.errors import InputError
from candidate_data.ingest.crawl_database import open_crawl_database
from candidate_data.ingest.options import DEFAULT_CLASSES
from candidate_data.net.event_loop import run_async
from candidate_data.services.connection import get_api_key
from candidate_data.services.flickr.api import NOTICE
from candidate_data.services.licenses import parse_licenses

# These apply to one run. Also, another person's dataset must not disable the address filter.
_UNSAVED_OPTIONS = {"dry_run", "retry_rejected", "allow_private"}
_SHAPE_KEY = "crawled_shape"

log = logging.getLogger(__name__)


def _load_saved_options(dataset: Dataset, given: Mapping[str, Any]) -> dict[str, Any]:
    saved, stale_names = dataset.load_settings("crawl"), set(_UNSAVED_OPTIONS)
    if "source" in given and str(given["source"]).lower() != saved.get("source", "flickr"):
        stale_names |= {"endpoint", "calls_per_hour"}
    return {name: value for name, value in saved.items() if name not in stale_names}


@declare_dry_run(CrawlResult, CrawlEstimate)
@command(CrawlOptions, load_saved=_load_saved_options)
def crawl(dataset: Dataset, options: CrawlOptions) -> CrawlResult | CrawlEstimate:
    catalog = read_catalog(dataset.path)
    _require_safe_to_resume(dataset, catalog, options)
    classes = load_classes(options.classes or DEFAULT_CLASSES)
    given = options.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    if options.classes:
        given["classes"] = to_absolute_spec(options.classes)
    defaults = _get_defaults(dataset, catalog, classes, given)
    options = CrawlOptions.resolve("crawl", given, saved=defaults)
    keywords = plan_keywords(classes.classes, options.source)
    parse_licenses(options.licenses)  # These two fail early, before anything is written.
    get_api_key(options)
    if options.dry_run:
        return run_async(estimate_crawl(keywords, options))
    with dataset.open_writer() as writer:
        writer.declare_classes(classes.classes)
        saved = {name: value for name, value in given.items() if name not in _UNSAVED_OPTIONS}
        dataset.save_settings("crawl", saved)
        dataset.save_settings(_SHAPE_KEY, {"size": options.size, "fit": options.chosen_fit})
        if options.source == "flickr" and not options.is_local:
            log.info(NOTICE)
        keywords = exclude_removed_keywords(keywords, writer, options.source)
        with open_crawl_database(writer.root) as db:
            queue = WorkQueue(db, writer, options.source, options.dates)
            result = run_crawl(dataset, queue, keywords, options)
    filled_classes = {count.class_name for count in result.keywords if count.kept}
    empty_classes = [spec.name for spec in classes.classes if spec.name not in filled_classes]
    if empty_classes and not result.incomplete:
        log.warning("No photos for: %s. Add keywords or widen the dates.", ", ".join(empty_classes))
    return result


def _require_safe_to_resume(dataset: Dataset, catalog: Catalog, options: CrawlOptions) -> None:
    is_trusted = "endpoint" in options.get_given() or options.is_local or options.is_official
    if options.endpoint and not is_trusted:
        # The dataset may be another person's, and the API key is sent to the endpoint.
        raise InputError(
            f"{dataset.path} was crawled from {options.endpoint}. If you trust that address with "
            "your key, give it with --endpoint."
        )
    if options.classes is None and catalog.parts and "crawl" not in catalog.settings:
        raise InputError(
            f"{dataset.path} has rows that were not crawled, so there is no default for what to "
            "collect. Give --classes, or name a new dataset with -d."
        )


def _get_defaults(
    dataset: Dataset, catalog: Catalog, classes: ClassList, given: dict[str, Any]
) -> dict[str, Any]:
    """The defaults that follow from the class list and from the images already stored."""
    shape = catalog.settings.get(_SHAPE_KEY, {}) if catalog.shards else {}
    if any(given.get(name, value) != value for name, value in shape.items()):
        raise InputError(
            f"{dataset.path} was crawled with --size {shape['size']} --fit {shape['fit']}, and "
            "its images are not fetched again. Keep those, or name a new dataset with -d."
        )
    defaults = {
        "since": classes.since,
        "until": classes.until,
        "size": classes.size or DEFAULT_SIZE,
        "per_class": None if "classes" in given else DEFAULT_PER_CLASS,
    }
    return {name: value for name, value in defaults.items() if value} | shape
