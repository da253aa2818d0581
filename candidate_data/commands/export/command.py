import logging

from candidate_data.commands.declaration import command
from candidate_data.commands.export.directory import lock_output_directory, write_export
from candidate_data.commands.export.options import ExportOptions
from candidate_data.commands.export.result import ExportResult
from candidate_data.dataset import Dataset
from candidate_data.test_sets import TestSetManager

log = logging.getLogger(__name__)


@command(ExportOptions)
def export(dataset: Dataset, options: ExportOptions) -> ExportResult:
    """Every check is brought up to date first."""
    dataset.snapshot()  # A missing dataset is reported before any directory is created.
    # The snapshot is taken under the lock, so the last export to finish has the latest rows.
    with lock_output_directory(options.out):
        snapshot = TestSetManager(dataset, options.pipeline).refresh_checks()
        if not snapshot.checks:
            log.warning("This export is unchecked: it has no test set. Run `dedup --test SOURCE`.")
        return write_export(snapshot, options)
