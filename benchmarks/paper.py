"""The first paper's experiments on stand-in data, at a scale that suits one CPU core.

    python -m benchmarks.paper OUT [PIPELINE ...]

Each is the shipped pipeline with the settings below in place of the paper's.
"""

import argparse
import logging
from pathlib import Path

import numpy as np
import pandas as pd

import candidate_data as api
from benchmarks import stand_in
from benchmarks.common import get_real_data_directory
from candidate_data.classes import load_classes

CANDIDATE_ROW_COUNT, CLEAN_SUBSET_ROW_COUNT, TEST_ROW_COUNT = 17_000, 1_000, 2_000
REDUCED_SETTINGS = {
    "paper-random-features": {"clean_per_class": 100, "candidate_per_class": 300},
    "paper-curves": {
        "model": "resnet9",
        "clean_rows": 2000,
        "epochs": 12,
        "clean_epochs": 40,
        "repeats": 2,
    },
    "paper-flipped": {"model": "resnet9", "per_class": 250, "epochs": 45},
    "paper-replacement": {
        "model": "resnet9",
        "clean_rows": 600,
        "test_rows": 1000,
        "epochs": 15,
        "fractions": [0, 0.5, 1],
    },
    "paper-imagenet": {"model": "resnet9", "input_size": 32, "epochs": 20, "clean_epochs": 40},
    "paper-table1": {
        "candidate_rows": 510,
        "clean_rows": 60,
        "test_rows": 100,
        "epochs": 2,
        "clean_epochs": 4,
    },
}
# Classes that the paper excluded, and the class that a simulated search for each returns.
CONFUSED_CLASSES = {
    "ice lolly": "ice cream",
    "Labrador retriever": "golden retriever",
    "orange": "lemon",
    "lakeside": "seashore",
}


def build_cifar_sets() -> dict[str, pd.DataFrame]:
    built = stand_in.build_stand_in(get_real_data_directory())
    candidates = built.candidates.head(CANDIDATE_ROW_COUNT)
    return {
        "candidates": candidates,
        "clean": built.clean,
        "test": pd.read_parquet(get_real_data_directory() / "cifar10_test.parquet").head(
            TEST_ROW_COUNT
        ),
        "clean_subset": candidates[built.truth["correct"].head(CANDIDATE_ROW_COUNT)].head(
            CLEAN_SUBSET_ROW_COUNT
        ),
    }


def build_imagenet_sets() -> dict[str, pd.DataFrame]:
    """Of each class's 250 Tiny ImageNet images, 50 are for testing and 40 are the clean set.

    A class's 180 candidates are 100 of its own images and 80 of five classes outside the list.
    For the classes in CONFUSED_CLASSES, 60 of the 100 show the other class instead.
    """
    images = pd.read_parquet(get_real_data_directory() / "tiny_imagenet.parquet").sample(
        frac=1, random_state=0
    )
    names = {spec.wnid: spec.name for spec in load_classes("imagenet135").classes}
    images["shows"], images["class_name"] = images["class_name"], images["wnid"].map(names)
    off_topic, listed = images[images["class_name"].isna()], images.dropna()
    index_in_class = listed.groupby("shows").cumcount()
    class_names = listed.groupby("shows")["class_name"].first()
    on_topic = listed[
        (index_in_class >= 90)
        & (index_in_class < np.where(listed["shows"].isin(list(CONFUSED_CLASSES)), 130, 190))
    ]
    confused = [
        listed[(listed["shows"] == other) & (index_in_class >= 190)].assign(
            class_name=class_names[searched]
        )
        for searched, other in CONFUSED_CLASSES.items()
    ]
    off_topic = off_topic.head(80 * len(class_names)).assign(
        class_name=np.repeat(class_names.to_numpy(), 80)
    )
    sets = {
        "candidates": pd.concat([on_topic, *confused, off_topic]),
        "clean": listed[index_in_class.between(50, 89)],
        "test": listed[index_in_class < 50],
    }
    return {name: rows[["index", "class_name", "image"]] for name, rows in sets.items()}


def run_pipeline(pipeline: str, output_directory: Path) -> None:
    is_imagenet = pipeline == "paper-imagenet"
    directory = output_directory / ("imagenet" if is_imagenet else "cifar")
    directory.mkdir(parents=True, exist_ok=True)
    sources = {}
    for name, rows in (build_imagenet_sets if is_imagenet else build_cifar_sets)().items():
        sources[name] = str(directory / f"{name}.parquet")
        rows.to_parquet(sources[name], index=False)
    if pipeline != "paper-curves":
        sources.pop("clean_subset", None)
    dataset = api.Dataset(directory / "dataset")
    api.import_(dataset, sources.pop("candidates"))
    result = api.experiment(dataset, pipeline=pipeline, **sources, **REDUCED_SETTINGS[pipeline])
    table = pd.DataFrame(result.summary).round(4).to_string(index=False)
    print(f"{pipeline}: {result.folder}\n{table}\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("pipelines", nargs="*", default=list(REDUCED_SETTINGS))
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("candidate_data").setLevel(logging.INFO)
    for pipeline in arguments.pipelines:
        run_pipeline(pipeline, arguments.out)


if __name__ == "__main__":
    main()
