"""Progress on stderr: a bar on a terminal, an occasional line in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from rich.console import Console
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress

LOG_INTERVAL_S = 10.0
REDRAW_INTERVAL_S = 0.1

console = Console(stderr=True, highlight=False)


class ProgressBar:
    def __init__(self, display: Progress, description: str, total: int | None) -> None:
        self._display = display
        self._task = display.add_task(escape(description), total=total)
        self._description = description
        self._total = total
        self._completed = 0
        self._started_at = self._updated_at = time.monotonic()
        self._interval_s = REDRAW_INTERVAL_S if console.is_terminal else LOG_INTERVAL_S

    def set_total(self, total: int | None) -> None:
        self._total = total

    def advance(self, steps: int = 1) -> None:
        self._completed += steps
        now = time.monotonic()
        if now - self._updated_at < self._interval_s:
            return
        self._updated_at = now
        if console.is_terminal:
            self._display.update(self._task, completed=self._completed, total=self._total)
            return
        line = f"{self._description}: {self._completed:,}"
        if self._total and self._completed:
            seconds_per_step = (now - self._started_at) / self._completed
            remaining_s = seconds_per_step * max(self._total - self._completed, 0)
            line += f" of {self._total:,}, {timedelta(seconds=round(remaining_s))} left"
        console.print(line, markup=False, soft_wrap=True)


@contextmanager
def track_progress(description: str, total: int | None = None) -> Iterator[ProgressBar]:
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    display = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    bar = ProgressBar(display, description, total)
    with display if console.is_terminal else nullcontext():
        yield bar
