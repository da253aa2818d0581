"""Built-in class lists and users' class files."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError

from candidate_data.classes.keywords import normalize_label
from candidate_data.classes.wordnet import LISTS_DIRECTORY, load_imagenet_classes
from candidate_data.csv_files.reading import (
    MARKDOWN_FENCE,
    has_only_titles,
    read_lines,
    read_records,
)
from candidate_data.dataset.schema import ClassSpec
from candidate_data.errors import InputError
from candidate_data.settings import read_toml

log = logging.getLogger(__name__)

BUILT_IN_CLASS_LISTS = ("cifar10", "cifar10-top25", "imagenet100", "imagenet135")
MAX_FILE_BYTES = 16 * 2**20

_WNID = re.compile(r"n\d{8}", re.IGNORECASE)
_CLASS_HEADING = re.compile(r"class(es|name)?|labels?|name|category|wnid")
_KEYWORD_HEADING = re.compile(r"(keyword|tag|query|searchterm|term|lemma)s?\d*")
_IGNORED_HEADING = re.compile(r"(id|index|note|comment|description|count)s?|")
# The other headings are ordinary nouns, which may be a class or a keyword.
_TECHNICAL_HEADING = re.compile(r"class(es|name)?|wnid|(keyword|searchterm)s?\d*")


@dataclass(frozen=True)
class ClassList:
    """Classes in order, and the crawl settings that the list sets."""

    classes: tuple[ClassSpec, ...]
    since: date | None = None
    until: date | None = None
    size: int | None = None


class _TomlFile(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    classes: dict[str, list[str] | str] = {}
    wnids: list[str] = []
    since: date | None = None
    until: date | None = None
    size: PositiveInt | None = None


def to_absolute_spec(spec: str) -> str:
    """A class list's name that is valid in any working directory."""
    path = Path(spec).expanduser()
    is_file = spec.lower() not in BUILT_IN_CLASS_LISTS and len(path.name) < 255 and path.is_file()
    return str(path.resolve()) if is_file else spec


def load_classes(name_or_file: str | Path) -> ClassList:
    """A built-in list, a TOML file, a CSV of class and keyword, or WordNet ids or names."""
    name = str(name_or_file)
    if wnids := _parse_wnid_list(name):
        return ClassList(_build_classes(name, wnids))
    if name.lower() in BUILT_IN_CLASS_LISTS:
        return _load_toml_classes(LISTS_DIRECTORY / f"{name.lower()}.toml")
    path = Path(name).expanduser()
    if not path.is_file():
        raise InputError(
            f"There is no class list {name!r}. Give a TOML or CSV file, WordNet ids, "
            f"or one of: {', '.join(BUILT_IN_CLASS_LISTS)}."
        )
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES:,} bytes, too large for a class list.")
    text = "".join(read_lines(path))
    if path.suffix.lower() == ".toml" or re.search(r"(?im)^\s*\[classes\]", text):
        return _load_toml_classes(path)
    wnids = _parse_wnid_list(re.sub(f"(#|{MARKDOWN_FENCE}).*", "", text))
    return ClassList(_build_classes(path, wnids or _read_csv_classes(path)))


def _parse_wnid_list(text: str) -> list[list[str]]:
    """A record for each WordNet id, if `text` holds nothing else."""
    words = re.findall(r"""[^\s,;"'\[\]]+""", text)
    return [[word] for word in words] if all(map(_WNID.fullmatch, words)) else []


def _load_toml_classes(path: Path) -> ClassList:
    example = 'Write [classes], then lines such as cat = ["tabby", "tomcat"].'
    try:
        file = _TomlFile.model_validate(read_toml(path, example))
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"][:2]))
        hint = f"{problem['msg']}." if key in ("since", "until", "size") else example
        raise InputError(f"{path}: cannot use {key!r}. {hint}") from None
    names_by_key: dict[str, str] = {}
    for name in file.classes:  # Each is listed once here, so the two may be meant to differ.
        if (first := names_by_key.setdefault(normalize_label(name), name)) != name:
            raise InputError(f"{path} has both {first!r} and {name!r}. Merge them, or rename one.")
    records = [[wnid] for wnid in file.wnids] + [
        [name, *([words] if isinstance(words, str) else words)]
        for name, words in file.classes.items()
    ]
    return ClassList(_build_classes(path, records), file.since, file.until, file.size)


def _read_csv_classes(path: Path) -> list[list[str]]:
    """Records of a class and its keywords. With a header, only the columns that it names count."""
    records = [r for r in read_records(path) if not r[0].startswith(("#", "sep=", MARKDOWN_FENCE))]
    for index, record in enumerate(records[:10]):  # A title may precede the header.
        if columns := _parse_header(path, record, records[:index]):
            class_index, keyword_indices = columns
            return [
                [row[class_index] if class_index < len(row) else ""]
                + [cell for i, cell in enumerate(row) if i in keyword_indices or i >= len(record)]
                for row in records[index + 1 :]
                if row != record  # Concatenated files repeat their header.
            ]
    has_keywords = [any(map(str.strip, record[1:])) for record in records]
    is_first_bare = len(records) > 2 and not has_keywords[0] and all(has_keywords[1:])
    if is_first_bare and not _WNID.match(records[0][0]):
        raise InputError(
            f"{path}: {records[0][0]!r} has no keyword, unlike every other line. Delete it if it "
            "is a title, or give it a keyword."
        )
    return records


def _parse_header(
    path: Path, record: list[str], above: list[list[str]]
) -> tuple[int, list[int]] | None:
    """The indices of the class and keyword columns, or None if `record` is a data row."""
    headings = [re.sub(r"[\W_]", "", cell.lower()) for cell in record]
    class_indices, keyword_indices, ignored_indices, technical_indices = (
        [index for index, heading in enumerate(headings) if pattern.fullmatch(heading)]
        for pattern in (_CLASS_HEADING, _KEYWORD_HEADING, _IGNORED_HEADING, _TECHNICAL_HEADING)
    )
    if not class_indices or (above and not keyword_indices):
        return None
    is_all_headings = len(class_indices + keyword_indices + ignored_indices) == len(record)
    is_header = (technical_indices and keyword_indices) or (is_all_headings and not above)
    if is_header and has_only_titles(above, row_width=2):  # A class and one keyword.
        return class_indices[0], keyword_indices
    # `label,sticker` and `sticker,label,tag` are classes. `label,tag,sticker` may be either.
    if technical_indices or (keyword_indices and 0 in class_indices + keyword_indices):
        raise InputError(
            f"{path}: the row {','.join(record)!r} could be a header or a class. Make the first "
            "line `class,keyword`, with each class in the first column and its keywords after it."
        )
    return None


def _build_classes(origin: object, records: Iterable[Sequence[str]]) -> tuple[ClassSpec, ...]:
    """Each record is a class and any keywords. A class without keywords is its own keyword."""
    names_by_key: dict[str, str] = {}
    keywords: dict[str, dict[str, None]] = {}
    for name, *cells in filter(None, records):
        name = name.strip()
        if _WNID.fullmatch(name[:9]) and name[9:10] == " ":  # ImageNet's "n01440764 tench, ..."
            name, cells = name[:9], [name[10:], *cells]
        parts = [part for cell in cells for part in re.split("[,;|]", cell)]
        words = [" ".join(part.split()) for part in parts if part.strip()]
        if words and not name:
            raise InputError(f"{origin}: the keyword {words[0]!r} has no class. Give it one.")
        if name:
            first = names_by_key.setdefault(normalize_label(name), name)
            if first.casefold() != name.casefold():
                log.warning("%s: reading the class %r as %r.", origin, name, first)
            keywords.setdefault(first, {}).update(dict.fromkeys(words))
    if not keywords:
        raise InputError(f"{origin} names no classes. Add at least one.")
    return tuple(_create_class_spec(origin, name, tuple(words)) for name, words in keywords.items())


def _create_class_spec(origin: object, name: str, keywords: tuple[str, ...]) -> ClassSpec:
    if not _WNID.fullmatch(name):
        return ClassSpec(name, keywords or (name,))
    wnid = name.lower()
    if known := load_imagenet_classes().get(wnid):
        return ClassSpec(known.name, keywords or known.keywords, wnid)
    if not keywords:
        raise InputError(
            f"{origin}: {wnid} is not one of the 1,000 ImageNet classes. "
            f"Correct it, or give its keywords, as in {wnid},first keyword."
        )
    return ClassSpec(wnid, keywords, wnid)
