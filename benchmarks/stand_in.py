"""A stand-in for the paper's candidate set, built from CIFAR-10 and off-topic CIFAR-100 images.

The paper's 426,500 Tiny Images candidates are not available. This set has 42,500 rows, half of them
correct, and three kinds of noise: swapped classes, keywords with a second meaning, and off-topic
images under real keywords. Its clean set is 5,000 other CIFAR-10 images with their true labels.

    python benchmarks/stand_in.py OUT    # writes stand_in.parquet, its truth and the clean set
"""

import argparse
import io
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

ON_TOPIC_ROWS = 23_500
SWAPPED_FRACTION = 0.1
POLYSEMOUS_KEYWORD_COUNT = 24
ROWS_PER_POLYSEMOUS_KEYWORD = 250
OFF_TOPIC_ROWS = 13_000
CLEAN_ROWS = 5_000
CANDIDATE_COLUMNS = ["index", "class_name", "label", "keyword", "image"]
TRUTH_COLUMNS = ["index", "kind", "correct", "true_label", "true_class", "origin", "origin_index"]


@dataclass(frozen=True)
class StandIn:
    """`candidates` and `truth` are aligned row by row, and shuffled: any prefix is a random sample.

    candidates: index, class_name, label (0 to 9), keyword, image (JPEG bytes)
    truth:      index, kind (right, swapped, second_meaning or junk), correct, true_label (-1 when
                off topic), true_class, origin (cifar10_train or offtopic), origin_index
    clean:      index (into cifar10_train), class_name, label, keyword, image
    """

    candidates: pd.DataFrame
    truth: pd.DataFrame
    clean: pd.DataFrame
    classes: list[str]


def build_stand_in(data_dir: Path | None = None, seed: int = 0) -> StandIn:
    data_dir = data_dir or Path(os.environ["CANDIDATE_DATA_REAL_DATA"])
    rng = np.random.default_rng(seed)
    cifar = _load_cifar_with_keywords(data_dir)
    classes = cifar.drop_duplicates("label").sort_values("label")["class_name"].tolist()
    shuffled = cifar.iloc[rng.permutation(len(cifar))]
    on_topic = shuffled.iloc[:ON_TOPIC_ROWS]
    clean = shuffled.iloc[ON_TOPIC_ROWS : ON_TOPIC_ROWS + CLEAN_ROWS]

    offtopic = pd.read_parquet(data_dir / "offtopic.parquet")
    offtopic = offtopic.assign(true_label=-1, true_class=offtopic["class_name"], origin="offtopic")
    names = rng.permutation(sorted(offtopic["class_name"].unique()))
    unrelated = offtopic[offtopic["class_name"].isin(names[POLYSEMOUS_KEYWORD_COUNT:])]
    parts = [
        _swap_labels(on_topic, rng),
        _sample_polysemous_rows(offtopic, names[:POLYSEMOUS_KEYWORD_COUNT], len(classes), rng),
        _sample_off_topic_rows(unrelated, on_topic, rng),
    ]
    rows = pd.concat(parts).rename(columns={"index": "origin_index"})
    rows = rows.iloc[rng.permutation(len(rows))].reset_index(drop=True)
    rows["index"] = np.arange(len(rows))
    rows["class_name"] = np.array(classes)[rows["label"]]
    rows["correct"] = rows["label"] == rows["true_label"]
    return StandIn(
        candidates=rows[CANDIDATE_COLUMNS],
        truth=rows[TRUTH_COLUMNS],
        clean=clean[CANDIDATE_COLUMNS].reset_index(drop=True),
        classes=classes,
    )


def decode_pixels(rows: pd.DataFrame) -> np.ndarray:
    """Decode the `image` column to uint8 (N, H, W, 3)."""
    return np.stack([np.asarray(Image.open(io.BytesIO(d)).convert("RGB")) for d in rows["image"]])


def _load_cifar_with_keywords(data_dir: Path) -> pd.DataFrame:
    cifar = pd.read_parquet(data_dir / "cifar10_train.parquet")
    keywords = pd.read_parquet(data_dir / "cifar10_keywords.parquet").query("split == 'train'")
    cifar = cifar.merge(keywords[["index", "keyword"]], on="index", validate="one_to_one")
    return cifar.assign(
        true_label=cifar["label"], true_class=cifar["class_name"], origin="cifar10_train"
    )


def _swap_labels(on_topic: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Each swapped row takes the class and keyword of a random row of another class."""
    labels, keywords = on_topic["label"].to_numpy(), on_topic["keyword"].to_numpy()
    source_indices = np.arange(len(on_topic))
    for row in rng.choice(len(on_topic), round(SWAPPED_FRACTION * len(on_topic)), replace=False):
        source_indices[row] = rng.choice(np.flatnonzero(labels != labels[row]))
    kind = np.where(labels[source_indices] == labels, "right", "swapped")
    return on_topic.assign(
        label=labels[source_indices], keyword=keywords[source_indices], kind=kind
    )


def _sample_polysemous_rows(
    offtopic: pd.DataFrame, names: np.ndarray, class_count: int, rng: np.random.Generator
) -> pd.DataFrame:
    parts = []
    for position, name in enumerate(names):
        rows = offtopic[offtopic["class_name"] == name]
        rows = rows.iloc[rng.choice(len(rows), ROWS_PER_POLYSEMOUS_KEYWORD, replace=False)]
        parts.append(rows.assign(label=position % class_count, keyword=name))
    return pd.concat(parts).assign(kind="second_meaning")


def _sample_off_topic_rows(
    unrelated: pd.DataFrame, on_topic: pd.DataFrame, rng: np.random.Generator
) -> pd.DataFrame:
    """A keyword gets off-topic rows in proportion to its size, times a rate of its own."""
    keywords = on_topic.groupby(["keyword", "label"]).size().rename("rows").reset_index()
    weights = keywords["rows"].to_numpy() * rng.gamma(2.0, size=len(keywords))
    assigned_keywords = keywords.iloc[
        rng.choice(len(keywords), OFF_TOPIC_ROWS, p=weights / weights.sum())
    ]
    return unrelated.iloc[rng.choice(len(unrelated), OFF_TOPIC_ROWS, replace=False)].assign(
        label=assigned_keywords["label"].to_numpy(),
        keyword=assigned_keywords["keyword"].to_numpy(),
        kind="junk",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the stand-in candidate set as Parquet.")
    parser.add_argument("out", type=Path)
    output_directory = parser.parse_args().out
    output_directory.mkdir(parents=True, exist_ok=True)
    stand_in = build_stand_in()
    stand_in.candidates.to_parquet(output_directory / "stand_in.parquet", index=False)
    stand_in.truth.to_parquet(output_directory / "stand_in_truth.parquet", index=False)
    stand_in.clean.to_parquet(output_directory / "clean_rival.parquet", index=False)
    print(stand_in.truth["kind"].value_counts().to_string())


if __name__ == "__main__":
    main()
