"""Test accuracy of the recipes after noisy labels, and of the default stop against an oracle.

    python -m benchmarks.train_accuracy OUT [--scale cpu|trial] [--minutes M] [RUN ...]

Finished runs are kept in OUT, and an unfinished one resumes, so the work can go on in parts.
A RUN is DATA/RECIPE/SEED, such as worst/paper/0. With --minutes 0 it only prints the tables.
"""

import argparse
import json
import time
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import stand_in
from benchmarks.common import get_real_data_directory
from candidate_data.dataset import compute_fingerprint
from candidate_data.embeddings.cache import DEFAULT_IMAGE_MODEL, DEFAULT_IMAGE_SIZE
from candidate_data.methods import networks
from candidate_data.methods.compute.devices import select_device
from candidate_data.methods.fitting.config import (
    TrainingConfig,
    build_paper_config,
    build_robust_config,
)
from candidate_data.methods.fitting.data_loading import Examples
from candidate_data.methods.fitting.loop import fit, predict_probabilities
from candidate_data.methods.fitting.stopping import replay_stop_rule
from candidate_data.methods.holdout import draw_holdout
from candidate_data.methods.labels.relabelling import compute_soft_targets
from candidate_data.models.run_writer import CheckpointFile

CLASS_COUNT = 10
EMBEDDING_PX = {"robust": DEFAULT_IMAGE_SIZE, "robust-98px": 98}
# `rival` is the small clean set. At the CPU scale, these give it as many steps before the first
# learning-rate decay as the stand-in has.
RIVAL_BATCH_SIZES = {"rival": 64, "whole-rival": 128}


@dataclass(frozen=True)
class Scale:
    model: str
    row_count: int
    epoch_count: int
    stand_in_epoch_count: int
    rival_epoch_count: int
    row_limit: int | None = None  # A limit on the whole stand-in, its rival and the test set.


SCALES = {
    "trial": Scale(
        "resnet9", 60, epoch_count=2, stand_in_epoch_count=2, rival_epoch_count=2, row_limit=60
    ),
    "cpu": Scale(
        "resnet9", row_count=10_000, epoch_count=25, stand_in_epoch_count=12, rival_epoch_count=65
    ),
}
RUNS = [
    *(f"{data}/paper/0" for data in ("worst", "clean", "stand-in")),
    *(
        f"{data}/{r}/0"
        for r in ("robust", "robust-offline")
        for data in ("worst", "clean", "stand-in")
    ),
    *(f"{data}/paper/{seed}" for seed in (1, 2) for data in ("worst", "stand-in")),
    "stand-in/robust-98px/0",
    "rival/paper/0",
    "whole-stand-in/paper/0",
    "whole-rival/paper/0",
]


class DeadlineExceededError(Exception):
    pass


@cache
def load_examples(data: str, scale: Scale) -> Examples:
    directory = get_real_data_directory()
    if data in ("worst", "clean"):
        table = pd.read_parquet(directory / "cifar10_train.parquet").head(scale.row_count)
        table["label"] = pd.read_parquet(directory / "cifar10n_labels.parquet")[data]
    elif data == "test":
        table = pd.read_parquet(directory / "cifar10_test.parquet")
    else:
        built = stand_in.build_stand_in(directory)
        table = built.clean if data in RIVAL_BATCH_SIZES else built.candidates
        if not data.startswith("whole"):  # Both shrink by the same factor.
            table = table.head(max(len(table) * scale.row_count // len(built.candidates), 40))
    table = table.iloc[: scale.row_limit]
    return Examples(stand_in.decode_pixels(table), table["label"].to_numpy(np.int64))


def embed_pixels(pixels: np.ndarray, size: int, output_directory: Path) -> tuple[np.ndarray, float]:
    """Embeddings, and the processor seconds that they took when first computed."""
    from candidate_data.embeddings.image_encoder import ImageEmbedder

    key = compute_fingerprint(size, len(pixels), pixels[:8].tolist())
    file = output_directory / f"embeddings-{key}.npz"
    if not file.exists():
        started = read_clock()
        embeddings = ImageEmbedder(DEFAULT_IMAGE_MODEL, size, str(select_device()))(pixels)
        np.savez(file, embeddings=embeddings, seconds=read_clock() - started)
    with np.load(file) as saved:
        return saved["embeddings"], float(saved["seconds"])


def read_clock() -> float:
    """On a CPU, processor time, which other work on the machine does not change."""
    return time.process_time() if select_device().type == "cpu" else time.perf_counter()


def build_config(run: str, scale: Scale) -> TrainingConfig:
    data, recipe, seed = run.split("/")
    if data in RIVAL_BATCH_SIZES:
        return build_paper_config(scale.rival_epoch_count, RIVAL_BATCH_SIZES[data], int(seed))
    epochs = scale.stand_in_epoch_count if data == "whole-stand-in" else scale.epoch_count
    if recipe != "paper":
        return build_robust_config(epochs, cleaned=recipe in EMBEDDING_PX, seed=int(seed))
    # Patience would hide later epochs from the oracle; the default stop is replayed on the curve.
    return replace(build_paper_config(epochs, seed=int(seed)), patience=epochs)


def measure_run(run: str, scale: Scale, file: Path, deadline: float) -> dict:
    data, recipe, _ = run.split("/")
    config = build_config(run, scale)
    rows, test = load_examples(data, scale), load_examples("test", scale)
    is_holdout = draw_holdout(rows.labels, seed=config.seed)
    targets, embeddings, embedding_s = None, None, 0.0
    if recipe in EMBEDDING_PX:
        embeddings, embedding_s = embed_pixels(rows.inputs, EMBEDDING_PX[recipe], file.parent)
    started = read_clock()
    if embeddings is not None:
        targets = compute_soft_targets(
            embeddings[~is_holdout], rows.labels[~is_holdout], CLASS_COUNT, seed=config.seed
        )

    def check_deadline(epoch):
        if time.monotonic() > deadline:
            raise DeadlineExceededError

    network = networks.build_network(scale.model, CLASS_COUNT, config.seed)
    checkpoint = file.with_suffix(".pt")
    resumed = checkpoint.exists()
    result = fit(
        network,
        Examples(rows.inputs[~is_holdout], rows.labels[~is_holdout], targets),
        config,
        holdout=Examples(rows.inputs[is_holdout], rows.labels[is_holdout]),
        watch={"test": test} if recipe == "paper" and data in ("worst", "stand-in") else None,
        checkpoints=CheckpointFile(checkpoint),
        on_epoch=check_deadline,
    )
    seconds = read_clock() - started + embedding_s
    predicted = predict_probabilities(network, test.inputs).argmax(1)
    return {
        "chosen_epoch": result.chosen_epoch,
        "test_accuracy": float(np.mean(predicted == test.labels)),
        "seconds": None if resumed or "test_accuracy" in result.curves else seconds,
        "curves": result.curves.to_dict("list"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("runs", nargs="*", default=RUNS)
    parser.add_argument("--scale", choices=SCALES, default="cpu")
    parser.add_argument("--minutes", type=float, default=float("inf"))
    arguments = parser.parse_intermixed_args()
    execute_runs(arguments.out, SCALES[arguments.scale], arguments.runs, arguments.minutes)
    print_tables(arguments.out, SCALES[arguments.scale])


def get_result_path(output_directory: Path, scale: Scale, run: str) -> Path:
    key = compute_fingerprint(scale.model, scale.row_count, asdict(build_config(run, scale)))
    return output_directory / f"{run.replace('/', '_')}-{key[:8]}.json"


def execute_runs(output_directory: Path, scale: Scale, runs: list[str], minutes: float) -> bool:
    """Return whether all `runs` finished within `minutes`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + 60 * minutes
    for run in runs:
        file = get_result_path(output_directory, scale, run)
        if file.exists():
            continue
        if time.monotonic() >= deadline:
            return False
        try:
            result = measure_run(run, scale, file, deadline)
        except DeadlineExceededError:
            return False
        file.write_text(json.dumps(result))
        file.with_suffix(".pt").unlink()
        print(run, f"epoch {result['chosen_epoch']}: {result['test_accuracy']:.2%}", flush=True)
    return True


def _summarise_run(run: str, scale: Scale, result: dict) -> dict:
    data, recipe, seed = run.split("/")
    curves = result["curves"]
    row = {"data": data, "recipe": recipe, "seed": int(seed), "seconds": result["seconds"]}
    row |= {"epoch": result["chosen_epoch"], "test": 100 * result["test_accuracy"]}
    if "test_accuracy" in curves:
        test = 100 * np.array(curves["test_accuracy"])
        config = build_paper_config(len(test))
        stop = replay_stop_rule(config, curves["holdout_accuracy"]).chosen_epoch
        row |= {"epoch": stop, "test": test[stop], "oracle": test.max(), "last": test[-1]}
        row["lost"] = test.max() - test[stop]
    return row


def print_tables(output_directory: Path, scale: Scale) -> None:
    files = {run: get_result_path(output_directory, scale, run) for run in RUNS}
    done = {run: json.loads(file.read_text()) for run, file in files.items() if file.exists()}
    if not done:
        return
    table = pd.DataFrame([_summarise_run(run, scale, result) for run, result in done.items()])
    print(scale, table.sort_values(["data", "recipe"]).round(2).to_string(index=False), sep="\n")
    means = table.drop(columns=["seed", "epoch"]).groupby(["data", "recipe"]).mean()
    print("\nMeans over seeds", means.astype(float).round(2).to_string(), sep="\n")
    test = means["test"].to_dict()
    for recipe in ("robust", "robust-offline"):
        required = [("worst", recipe), ("worst", "paper"), ("clean", "paper")]
        if all(key in test for key in required):
            robust, noisy, clean = (np.float64(test[key]) for key in required)
            print(
                f"{recipe} on CIFAR-10N worst: {(100 - robust) / (100 - noisy):.2f}x the paper "
                f"recipe's error, and {(robust - noisy) / (clean - noisy):.0%} of its gap to clean"
            )


if __name__ == "__main__":
    main()
