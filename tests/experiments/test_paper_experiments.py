"""The shipped pipelines of the first paper, on a few images."""

import json
import shutil
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.stats import binomtest

import candidate_data as api
from candidate_data.dataset.rows import Rows
from candidate_data.experiments.real_against_flipped import flip_labels
from candidate_data.fake_flickr.drawing import edit_image, encode_jpeg
from candidate_data.methods.fitting import loop
from candidate_data.models.classifier import ConcatenatedInputs

CLASSES = ["tabby", "golden_retriever", "$x$ <ship>"]
FAST_OPTIONS = {"model": "resnet9", "epochs": 2}


def build_image_table(seed, per_class):
    """Random noise, so that no two are near-duplicates."""
    noise = np.random.default_rng(seed).integers(256, size=(3 * per_class, 12, 12, 3), dtype="u1")
    images = [encode_jpeg(Image.fromarray(pixels).resize((32, 32))) for pixels in noise]
    return pd.DataFrame({"class_name": CLASSES * per_class, "image": images})


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """The candidates and the clean set each hold two copies of test images."""
    data_directory = tmp_path_factory.mktemp("experiments")
    test = build_image_table(0, 5)
    copies = test.head(2).assign(image=[test["image"][0], edit_image(test["image"][1], 0)])
    test.to_parquet(data_directory / "test.parquet")
    pd.concat([build_image_table(1, 6), copies]).to_parquet(
        data_directory / "clean.parquet", index=False
    )
    pd.concat([build_image_table(2, 14), copies]).to_parquet(
        data_directory / "candidates.parquet", index=False
    )
    build_image_table(2, 2).to_parquet(data_directory / "subset.parquet")
    dataset = api.Dataset(data_directory / "dataset")
    api.import_(dataset, data_directory / "candidates.parquet")
    return data_directory


@pytest.fixture
def run_pipeline(data_directory):
    def run_pipeline(name, **options):
        shipped = Path(api.__file__).parents[1] / "pipelines" / f"{name}.toml"
        Path("offline.toml").write_text(shipped.read_text() + '\n[dedup]\nembed = "none"\n')
        sources = {part: str(data_directory / f"{part}.parquet") for part in ("clean", "test")}
        dataset = api.Dataset(data_directory / "dataset")
        result = api.experiment(dataset, pipeline="offline.toml", **sources | options)
        for figure in result.folder.glob("*.svg"):
            assert ElementTree.parse(figure).getroot().tag.endswith("svg")
        return result, pd.DataFrame(result.summary)

    return run_pipeline


def test_table_1_is_cached_and_trains_on_no_copy_of_a_test_image(
    run_pipeline, data_directory, monkeypatch
):
    row_counts, fit = [], loop.fit

    def record_fit(network, train, *arguments, **options):
        row_counts.append(len(train) + len(options["holdout"]))
        return fit(network, train, *arguments, **options)

    monkeypatch.setattr(loop, "fit", record_fit)
    first, rows = run_pipeline("paper-table1", models=["resnet9"], epochs=1)
    assert row_counts == [18, 42]
    assert rows["gap"][0] == rows["candidate"][0] - rows["clean"][0]
    assert (
        run_pipeline("paper-table1", models=["resnet9"], epochs=1)[0] == first
        and len(row_counts) == 2
    )
    assert json.loads((first.folder / "experiment.json").read_text())["settings"]["epochs"] == 1


def test_curves_come_with_exact_intervals_and_an_epoch_chosen_by_the_holdout(
    run_pipeline, data_directory
):
    subset = str(data_directory / "subset.parquet")
    result, rows = run_pipeline("paper-curves", **FAST_OPTIONS, clean_subset=subset, repeats=2)
    assert rows["clean_subset_accuracy"].notna().tolist() == [False, True] * 2
    curves = pd.read_csv(result.folder / "curves.csv").groupby("run", sort=False)
    chosen = [curve["holdout_accuracy"].iloc[::-1].argmax() for _, curve in curves]
    assert rows["chosen_epoch"].tolist() == [1 - from_last for from_last in chosen]
    per_class = pd.read_csv(result.folder / "per_class.csv")
    overall = per_class.groupby(["seed", "data"], sort=False)["accuracy"].mean()
    assert overall.tolist() == pytest.approx(rows["test_accuracy"].tolist())
    first = per_class.iloc[0]
    exact = binomtest(first["correct"], 5).proportion_ci(method="exact")
    assert [first["low"], first["high"]] == pytest.approx(exact)


def test_replacement_swaps_each_clean_image_for_r_candidates(run_pipeline):
    _, rows = run_pipeline(
        "paper-replacement", **FAST_OPTIONS, clean_rows=12, fractions=[0, 0.5, 1], ratios=[3]
    )
    assert rows[["clean_rows", "candidate_rows"]].values.tolist() == [[12, 0], [6, 18], [0, 36]]


def test_mixed_sets_keep_each_image_with_its_label():
    inputs = ConcatenatedInputs([np.arange(5), np.arange(5, 7), np.arange(7, 20)])
    indices = np.random.default_rng(0).permutation(20)
    assert inputs[indices].tolist() == indices.tolist()


def test_flipping_leaves_each_class_55_percent_correct(run_pipeline):
    rows = Rows(None, pd.DataFrame({"label": list("abc") * 200}))
    label_counts = pd.crosstab(
        rows.frame["label"], flip_labels(rows, list("abc"), 0.45, 0).frame["label"]
    )
    assert np.diag(label_counts).tolist() == [110] * 3 and label_counts.to_numpy().min() > 30
    assert run_pipeline("paper-flipped", **FAST_OPTIONS, per_class=5)[1]["noise"].tolist() == [
        "real",
        "flipped",
    ]


def test_the_imagenet_comparison_runs_without_and_with_the_overlapping_classes(run_pipeline):
    result, rows = run_pipeline("paper-imagenet", **FAST_OPTIONS)
    assert rows["classes"].tolist() == [2, 2, 3, 3]
    groups = pd.read_csv(result.folder / "per_class.csv").set_index("label")["group"]
    assert groups[groups == "overlapping"].index.tolist() == ["$x$ <ship>"]
    assert "$x$ &lt;ship&gt;" in (result.folder / "figure16.svg").read_text()


def test_random_features_fit_their_labels_as_the_residual_falls(run_pipeline, data_directory):
    candidates = str(data_directory / "candidates.parquet")
    result, rows = run_pipeline("paper-random-features", candidates=candidates, filters=50)
    assert rows["final_train_accuracy"].tolist() == [1, 1]
    assert rows["rows"].tolist() == [18, 42]
    curves = pd.read_csv(result.folder / "curves.csv")
    assert curves.groupby("data")["residual"].is_monotonic_decreasing.all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name an experiment. They are: "),
        (["replacement", "--set", "epoch=3"], "no setting 'epoch'"),
        (["replacement", "--set", "fractions=[0.5, 2]"], "fractions cannot be 2"),
        (["replacement", "--set", "epochs"], "KEY=VALUE"),
    ],
)
def test_an_invalid_option_is_reported_before_any_work(cli, arguments, message):
    assert message in cli("experiment", *arguments, expect=2).stderr


def test_a_killed_experiment_ends_like_an_uninterrupted_one(data_directory, spawn, cli):
    Path("candidate-data.toml").write_text('[dedup]\nembed = "none"\n')
    settings = [f"--set={part}={data_directory / part}.parquet" for part in ("clean", "test")]
    settings += ["--set=model=resnet9", "--set=epochs=4", "--set=per-class=6", "--json"]
    command = ["experiment", "real-against-flipped", *settings]
    expected = cli(*command, "-d", data_directory / "dataset").json["summary"]

    shutil.copytree(
        data_directory / "dataset", "copy", ignore=shutil.ignore_patterns("experiments")
    )
    process = spawn(*command, "-d", "copy")
    while process.poll() is None and not list(Path("copy/cache/experiments").glob("*.pt")):
        time.sleep(0.01)
    process.kill()
    assert process.wait() != 0
    assert cli(*command, "-d", "copy").json["summary"] == expected
