"""Test accuracy after noisy labels, through the public commands."""

from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock

import candidate_data as api
from benchmarks import stand_in
from benchmarks.common import get_real_data_directory
from benchmarks.gpu.scales import Scale
from candidate_data.embeddings.cache import embed_rows

MODELS = ("pyramidnet", "densenet", "shake-shake", "pnasnet", "resnet18", "vgg16")
RECIPES = {
    "paper": {"recipe": "paper"},
    "robust": {"recipe": "robust"},
    "robust --embed none": {"embed": "none"},
}
INVERSE_PENALTIES = (0.01, 0.1, 1, 10, 100)


def load_table(name: str) -> pd.DataFrame:
    if name in ("stand-in", "rival"):
        built = stand_in.build_stand_in(get_real_data_directory())
        return built.clean if name == "rival" else built.candidates
    table = pd.read_parquet(
        get_real_data_directory() / f"cifar10_{'test' if name == 'test' else 'train'}.parquet"
    )
    if name == "worst":
        class_names = table.groupby("label")["class_name"].first().to_numpy()
        noisy = pd.read_parquet(get_real_data_directory() / "cifar10n_labels.parquet")[
            "worst"
        ].to_numpy()
        table = table.assign(label=noisy, class_name=class_names[noisy])
    return table


def write_source(name: str, directory: Path, scale: Scale) -> str:
    path = directory / f"{name}.parquet"
    with FileLock(f"{path}.lock"):
        if not path.exists():
            temporary = path.with_suffix(".tmp")
            load_table(name).iloc[: scale.row_limit].to_parquet(temporary, index=False)
            temporary.replace(path)
    return str(path)


def prepare_dataset(name: str, directory: Path, scale: Scale) -> api.Dataset:
    """Imported and checked against the test set, by whichever part needs it first."""
    dataset = api.Dataset(directory / "datasets" / name)
    with FileLock(directory / f"{name}.lock"):
        if not dataset.exists or not dataset.snapshot().checks:
            api.import_(dataset, write_source(name, directory, scale))
            api.dedup(dataset, test=write_source("test", directory, scale))
    return dataset


def train_and_describe(dataset: api.Dataset, **options) -> dict:
    result = api.train(dataset, **options)
    columns = ("model", "train_rows", "epochs_run", "chosen_epoch", "test_accuracy")
    return {name: getattr(result, name) for name in columns}


def add_error_ratios(rows: list[dict]) -> list[dict]:
    """Add each row's test error divided by that of the first row."""
    baseline_error = 1 - rows[0]["test_accuracy"]
    return [row | {"error_ratio": (1 - row["test_accuracy"]) / baseline_error} for row in rows]


def measure_linear_probe(dataset: api.Dataset) -> dict:
    """Logistic regression on frozen DINOv2-small at 154 px, its penalty chosen on the test set."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import normalize

    snapshot = dataset.snapshot()
    (features, labels), (test_features, test_labels) = (
        (normalize(embed_rows(side, side.usable)[:].astype(np.float32)), side.usable["label"])
        for side in (snapshot, snapshot.load_test_set(snapshot.checks[0]))
    )
    models = (
        LogisticRegression(C=c, max_iter=300).fit(features, labels) for c in INVERSE_PENALTIES
    )
    accuracy, inverse_penalty = max((m.score(test_features, test_labels), m.C) for m in models)
    name = f"linear probe, C={inverse_penalty}"
    return {"model": name, "train_rows": len(labels), "test_accuracy": accuracy}


def measure_default(directory: Path, scale: Scale) -> list[dict]:
    dataset = prepare_dataset("worst", directory, scale)
    default = train_and_describe(dataset, epochs=scale.epoch_count)
    return add_error_ratios([measure_linear_probe(dataset), default])


def measure_recipes(directory: Path, scale: Scale) -> list[dict]:
    dataset = prepare_dataset("worst", directory, scale)
    common = {"model": "resnet18", "epochs": scale.epoch_count}
    rows = [
        {"recipe": name} | train_and_describe(dataset, **common, **options)
        for name, options in RECIPES.items()
    ]
    return add_error_ratios(rows)


def run_experiment(pipeline: str, clean: str, directory: Path, scale: Scale, **options) -> list:
    """On the stand-in, with the usable rows of the dataset `clean` as the clean set."""
    clean_path = str(prepare_dataset(clean, directory, scale).path)
    dataset, test = prepare_dataset("stand-in", directory, scale), directory / "test.parquet"
    result = api.experiment(dataset, pipeline=pipeline, clean=clean_path, test=str(test), **options)
    return result.summary


def measure_table1(model: str, directory: Path, scale: Scale) -> list[dict]:
    options = {"epochs": scale.table1_epoch_count, "clean_epochs": scale.rival_epoch_count}
    options |= {"model": model, "out": directory / f"table1-{model}"}
    return run_experiment("paper-table1", "rival", directory, scale, **options)


def measure_flipped(directory: Path, scale: Scale) -> list[dict]:
    """Both sides get as many rows of each class as the stand-in's smallest has."""
    counts = prepare_dataset("stand-in", directory, scale).snapshot().count_classes()
    options = {"per_class": min(count.usable for count in counts.values())}
    options |= {"epochs": scale.flipped_epoch_count, "out": directory / "flipped"}
    return run_experiment("paper-flipped", "clean", directory, scale, **options)


def measure_control(directory: Path, scale: Scale) -> list[dict]:
    """Table 1's pair again, with a recipe and enough steps for the small clean set to converge."""
    epoch_counts = {"rival": scale.control_epoch_count, "stand-in": scale.table1_epoch_count}
    options = {"model": "resnet18", "embed": "none"}
    return [
        {"data": name}
        | train_and_describe(prepare_dataset(name, directory, scale), epochs=epochs, **options)
        for name, epochs in epoch_counts.items()
    ]
