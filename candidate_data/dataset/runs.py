"""Reads the files of training runs, and determines which runs are stale."""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from candidate_data.dataset.columns import TEXT, equals, is_in, to_mask
from candidate_data.errors import CandidateDataError, InputError

if TYPE_CHECKING:
    import pandas as pd

RUN_FILE = "run.json"  # Written last: a directory without it is an unfinished run.
ROWS_FILE = "rows.parquet"
CURVES_FILE = "curves.parquet"
PER_CLASS_FILE = "per_class.parquet"
TEST_PREDICTIONS_FILE = "test_predictions.parquet"
PROBABILITIES_FILE = "mean_probabilities.npy"
WEIGHTS_FILE = "weights.safetensors"
LEAKED_OR_REMOVED = ("duplicate", "suspect", "removed")


@dataclass(frozen=True)
class Run:
    path: Path
    summary: dict[str, Any]
    stale_rows: int = 0  # Rows that it used, and that have since been excluded or relabelled.
    classes_changed: bool = False
    test_changed: bool = False  # A row that it scored was since relabelled, renamed or deleted.

    @property
    def stale(self) -> bool:
        return self.stale_rows > 0 or self.classes_changed or self.test_changed

    @property
    def stale_reason(self) -> str:
        if self.stale_rows:
            return f"{self.stale_rows:,} of its rows have since been flagged, removed or relabelled"
        if self.classes_changed:
            return "the dataset's classes have changed"
        return "its test set has changed" if self.test_changed else ""

    def rows(self) -> "pd.DataFrame":
        """The `id`, `source`, `source_id`, `content_sha256`, `label` and `split` of each row used.

        Training rows come first. The other per-row readers follow this order.
        """
        return read_frame(self.path / ROWS_FILE)

    def curves(self) -> "pd.DataFrame":
        return read_frame(self.path / CURVES_FILE)

    def per_class(self) -> "pd.DataFrame":
        """`rows`, `correct` and `accuracy` at the chosen epoch, by `split` and `label`."""
        return read_frame(self.path / PER_CLASS_FILE)

    def test_predictions(self) -> "pd.DataFrame | None":
        file = self.path / TEST_PREDICTIONS_FILE
        return read_frame(file) if file.exists() else None

    def by_epoch(self, column: str) -> np.ndarray:
        """(epochs, rows) of `predicted` (a class index), `label_probability`, `margin` or
        `certainty`."""
        files = [get_epoch_path(self.path, epoch) for epoch in range(self.summary["epochs_run"])]
        return np.stack([_read_column(file, column).to_numpy() for file in files])

    def mean_probabilities(self) -> np.ndarray:
        """(training rows, classes): predictions averaged over the epochs up to the chosen one."""
        with translate_read_errors(self.path / PROBABILITIES_FILE) as file:
            return np.load(file, mmap_mode="r")


@contextmanager
def translate_read_errors(file: Path, *errors: type[Exception]) -> Iterator[Path]:
    error_types: tuple[type[Exception], ...] = (FileNotFoundError, ValueError, EOFError, *errors)
    try:
        yield file
    except error_types:
        raise CandidateDataError(
            f"{file} is missing or damaged. Delete that run's directory, and train again."
        ) from None


def read_summary(run_dir: Path) -> dict[str, Any]:
    with translate_read_errors(run_dir / RUN_FILE) as file:
        return json.loads(file.read_bytes())


def read_frame(file: Path) -> "pd.DataFrame":
    with translate_read_errors(file):
        return pq.ParquetFile(file).read().to_pandas()


def _read_column(file: Path, column: str) -> pa.ChunkedArray:
    with translate_read_errors(file):
        return pq.ParquetFile(file).read([column])[column]


def get_epoch_path(run_dir: Path, epoch: int) -> Path:
    return run_dir / "epochs" / f"{epoch:03}.parquet"


def list_runs(
    runs_dir: Path,
    manifest: pa.Table,
    classes: Collection[str],
    list_test_ids: Callable[[str], list[pa.ChunkedArray]],
) -> list[Run]:
    """Finished runs, with the one that `train` last returned at the end.

    `list_test_ids(name)` gives the current row ids of each test set with that name.
    """
    runs = []
    for file in sorted(runs_dir.glob(f"*/{RUN_FILE}")):
        summary = read_summary(file.parent)
        stale_rows = _count_stale_rows(file.with_name(ROWS_FILE), summary, manifest)
        classes_changed = set(summary["classes"]) != set(classes)
        test_ids = list_test_ids(summary["test"]) if summary.get("test") else []
        test_changed = _has_test_changed(file.with_name(TEST_PREDICTIONS_FILE), test_ids)
        runs.append(Run(file.parent, summary, stale_rows, classes_changed, test_changed))
    # File times would change with a copy. A run has `used_at` once `train` has returned it again.
    return sorted(runs, key=lambda run: run.summary.get("used_at", run.summary["created_at"]))


def _has_test_changed(predictions_file: Path, test_ids: list[pa.ChunkedArray]) -> bool:
    """The id of a test row is a hash of its name, label and content."""
    if not test_ids or not predictions_file.exists():
        return False
    scored_ids = _read_column(predictions_file, "id")
    return not any(is_in(scored_ids.cast(ids.type), ids).all() for ids in test_ids)


def _count_stale_rows(rows_file: Path, summary: dict[str, Any], manifest: pa.Table) -> int:
    with translate_read_errors(rows_file):
        used = pq.ParquetFile(rows_file).read(["id", "label", "split"])
    indices = pc.index_in(used["id"].cast(TEXT), manifest["id"])
    reasons, labels = (manifest[name].take(indices) for name in ("excluded_because", "label"))
    is_excluded = to_mask(pc.not_equal(reasons, "unchecked"))
    is_changed = is_excluded | ~to_mask(pc.equal(used["label"].cast(TEXT), labels))
    if summary["settings"]["clean"] is not None:  # That holdout is not made of the dataset's rows.
        is_changed &= equals(used["split"].cast(TEXT), "train") | is_in(reasons, LEAKED_OR_REMOVED)
    return int(is_changed.sum())


def find_run(runs: list[Run], name_or_path: str | Path | None) -> Run:
    """The run with that name or directory; for None, the latest."""
    if name_or_path is not None:
        path = Path(name_or_path)
        for run in reversed(runs):
            if run.path.name == str(name_or_path) or run.path.resolve() == path.resolve():
                return run
        if (path / RUN_FILE).is_file():
            return Run(path, read_summary(path))
    if not runs:
        raise InputError("There is no finished run. Run `train`, or give --run a run directory.")
    if name_or_path is None:
        return runs[-1]
    names = ", ".join(run.path.name for run in runs)
    raise InputError(f"There is no finished run {str(name_or_path)!r}. Use one of: {names}.")
