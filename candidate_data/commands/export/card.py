"""The dataset card: an export's contents, sources and checked test sets."""

import re

import pyarrow as pa
import pyarrow.compute as pc
from jinja2 import Environment, PackageLoader, StrictUndefined

from candidate_data import __version__
from candidate_data.commands.export.formats.base import FormatWriter
from candidate_data.commands.export.options import ExportOptions
from candidate_data.dataset import ClassCount, columns


def count_column_values(rows: pa.Table, column: str) -> dict[str, int]:
    return dict(sorted(columns.count_values(pc.fill_null(rows[column], "unknown")).items()))


def render_card(writer: FormatWriter, options: ExportOptions, counts: dict[str, ClassCount]) -> str:
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        undefined=StrictUndefined,
        finalize=_escape_markdown,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return templates.get_template("card.md.jinja").render(
        version=__version__,
        writer=writer,
        options=options,
        counts=counts,
        class_indices={name: str(index) for index, name in enumerate(writer.class_names)},
        sources=count_column_values(writer.rows, "source"),
        licenses=count_column_values(writer.rows, "license"),
        owner_count=pc.count_distinct(writer.rows["owner"]).as_py(),
    )


def _escape_markdown(value: object) -> str:
    if hasattr(value, "__html__"):  # From the `safe` filter.
        return str(value)
    if isinstance(value, int):
        return f"{value:,}"
    return re.sub(r"[^\w .,%~-]|(?<!\w)_|_(?!\w)|~~", _to_html_entities, str(value))


def _to_html_entities(match: re.Match[str]) -> str:
    return "".join(f"&#{ord(character)};" for character in match[0])
