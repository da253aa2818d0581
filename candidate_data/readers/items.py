"""The input and output types of every reader."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal, Self

import numpy as np

from candidate_data.dataset import ClassSpec, Row, Snapshot
from candidate_data.errors import InputError
from candidate_data.progress import track_progress

# Which split to read from a file that holds both a training and a test split. `predict` reads
# every row of a file with a `split` column, and otherwise the test split.
Role = Literal["train", "test", "predict"]
RawImage = bytes | Path | np.ndarray


@dataclass(frozen=True, slots=True)
class Item:
    """One source item. Its content is `image` or `text`, or else to be downloaded from `url`."""

    source_id: str
    label: str | None = None
    keywords: tuple[str, ...] = ()
    image: RawImage | None = None
    text: str | None = None
    url: str | None = None
    provenance: Mapping[str, str | datetime | None] = field(default_factory=dict)
    row: Row | None = None  # From another dataset or an export: it keeps its id and columns.
    # Identifies the item when its content changes: its id or path. A row number does not.
    key: str | None = None
    # An array row's values merely rounded, as decoder version 1 stored them, if `image` differs.
    unstretched_image: np.ndarray | None = None

    @classmethod
    def from_row(cls, row: Row, image: RawImage | None = None) -> Self:
        key = f"{row.source}/{row.source_id}"
        return cls(row.source_id, row.label, row.keywords, image, row.text, row.url, {}, row, key)

    @property
    def is_download(self) -> bool:
        return self.row is None and self.url is not None


@dataclass(frozen=True)
class Contents:
    iter_items: Callable[[], Iterable[Item]]  # Called once for each pass over the source.
    item_count: int
    classes: Sequence[ClassSpec] = ()  # Every label that the items carry.
    split: str | None = None  # Set where ids start again in each split.
    history: Snapshot | None = None  # Verdicts, removals and checks that come with the rows.
    ignored_files: Sequence[str] = ()  # Files that are not images.
    label_row_counts: Mapping[str, int] = field(default_factory=dict)  # If labels are free text.
    keeps_ids: bool = False  # Every item has a `row`.
    other_splits: Sequence[str] = ()  # Names for `#split=` of the splits that were not read.
    has_columns: bool = False  # Whether the reader applies `ReadRequest.columns`.

    def track_items(self, description: str) -> Iterator[Item]:
        """`iter_items()`, with a progress bar."""
        with track_progress(description, self.item_count) as bar:
            for item in self.iter_items():
                yield item
                bar.advance()


@dataclass(frozen=True)
class Columns:
    label: str | None = None
    id: str | None = None
    keyword: str | None = None
    content: str | None = None
    unlabelled: bool = False  # Do not read labels at all.


@dataclass(frozen=True)
class ReadRequest:
    path: Path
    split: str | None = None  # The value of `#split=`.
    role: Role = "train"
    columns: Columns = field(default_factory=Columns)

    @property
    def default_split(self) -> str:
        """The split to read from a file that stores each one in separate arrays or batches."""
        return "test" if self.role == "predict" else self.role

    def match_split(self, available: Sequence[str]) -> str:
        """The one of `available` that `split` names, in any letter case."""
        for name in available:
            if self.split and name.casefold() == self.split.casefold():
                return name
        remedy = f"Its splits are: {', '.join(available)}." if available else "Omit #split=."
        raise AbsentSourceError(f"{self.path} has no split {self.split!r}. {remedy}")

    def reject_split(self) -> None:
        """For a layout without splits."""
        if self.split:
            self.match_split([])


class AbsentSourceError(InputError):
    """The SOURCE, or its split, does not exist or holds no items."""


def to_text(value: object) -> str | None:
    """A label or id as text; 3, 3.0 and " 3" are the same, and a blank is None."""
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, float):
        value = None if value != value else int(value) if value.is_integer() else value
    return None if value is None else str(value).strip() or None
