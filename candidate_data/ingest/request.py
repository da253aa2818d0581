"""The inputs of one import."""

import os
from dataclasses import dataclass, field
from functools import cached_property

from candidate_data.dataset import Dataset
from candidate_data.dataset.origins import Location
from candidate_data.ingest.options import IngestOptions
from candidate_data.readers import Columns, Contents, Source


def get_columns(options: IngestOptions) -> Columns:
    label, id, keyword = options.label_column, options.id_column, options.keyword_column
    return Columns(label, id, keyword, options.content_column)


@dataclass
class ImportRequest:
    dataset: Dataset
    source: Source
    contents: Contents
    options: IngestOptions
    is_append_only: bool = False  # Stored rows are not updated, and no origins are recorded.
    labels: dict[str, str] = field(default_factory=dict)  # The class of each source label.

    @cached_property
    def name(self) -> str:
        """The rows' `source`."""
        split = self.source.path and self.contents.split
        return self.options.name or (f"{self.source.name}#{split}" if split else self.source.name)

    @cached_property
    def is_training_data(self) -> bool:
        return self.source.is_training_data(self.contents)

    @cached_property
    def location(self) -> Location:
        path, split = self.source.path, self.source.split and self.source.split.casefold()
        if path is None:
            return Location(self.source.name, self.source.name, split)
        try:
            return Location(str(path), os.path.relpath(path, self.dataset.path), split)
        except ValueError:  # Windows: they are on different drives.
            return Location(str(path), str(path), split)
