"""Every GPU figure, most important first, in calls of under ten minutes.

    python -m benchmarks.gpu OUT [PART ...] [--minutes 9] [--trial]

Repeat the command until it exits 0; it exits 3 while work is left. OUT keeps finished parts and
the checkpoints of the others. A PART may be a prefix, such as `table1`. --trial takes the same
steps on a few rows, to try them on a CPU.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby
from pathlib import Path

import pandas as pd
import psutil
import torch

from benchmarks.gpu import accuracy, speed
from benchmarks.gpu.scales import FULL, TRIAL, Scale
from candidate_data.methods.compute.devices import FAST_PATHS_VARIABLE

WORK_LEFT_EXIT_CODE = 3
Part = Callable[[Path, Scale], list[dict]]

# Timed parts run one at a time. The others run concurrently on one GPU.
TIMED_PARTS: dict[str, Part] = {
    "speed-resnet18": speed.measure_resnet18,
    "speed-resnet50": speed.measure_resnet50,
    "speed-arrays": speed.measure_array_methods,
}
PARTS: dict[str, Part] = {
    **TIMED_PARTS,
    "default": accuracy.measure_default,
    "recipes": accuracy.measure_recipes,
    **{f"table1-{name}": partial(accuracy.measure_table1, name) for name in accuracy.MODELS},
    "flipped": accuracy.measure_flipped,
    "control": accuracy.measure_control,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Parts: {', '.join(PARTS)}.")
    parser.add_argument("output_directory", metavar="OUT", type=Path)
    parser.add_argument("prefixes", metavar="PART", nargs="*", default=[""])
    parser.add_argument("--minutes", type=float, default=9)
    parser.add_argument("--jobs", type=int, default=4, help="Parts that run concurrently.")
    parser.add_argument("--trial", action="store_true")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    arguments = parser.parse_intermixed_args()
    if unknown := [p for p in arguments.prefixes if not any(name.startswith(p) for name in PARTS)]:
        parser.error(f"There is no part {unknown[0]!r}. Use one of {', '.join(PARTS)}.")
    if not arguments.trial and not torch.cuda.is_available():
        parser.error("There is no GPU here. Add --trial to try the steps on the CPU.")
    return arguments


def run_worker(name: str, directory: Path, deadline: float) -> bool:
    """Run a part in a process of its own, until the deadline. False if it failed."""
    if time.monotonic() >= deadline:
        return True
    print(f"Starting {name}; its log is {directory / name}.log", flush=True)
    command = [sys.executable, "-m", __package__, *sys.argv[1:], "--worker", name]
    with (directory / f"{name}.log").open("a") as log:
        worker = psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT)
        try:
            return worker.wait(max(deadline - time.monotonic(), 0)) == 0
        except psutil.TimeoutExpired:
            for process in [*worker.children(recursive=True), worker]:
                process.kill()
            return True


def print_results(results: dict[str, list[dict]]) -> None:
    for title, names in groupby(results, lambda name: "table1" if "table1" in name else name):
        table = pd.DataFrame([row for name in names for row in results[name]])
        print(f"\n{title}\n{table.round(4).to_string(index=False)}")


def main() -> int:
    arguments = parse_arguments()
    os.environ.setdefault(FAST_PATHS_VARIABLE, "1")
    device_name = torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU"
    name = f"{device_name}{'-trial' * arguments.trial}".replace(" ", "-")
    directory = (arguments.output_directory / name).absolute()
    directory.mkdir(parents=True, exist_ok=True)
    files = {name: directory / f"{name}.json" for name in PARTS}
    if arguments.worker:
        rows = PARTS[arguments.worker](directory, TRIAL if arguments.trial else FULL)
        files[arguments.worker].write_text(json.dumps(rows))
        return 0

    deadline = time.monotonic() + 60 * arguments.minutes
    requested = [name for name in PARTS if name.startswith(tuple(arguments.prefixes))]
    pending = [name for name in requested if not files[name].exists()]
    run, failed = partial(run_worker, directory=directory, deadline=deadline), []
    for is_timed, group in groupby(pending, lambda name: name in TIMED_PARTS):
        with ThreadPoolExecutor(1 if is_timed else arguments.jobs) as pool:
            names = list(group)
            failed += [name for name, ok in zip(names, pool.map(run, names), strict=True) if not ok]
    print(f"{device_name}, torch {torch.__version__}")
    results = {name: json.loads(file.read_text()) for name, file in files.items() if file.exists()}
    print_results(results)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}. See the logs in {directory}.")
    return 0 if results.keys() >= set(requested) else WORK_LEFT_EXIT_CODE


if __name__ == "__main__":
    sys.exit(main())
