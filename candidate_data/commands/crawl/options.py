import time
from calendar import timegm
from datetime import date, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, model_validator

from candidate_data.ingest.options import CLASSES_HELP, ClassesName, DownloadOptions
from candidate_data.options import LOWERCASE, Converted, Strings, option
from candidate_data.services.options import ServiceOptions
from candidate_data.services.protocol import DAY_S, Window
from candidate_data.settings import PipelineOptions

DEFAULT_PER_CLASS = 5000
DEFAULT_SIZE = 256


def _parse_date(value: Any) -> Any:
    """Accept any unambiguous format of a whole day."""
    from dateutil import parser

    if isinstance(value, date):
        return value.date() if isinstance(value, datetime) else value
    text = str(value).strip()
    year_first = text[:4].isdecimal()
    try:
        dates = {
            parser.parse(text, default=default, dayfirst=day_first and not year_first).date()
            for default, day_first in ((datetime(2000, 1, 1), False), (datetime(2004, 3, 3), True))
        }
    except (ValueError, OverflowError):
        dates = set()
    if len(dates) != 1:
        raise ValueError("write the day as YYYY-MM-DD")
    return dates.pop()


Day = Annotated[Converted[date | str | None, date | None], BeforeValidator(_parse_date)]


class CrawlOptions(ServiceOptions, DownloadOptions, PipelineOptions):
    classes: ClassesName = option(None, CLASSES_HELP, "NAME|FILE")
    since: Day = option(None, "The first upload day, UTC. Default: the class list's.", "DATE")
    until: Day = option(None, "The last upload day, included. Default: the class list's.", "DATE")
    per_class: int | None = option(
        None, "Rows for each class; 0 takes all. Default: 5,000 without --classes, else all.", ge=0
    )
    licenses: Strings = option(
        (), "Such as cc-by,cc0. Default: all.", "NAMES", "--license", "--licenses"
    )
    source: Annotated[Literal["flickr", "commons"], LOWERCASE] = option("flickr", "The service.")
    retry_rejected: bool = option(False, "Download rejected rows once more.")
    dry_run: bool = option(False, "Only estimate the photos, API calls, hours and disk space.")

    @model_validator(mode="after")
    def _check_dates(self) -> Self:
        if self.since and self.until and self.since > self.until:
            raise ValueError(f"since ({self.since}) is after until ({self.until}); change one")
        if self.dates.first > self.dates.last:
            raise ValueError(
                f"the dates ({self.since} to {self.until or 'now'}) are outside 1970 to now"
            )
        return self

    @property
    def service(self) -> str:
        return self.source

    @property
    def image_size(self) -> int:
        return self.size or DEFAULT_SIZE

    @property
    def dates(self) -> Window:
        """Both days are included. The future is not, so a later run searches it."""
        now = int(time.time())
        first = timegm(self.since.timetuple()) if self.since else 0
        last = timegm(self.until.timetuple()) + DAY_S - 1 if self.until else now
        return Window(max(first, 0), min(last, now))
