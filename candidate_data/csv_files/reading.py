"""CSV files in the variants that users and spreadsheets save."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import islice, pairwise, takewhile, tee
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from candidate_data.errors import InputError

log = logging.getLogger(__name__)

SEPARATORS = ",;\t|"
MAX_HEADER_LINES = 50
MAX_LINE_CHARS = 16 * 2**20
MARKDOWN_FENCE = "```"  # Around a table that was pasted from a chat or a page.

csv.field_size_limit(MAX_LINE_CHARS)


class _Record(NamedTuple):
    cells: list[str]
    lines: list[str]  # The non-blank lines of the file that it spans.
    line_number: int
    last_line_number: int


def normalize_column_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def read_lines(path: Path) -> Iterator[str]:
    """The lines of a UTF-8 file, with their endings."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            while line := file.readline(MAX_LINE_CHARS):
                if len(line) == MAX_LINE_CHARS:
                    raise InputError(f"{path}: split its line of over {len(line):,} characters.")
                yield line
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (CSV UTF-8).") from None


def read_delimited(
    path: Path, expected_columns: Collection[str], single_line_columns: Collection[str] = ()
) -> pa.Table:
    """Text columns under normalized names; empty cells are null, and empty rows are skipped.

    The header is the first line that names one of `expected_columns`. It also determines the
    separator. A line break inside a cell of `single_line_columns` is an error.
    """
    top = list(islice(read_lines(path), MAX_HEADER_LINES))
    separator, skip, header = _find_header(path, top, expected_columns)
    names = [normalize_column_name(name) for name in header]
    for name in expected_columns:
        if names.count(normalize_column_name(name)) > 1:
            raise InputError(f"{path} has two columns named {name}. Rename one.")

    columns: list[list[str | None]] = [[] for _ in names]
    records = _iter_records(path, separator, skip, len(names))
    if any(line.lstrip().startswith(MARKDOWN_FENCE) for line in top[:skip]):
        records = _iter_fenced_records(records, path)
    ambiguous_records = []
    for record in records:
        cells = record.cells
        if cells != header or len(header) == 1:  # Concatenated files repeat their header.
            for index, column in enumerate(columns):
                column.append((cells[index] or None) if index < len(cells) else None)
        if len(record.lines) > 1:
            named_cells = zip(names, cells, strict=False)
            if any(n in single_line_columns and _is_multiline(cell) for n, cell in named_cells):
                raise _build_stray_quote_error(path, record)
            if all(line.count(separator) == len(names) - 1 for line in record.lines):
                ambiguous_records.append(record)
    if ambiguous_records and _count_filled_cells(header) == 1:
        all_records = list(_iter_records(path, separator, skip, len(names)))
        _reject_merged_texts(path, ambiguous_records, all_records)
    _reject_merged_rows(path, ambiguous_records, separator, columns)
    named = {name: cells for name, cells in zip(names, columns, strict=True) if name}
    return pa.table({name: pa.array(cells, pa.large_string()) for name, cells in named.items()})


def read_records(path: Path) -> list[list[str]]:
    """The rows of a file that may have no header, and rows of any length, each on one line."""
    top = list(islice(read_lines(path), MAX_HEADER_LINES))
    # On a tie the comma loses: it is the one that also occurs inside cells.
    line_counts = {s: sum(len(_split_line(line, s)) > 1 for line in top) for s in SEPARATORS}
    separator = max(reversed(SEPARATORS), key=line_counts.__getitem__)
    records = list(_iter_records(path, separator))
    for record in records:
        if any(map(_is_multiline, record.cells)):
            raise _build_stray_quote_error(path, record)
    return [record.cells for record in records]


def has_only_titles(rows: Iterable[list[str]], row_width: int) -> bool:
    """Whether `rows`, which precede a header, can be skipped: none has a data row's cell count."""
    return all(_count_filled_cells(cells) < row_width for cells in rows)


def _count_filled_cells(cells: Iterable[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _is_multiline(cell: str) -> bool:
    return re.search(r"[\r\n]", cell.strip()) is not None


def _reject_merged_rows(
    path: Path, records: list[_Record], separator: str, columns: list[list[str | None]]
) -> None:
    """Each of `records` is either one row with a multi-line cell, or rows between stray quotes.

    It is taken for several rows if a value inside the quotes is like one in its column: the same
    label, or a number with as many digits. A column of unique values cannot give that evidence;
    there a tab, which is rare in prose, is enough.
    """
    if not records:
        return
    column_patterns = [Counter(map(_mask_digits, filter(None, column))) for column in columns]
    for record in records:
        rows = [line.rstrip("\r\n").split(separator) for line in record.lines]
        quoted_index = next(i for i, cell in enumerate(record.cells) if re.search(r"[\r\n]", cell))
        for index, patterns in enumerate(column_patterns):
            quoted_rows = rows[1:] if index < quoted_index else rows[:-1]
            is_tab_enough = separator == "\t" and patterns.total() == len(patterns)
            if index != quoted_index and any(
                row[index] and (is_tab_enough or _mask_digits(row[index]) in patterns)
                for row in quoted_rows
            ):
                raise _build_stray_quote_error(path, record)


def _reject_merged_texts(path: Path, ambiguous: list[_Record], records: list[_Record]) -> None:
    """With one column, only the quoting shows whether a multi-line cell is one row.

    Two stray quotes make one such cell. A CSV writer leaves no quote in an unquoted cell.
    """
    quoted = [record for record in records if record.lines[0].lstrip().startswith('"')]
    has_bare_quotes = sum('"' in record.lines[0] for record in records) > len(quoted)
    multiline_count = sum(len(record.lines) > 1 for record in quoted)
    if not has_bare_quotes and (multiline_count > 1 or len(quoted) == len(records) > 1):
        return
    has_empty_rows = any(
        after.line_number > before.last_line_number + 1 for before, after in pairwise(records)
    )
    other_lengths = [len(record.lines[0]) for record in quoted if len(record.lines) == 1]
    for record in ambiguous:
        text = "".join(record.cells)
        line_count = record.last_line_number - record.line_number + 1
        is_one_cell = (
            '"' in text  # It was doubled.
            or (line_count > len(record.lines) and not has_empty_rows)  # It has paragraphs.
            or ("\r" not in text and record.lines[-1].endswith("\r\n"))  # As Excel saves it.
            or (not has_bare_quotes and len(text) <= max(other_lengths, default=0))
        )
        if not is_one_cell:
            raise _build_stray_quote_error(path, record, "put quotes around every cell")


def _mask_digits(cell: str) -> str:
    return re.sub(r"\d", "0", cell)


def _build_stray_quote_error(
    path: Path, record: _Record, remedy: str = "remove its line breaks"
) -> InputError:
    return InputError(
        f"{path}, line {record.line_number}: a quote opens a cell that spans {len(record.lines)} "
        f"lines, to line {record.last_line_number}, which look like separate rows. Put quotes "
        "around each cell that holds a quote, and double the quotes inside it; or, if it is one "
        f"cell, {remedy}."
    )


def _iter_fenced_records(records: Iterator[_Record], path: Path) -> Iterator[_Record]:
    yield from takewhile(lambda record: "".join(record.cells).strip() != MARKDOWN_FENCE, records)
    if next(records, None):
        raise InputError(
            f"{path} has text after its closing {MARKDOWN_FENCE}. Keep only the table."
        )


def _split_line(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _iter_records(
    path: Path, separator: str, skip: int = 0, width: int | None = None
) -> Iterator[_Record]:
    parsed_lines, raw_lines = tee(islice(read_lines(path), skip, None))
    reader = csv.reader(parsed_lines, delimiter=separator, skipinitialspace=True, strict=True)
    line_count = 0
    try:
        for cells in reader:
            lines = list(filter(str.strip, islice(raw_lines, reader.line_num - line_count)))
            if width is not None and any(map(str.strip, cells[width:])):
                raise csv.Error(f"{len(cells)} cells under {width} columns")
            if any(map(str.strip, cells)):
                yield _Record(cells, lines, skip + line_count + 1, skip + reader.line_num)
            line_count = reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{path}, line {skip + line_count + 1}: {error}. Put quotes around each cell that "
            f"holds {separator!r} or a quote, and double the quotes inside it."
        ) from None


def _find_header(path: Path, lines: list[str], columns: Collection[str]) -> tuple[str, int, list]:
    """The separator, the number of lines up to and including the header, and its cells."""
    expected = set(map(normalize_column_name, columns))
    # A header of one column has no separator, so the first of these is used.
    separators = "\t" + SEPARATORS if path.suffix.lower() == ".tsv" else SEPARATORS
    detail = ""
    for index, line in enumerate(lines):
        names = {s: set(map(normalize_column_name, _split_line(line, s))) for s in separators}
        separator = max(names, key=lambda candidate: len(names[candidate] & expected))
        if name_count := len(names[separator] & expected):
            rows = [_split_line(text, separator) for text in lines]
            if _can_skip_to_header(path, rows, index, name_count):
                return separator, index + 1, rows[index]
            detail = f" Line {index + 1} names one, but the lines above it look like rows."
            break
    raise InputError(
        f"{path} has no header row with any of the columns {', '.join(columns)}.{detail} "
        "Name the columns in the first line."
    )


def _can_skip_to_header(path: Path, rows: list[list[str]], index: int, name_count: int) -> bool:
    """Whether `rows[index]`, which names `name_count` expected columns, can be the header."""
    above, width = rows[:index], _count_filled_cells(rows[index])
    previous = "".join(above[-1]).strip() if above else ""
    if not any(map(_count_filled_cells, above)) or previous.startswith((MARKDOWN_FENCE, "sep=")):
        return True
    if not previous and name_count == width:  # Only column names, after an empty line.
        if not has_only_titles(above, width):
            log.warning("%s: skipped the %d lines above its header, as a title.", path, index)
        return True
    below = [cells for cells in rows[index + 1 :] if len(cells) > 1 or "".join(cells).strip()]
    return (not below or any(len(cells) > 1 for cells in below)) and has_only_titles(above, width)
