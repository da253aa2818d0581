import logging
import sys
import time
import webbrowser
from collections import Counter
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from candidate_data.commands.declaration import command
from candidate_data.commands.review.options import ReviewOptions
from candidate_data.commands.review.result import ReviewResult
from candidate_data.commands.review.server import serve_review_page
from candidate_data.commands.review.verdict_files import build_verdict_table, import_verdict_file
from candidate_data.csv_files.writing import to_editable_csv
from candidate_data.dataset import Dataset
from candidate_data.dataset.files import write_atomically
from candidate_data.dataset.former_labels import list_active_verdicts
from candidate_data.dataset.sample import estimate_sample_noise_rate
from candidate_data.errors import InputError

log = logging.getLogger(__name__)


@command(ReviewOptions)
def review(dataset: Dataset, options: ReviewOptions) -> ReviewResult:
    """It serves the page until it is interrupted, unless it is given a verdict file."""
    imported = None
    if options.import_verdicts:
        imported = import_verdict_file(dataset, options.import_verdicts, options.new_classes)
    if options.export_verdicts:
        _export_verdicts(dataset, options.export_verdicts, options.unreviewed)
    if not options.import_verdicts and not options.export_verdicts:
        with serve_review_page(dataset, options) as url, suppress(KeyboardInterrupt):
            log.info("Review at %s\nEvery verdict is saved at once. Ctrl-C stops the server.", url)
            if options.browser and sys.stderr.isatty():
                _open_browser(url)
            while True:
                time.sleep(1)
    snapshot = dataset.snapshot()
    return ReviewResult(
        verdicts=dict(Counter(v.decision for v in list_active_verdicts(snapshot) if v.decision)),
        usable_rows=sum(count.usable for count in snapshot.count_classes().values()),
        noise_rate=estimate_sample_noise_rate(snapshot),
        imported=imported,
        exported=options.export_verdicts,
    )


@command(ReviewOptions, table="review")
def review_page(dataset: Dataset, options: ReviewOptions) -> AbstractContextManager[str]:
    """A context manager that serves the review page in the background, and yields its URL."""
    return serve_review_page(dataset, options)


def _open_browser(url: str) -> None:
    with suppress(webbrowser.Error):
        # Over SSH the default is often a text browser, which would take over the terminal.
        if type(browser := webbrowser.get()) not in (webbrowser.GenericBrowser, webbrowser.Elinks):
            browser.open(url)


def _export_verdicts(dataset: Dataset, path: Path, unreviewed: bool) -> None:
    content = to_editable_csv(build_verdict_table(dataset.snapshot(), unreviewed))
    if path.exists() and path.read_bytes() != content:
        raise InputError(f"{path} exists, and may contain edited verdicts. Name another file.")
    with write_atomically(path) as temporary:
        temporary.write_bytes(content)
