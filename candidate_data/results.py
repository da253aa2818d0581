"""The base class of command results, which renders them as text, HTML and JSON."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

from pydantic_core import to_jsonable_python


class Table:
    """Numbers are aligned to the right, and text to the left.

    rich's table would add 0.85 s to `status` for 1,000 classes.
    """

    def __init__(self, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
        self._header, self._rows = header, [list(row) for row in rows]

    def to_text(self) -> str:
        columns = []
        for title, *values in zip(self._header, *self._rows, strict=True):
            cells = [title, *map(_format_cell, values)]
            align = str.rjust if any(isinstance(v, int | float) for v in values) else str.ljust
            width = max(map(len, cells))
            columns.append([align(cell, width) for cell in cells])
        return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))

    def to_html(self) -> str:
        import pandas as pd

        cells = [list(map(_format_cell, row)) for row in self._rows]
        return pd.DataFrame(cells, columns=self._header).to_html(index=False)


Blocks = Iterator[str | Table]


@dataclass(frozen=True)
class Result:
    """`print(result)` gives the command's output. Fields with `repr=False` are not in its JSON."""

    def render_blocks(self) -> Blocks:
        """Yield the paragraphs and tables of the output."""
        raise NotImplementedError

    def to_json(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        values = {field.name: getattr(self, field.name) for field in fields(self) if field.repr}
        return to_jsonable_python(values, inf_nan_mode="null", fallback=lambda v: v.tolist())

    def wait_until_stopped(self) -> None:
        """Block while a server that the command has started is running."""

    def _list_displayed_blocks(self) -> list[str | Table]:
        return [*self.render_blocks(), *filter(None, [getattr(self, "incomplete", None)])]

    def __str__(self) -> str:
        return format_blocks(self._list_displayed_blocks())

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        import html

        blocks = (
            block.to_html() if isinstance(block, Table) else f"<p>{html.escape(block)}</p>"
            for block in self._list_displayed_blocks()
        )
        return {"text/plain": str(self), "text/html": "\n".join(blocks)}


def format_blocks(blocks: Iterable[str | Table]) -> str:
    lines = (block.to_text() if isinstance(block, Table) else block for block in blocks)
    return escape_control_characters("\n".join(lines))


def escape_control_characters(text: str) -> str:
    """Titles and labels are untrusted input, and must not control the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "-" if value is None else escape_control_characters(str(value)).replace("\n", " ")
