from pathlib import Path

from candidate_data.commands.declaration import command
from candidate_data.commands.report.options import ReportOptions
from candidate_data.commands.report.page import GENERATOR_TAG, render_report
from candidate_data.commands.report.result import ReportResult
from candidate_data.dataset import Dataset
from candidate_data.dataset.files import write_atomically
from candidate_data.errors import InputError

HEAD_BYTES = 1024  # `GENERATOR_TAG` lies within these.


@command(ReportOptions)
def report(dataset: Dataset, options: ReportOptions) -> ReportResult:
    snapshot = dataset.snapshot()
    path = (options.out or dataset.path).expanduser()
    if path.is_dir():
        path /= "report.html"
    if path.exists() and not _is_replaceable(path):
        raise InputError(f"{path} exists and is not a report. Name another file.")
    page = render_report(snapshot, options.samples).encode()
    with write_atomically(path) as temporary:
        temporary.write_bytes(page)
    return ReportResult(path, len(page), [run.path.name for run in snapshot.runs() if run.stale])


def _is_replaceable(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    return not head or GENERATOR_TAG.encode() in head
