"""Line and bar charts as deterministic SVG text."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "candidate-data",
    # A class name may contain dollar signs: "$5 and $10".
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#a0a7b8",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceef2",
    "legend.frameon": False,
    "axes.prop_cycle": cycler(
        color=["#2b5fd9", "#d9622b", "#1a7a48", "#8a4fc9", "#b58900", "#5d6578"]
    ),
}


def draw_line_chart(
    lines: pd.DataFrame,
    y_label: str,
    *,
    title: str = "",
    marks: Mapping[str, float] | None = None,
    log_axes: str = "",
    y_range: tuple[float, float] | None = None,
) -> str:
    """One line for each column, over the index. `marks` are named positions on the x axis."""
    svg = io.StringIO()
    with _open_axes(svg, 5.4, title, y_label) as axes:
        for name, line in lines.items():
            points = line.dropna()
            axes.plot(points.index, points, label=str(name), marker="." if len(points) < 30 else "")
        for name, position in (marks or {}).items():
            axes.axvline(position, color="#5d6578", linestyle="--", linewidth=1, label=name)
        axes.set_xlabel(str(lines.index.name))
        if pd.api.types.is_integer_dtype(lines.index):
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
            if name in log_axes:
                axes.set(**{f"{name}scale": "log"})
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter("")
        if y_range:
            axes.set_ylim(y_range)
        axes.legend()
    return svg.getvalue()


def draw_accuracy_chart(curves: pd.DataFrame, chosen_epoch: int, title: str = "") -> str:
    """A run's `<set>_accuracy` columns by `epoch`."""
    lines = curves.set_index("epoch").filter(like="_accuracy")
    lines = lines.rename(columns=lambda name: name.removesuffix("_accuracy").replace("_", " "))
    marks = {"chosen epoch": chosen_epoch}
    return draw_line_chart(lines, "accuracy", title=title, marks=marks, y_range=(0, 1.02))


def draw_bar_chart(
    bars: pd.DataFrame,
    y_label: str,
    *,
    title: str = "",
    bounds: Sequence[pd.DataFrame] | None = None,
) -> str:
    """A group of bars for each row. `bounds` are the low and high ends of error bars."""
    svg = io.StringIO()
    with _open_axes(svg, max(5.4, 0.16 * len(bars)), title, y_label) as axes:
        width = 0.8 / len(bars.columns)
        centres = np.arange(len(bars))
        for index, (name, heights) in enumerate(bars.items()):
            errors = [(bound[name] - heights).abs() for bound in bounds] if bounds else None
            offset = (index + 0.5) * width - 0.4
            axes.bar(centres + offset, heights, width, yerr=errors, label=str(name))
        axes.set_xticks(centres, map(str, bars.index), rotation=60, ha="right")
        axes.grid(False, axis="x")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return svg.getvalue()


@contextmanager
def _open_axes(svg: io.StringIO, width_inches: float, title: str, y_label: str) -> Iterator[Axes]:
    with mpl.rc_context(_STYLE):
        figure = Figure(figsize=(width_inches, 3.2), layout="constrained")
        yield figure.add_subplot(title=title, ylabel=y_label)
        figure.savefig(svg, format="svg", metadata={"Date": None})
