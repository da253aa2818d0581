"""CSV that a spreadsheet opens without running any text in it."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

# Text that starts with a letter and has no digit cannot become a formula, number or date.
_SAFE = re.compile(r"(?!(?:true|false)$)[^\W\d_][^\d]*|[0-9a-f]{64}|[rn][0-9a-f]{8,}|", re.I)
# Excel also takes the full-width signs. A signed number is not a formula.
_FORMULA = re.compile(r"(?![+-][0-9]+(\.[0-9]+)?\Z)\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def to_csv(table: "pd.DataFrame") -> bytes:
    """For results. Only a formula gets a leading apostrophe, so ids join back to their source."""
    return _encode_table(table, _escape_formula)


def to_editable_csv(table: "pd.DataFrame") -> bytes:
    """For files that come back from a spreadsheet: text that it would rewrite is escaped too."""
    return _encode_table(table, _escape_cell)


def _encode_table(table: "pd.DataFrame", escape: Callable[[object], object]) -> bytes:
    """UTF-8 with the byte order mark that Excel needs."""
    escaped = table.astype(object).map(escape).rename(columns=escape)
    return escaped.to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig")


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unescape_cell(cell: str) -> str:
    """The text that `to_editable_csv` was given, with or without its apostrophe."""
    return cell[1:] if cell.startswith("'") and _escape_cell(cell[1:]) == cell else cell


def _escape_cell(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and not _SAFE.fullmatch(cell) else cell
