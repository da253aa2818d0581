"""A SOURCE: one way to name data, whatever its format."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from candidate_data.errors import InputError
from candidate_data.options import StrPath
from candidate_data.readers.directories import find_splits
from candidate_data.readers.items import (
    AbsentSourceError,
    Columns,
    Contents,
    Item,
    ReadRequest,
    Role,
)
from candidate_data.readers.known import KNOWN_SOURCES, read_known_source
from candidate_data.readers.registry import read_path
from candidate_data.readers.splits import TRAINING_SPLITS
from candidate_data.settings import SourceOptions

SPLIT_SEPARATOR = "#split="


@dataclass(frozen=True)
class Source:
    name: str
    path: Path | None  # None for a known name.
    split: str | None
    role: Role
    options: SourceOptions

    @classmethod
    def from_spec(cls, spec: StrPath, role: Role, options: SourceOptions) -> Self:
        text, split = os.fspath(spec), None
        if SPLIT_SEPARATOR in text and not Path(text).exists():
            text, _, split = text.rpartition(SPLIT_SEPARATOR)
        path = Path(os.path.expanduser(text))  # noqa: PTH111 (pathlib raises on an unknown user)
        if text and path.exists():
            path = Path(os.path.abspath(path))  # noqa: PTH100 (a link may be pointed elsewhere)
            return cls(path.name, path, split, role, options)
        if text.lower() in KNOWN_SOURCES and split is None:
            return cls(text.lower(), None, None, role, options)
        if "://" in text:
            raise InputError(f"{text} is a URL. Download it first, and name the file.")
        raise AbsentSourceError(
            f"{text!r} does not exist, and is not a known name ({', '.join(KNOWN_SOURCES)}). "
            "Name a directory of images, a table, an array file or another dataset."
        )

    @property
    def spec(self) -> str:
        """Names the same data from any working directory."""
        return f"{self.path or self.name}{SPLIT_SEPARATOR + self.split if self.split else ''}"

    def read_contents(self, columns: Columns | None = None) -> Contents:
        columns = columns or Columns()
        contents = self.path and read_path(ReadRequest(self.path, self.split, self.role, columns))
        column = columns.label or columns.id or columns.keyword
        if column and not (contents and contents.has_columns):
            raise InputError(f"{self.name} has no columns. Omit the option that names {column!r}.")
        return contents or read_known_source(self.name, self.options)

    def read_other_splits(self, contents: Contents, columns: Columns) -> Iterator[Item]:
        """The items of the splits that `contents`, which was read with `columns`, omits."""
        source, splits = self, contents.other_splits
        if parent := self._find_parent(contents):
            # Beside a directory that was named on its own, dev is more often source code.
            source, skipped = parent, (*TRAINING_SPLITS, "dev")
            splits = [name for name in parent._list_splits() if name.lower() not in skipped]
        has_relative_keys = bool(source.path and source.path.is_dir())
        for split in splits:
            with suppress(AbsentSourceError):  # An empty directory.
                for item in replace(source, split=split).read_contents(columns).iter_items():
                    yield replace(item, key=None) if has_relative_keys else item

    def is_training_data(self, contents: Contents) -> bool:
        """Whether `contents` is all the training rows of a path, and not a class or other split."""
        if contents.history or self.path is None:
            return False
        split = self.split or contents.split
        if split is None:
            return self.name.lower() not in TRAINING_SPLITS or bool(self._find_parent(contents))
        is_class = self.path.is_dir() and contents.split not in self._list_splits()
        return split.lower() in TRAINING_SPLITS and not is_class

    def _find_parent(self, contents: Contents) -> Self | None:
        """`data#split=train` for `data/train`."""
        if not self.path or self.split or contents.history:
            return None
        parent = replace(self, name=self.path.parent.name, path=self.path.parent, split=self.name)
        is_split = self.name.lower() in TRAINING_SPLITS and self.name in parent._list_splits()
        return parent if is_split else None

    def _list_splits(self) -> list[str]:
        with suppress(PermissionError):
            return find_splits(self.path) if self.path else []
        return []
