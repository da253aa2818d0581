"""Options for storing a source's rows."""

from collections.abc import Callable, Sequence
from typing import Annotated, Literal

from pydantic import BeforeValidator

from candidate_data.options import (
    Converted,
    OptionalName,
    Options,
    StrPath,
    callback,
    option,
    to_strings,
)
from candidate_data.services.options import HttpOptions

MAX_CROPPED_SIZE = 32
DEFAULT_CLASSES = "cifar10-top25"
CLASSES_HELP = (
    "cifar10, cifar10-top25, imagenet100, imagenet135, WordNet ids or a classes file. "
    f"Default: {DEFAULT_CLASSES}."
)
ClassesName = Annotated[
    Converted[StrPath | Sequence[str] | None, str | None],
    BeforeValidator(lambda value: ",".join(to_strings(value)) or None),
]


class DownloadOptions(HttpOptions):
    size: int | None = option(None, "Shrink the short side to N pixels.", gt=0, le=8192)
    fit: Literal["keep", "crop"] | None = option(
        None, "Keep the aspect ratio, or crop to a square. Default: crop up to 32 px, else keep."
    )

    @property
    def chosen_fit(self) -> Literal["keep", "crop"]:
        return self.fit or ("crop" if self.size and self.size <= MAX_CROPPED_SIZE else "keep")


class ClassNameOptions(Options):
    classes: OptionalName = option(None, "Names for integer labels and WordNet ids.", "NAME|FILE")


class IngestOptions(ClassNameOptions, DownloadOptions):
    name: str | None = option(None, "The rows' `source`. Default: the file name.", "NAME")
    label_column: str | None = option(None, "Default: class_name, else label.", "COLUMN")
    id_column: str | None = option(None, "Default: id, else index, else the row number.", "COLUMN")
    keyword_column: str | None = option(None, "Default: keyword.", "COLUMN")
    content_column: Literal["image", "path", "url", "text"] | None = option(
        None, "Default: the first of these that the table has."
    )
    alike_labels: Literal["merge", "keep"] | None = option(
        None, "Whether labels such as `Cat` and `cat` are one class."
    )
    sync: bool = option(False, "Leave out the rows that the source no longer lists.")


class RemovalConsentOptions(Options):
    confirm_removal: Callable[[str], bool] | None = callback(
        "Called with a question. Own rows that an imported export took down are removed only if "
        "it returns True."
    )
