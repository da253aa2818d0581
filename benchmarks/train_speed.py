"""Images per second of `train`, against the paper's loop and a tuned loop.

    python -m benchmarks.train_speed [--rows N] [--epochs N]

Each loop runs in a new process on the same rows, at batch 256. The steady rate leaves out the first
epoch. The whole command includes imports, decoding, the search for copies of the holdout,
compiling GPU kernels into an empty cache, and saving.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import candidate_data as api
from benchmarks.common import get_real_data_directory

BASELINES = ("paper", "tuned")
# `train` as it runs on a set that is too large for the pixel cache and for the GPU's memory.
STREAMING_MAIN = """
from candidate_data.cli.app import main
from candidate_data.methods.fitting import data_loading
from candidate_data.models import images
images.DECODED_CACHE_BYTES = 0
data_loading.GPU_RESIDENT_FRACTION = data_loading.HOST_RESIDENT_BYTES = 0
main()
"""


def time_command(side: str, arguments: list) -> dict:
    with TemporaryDirectory() as cache_directory:
        environment = os.environ | {"TRITON_CACHE_DIR": cache_directory}
        started = time.perf_counter()
        output = subprocess.check_output([sys.executable, *map(str, arguments)], env=environment)
        whole_s = time.perf_counter() - started
    result = json.loads(output)
    if "run_dir" in result:
        result["seconds"] = pd.read_parquet(Path(result["run_dir"], "curves.parquet"))["seconds"]
    rate = result["train_rows"] / statistics.median(result["seconds"][1:])
    whole_rate = result["train_rows"] * len(result["seconds"]) / whole_s
    return {"side": side, "steady_per_s": rate, "whole_s": whole_s, "whole_per_s": whole_rate}


def time_baseline(side: str, source: Path, epoch_count: int) -> dict:
    return time_command(side, ["-m", "benchmarks.baseline_loop", side, source, epoch_count])


def time_train(dataset: api.Dataset, epoch_count: int, flags: list, streaming=False) -> dict:
    for directory in (dataset.runs_dir, dataset.cache_dir):
        shutil.rmtree(directory, ignore_errors=True)
    arguments = ["-c", STREAMING_MAIN] if streaming else ["-m", "candidate_data"]
    arguments += ["train", "-d", dataset.path, "--json", "--recipe", "paper", "--batch-size", 256]
    arguments += ["--epochs", epoch_count, "--patience", epoch_count, *flags]
    return time_command("train, streaming" if streaming else "train", arguments)


def add_ratios(rows: list[dict]) -> list[dict]:
    ratios = [
        (rate, row) for row in rows if row["side"] in BASELINES for rate in ("steady", "whole")
    ]
    return [
        row
        | {f"{r}_x_{base['side']}": row[f"{r}_per_s"] / base[f"{r}_per_s"] for r, base in ratios}
        for row in rows
    ]


def compare_on_cifar(row_count: int | None, epoch_count: int) -> list[dict]:
    with TemporaryDirectory() as directory:
        table, dataset = Path(directory, "rows.parquet"), api.Dataset(Path(directory, "dataset"))
        cifar = pd.read_parquet(get_real_data_directory() / "cifar10_train.parquet")
        cifar.iloc[:row_count].to_parquet(table)
        api.import_(dataset, table)
        rows = [time_baseline(side, table, epoch_count) for side in BASELINES]
        return add_ratios([*rows, time_train(dataset, epoch_count, ["--model", "resnet18"])])


def compare_on_photos(dataset: api.Dataset, epoch_count: int) -> list[dict]:
    flags = ["--model", "resnet50", "--stop", "none"]
    rows = [time_baseline("tuned", dataset.path, epoch_count)]
    rows += [time_train(dataset, epoch_count, flags, streaming) for streaming in (True, False)]
    return add_ratios(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1130)
    parser.add_argument("--epochs", type=int, default=5)
    arguments = parser.parse_args()
    table = pd.DataFrame(compare_on_cifar(arguments.rows, arguments.epochs))
    print(table.round(2).to_string(index=False))


if __name__ == "__main__":
    main()
