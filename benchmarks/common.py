"""Shared by the benchmarks. Run each from the repository root: `python -m benchmarks.NAME`."""

import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path


def get_real_data_directory() -> Path:
    directory = os.environ.get("CANDIDATE_DATA_REAL_DATA")
    if not directory:
        sys.exit("Set CANDIDATE_DATA_REAL_DATA to the real data directory; see docs/testing.md.")
    return Path(directory)


def measure_median_seconds(function: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    return statistics.median(times)
