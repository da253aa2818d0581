"""Known duplicates missed, CIFAR-10 train against test: `dedup` beside its peers.

    python -m benchmarks.overlap_cifair WORK_DIRECTORY

The directory keeps the peers' features, which take about 15 core-minutes, and the checked datasets.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import candidate_data
from benchmarks.common import get_real_data_directory
from benchmarks.overlap_data import load_thumbnails
from benchmarks.overlap_peers import PEERS, score_best_matches

TOP_COUNT = 1500


def compute_peer_scores(work_directory: Path) -> dict[str, np.ndarray]:
    pixels = {split: load_thumbnails(f"cifar10_{split}") for split in ("train", "test")}
    scores = {}
    for name, (make, cosine) in PEERS.items():
        features = []
        for split, images in pixels.items():
            file = work_directory / f"{name}.{split}.npy"
            features.append(np.load(file) if file.exists() else make()(images))
            if cosine and not file.exists():
                np.save(file, features[-1])
        scores[name] = score_best_matches(*features, cosine)
    return scores


def run_dedup(work_directory: Path, embed: str) -> pd.DataFrame:
    dataset = candidate_data.Dataset(work_directory / f"dataset-{embed}")
    candidate_data.import_(dataset, get_real_data_directory() / "cifar10_train.parquet")
    candidate_data.dedup(
        dataset, test=get_real_data_directory() / "cifar10_test.parquet", embed=embed
    )
    rows = dataset.to_pandas()
    return rows.set_index(rows["source_id"].astype(int)).sort_index()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_directory", type=Path)
    work_directory = parser.parse_args().work_directory
    work_directory.mkdir(parents=True, exist_ok=True)
    cifair = pd.read_csv(get_real_data_directory() / "cifair10_pairs.csv")
    duplicate_indices = cifair["train_index"].unique()
    scores = {}
    for embed in ("none", "mobilenetv3-small"):
        rows = run_dedup(work_directory, embed)
        scores[f"dedup --embed {embed}"] = rows["overlap_score"].fillna(0).to_numpy()
        is_flagged = ~rows["usable"]
        print(
            f"--embed {embed}: {is_flagged[duplicate_indices].sum()} of {len(duplicate_indices)} "
            f"known duplicates held back; {is_flagged.mean():.2%} of all rows: "
            f"{rows['overlap'].value_counts().to_dict()}"
        )
    for name, score in (scores | compute_peer_scores(work_directory)).items():
        is_detected = np.isin(duplicate_indices, np.argsort(-score, kind="stable")[:TOP_COUNT])
        print(f"{name:32} found {is_detected.mean():.3f}, missed {(~is_detected).sum()}")


if __name__ == "__main__":
    main()
