from datetime import date
from typing import TYPE_CHECKING, Literal, Self

from pydantic import model_validator

from candidate_data.commands.export.formats import FORMATS
from candidate_data.options import REQUIRED, Converted, FilePath, Strings, argument, option
from candidate_data.settings import PipelineOptions

if TYPE_CHECKING:
    FormatName = str
else:
    FormatName = Literal[tuple(FORMATS)]
_FORMAT_HELP = "; ".join(f"{name}: {description}" for name, description in FORMATS.items())


class ExportOptions(PipelineOptions):
    out: FilePath = argument(
        "A new directory, or an earlier export.", "OUT", default=REQUIRED, kw_only=False
    )
    format: FormatName = option("manifest", f"The layout ({_FORMAT_HELP}).")
    all: bool = option(False, "Write every row, usable or not (manifest only).")
    classes: Strings = option((), "Export only this class.", "NAME", "--class")
    licenses: Strings = option((), "Export only rows with this licence.", "NAME", "--license")
    keywords: Strings = option((), "Export only rows with this keyword.", "NAME", "--keyword")
    min_label_score: float | None = option(None, "Leave out rows that `audit` scored lower.")
    size: int | None = option(None, "The side of an npz's images, in pixels.", gt=0, le=4096)
    name: str | None = option(None, "The title of the card. Default: the dataset's name.")
    creator: str = option("Not stated", "The creator, for the card and the Croissant file.")
    url: str = option("./", "Where the export will be published.", "URL")
    published: Converted[date | str | None, date | None] = option(
        None, "The publication date. Default: the day that the dataset was created.", "DATE"
    )

    @model_validator(mode="after")
    def _check_format(self) -> Self:
        if self.all and self.format != "manifest":
            raise ValueError("--all includes held-back rows, so it needs --format manifest")
        if self.size and self.format != "npz":
            raise ValueError("--size is for --format npz; the others keep the stored pixels")
        return self
