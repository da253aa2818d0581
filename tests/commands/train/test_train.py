import json
import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn

import candidate_data as api
from candidate_data.commands.train import job
from candidate_data.dataset import Dataset, Verdict
from candidate_data.dataset.sample import shuffle_labelled_rows
from candidate_data.errors import CandidateDataError, InputError
from candidate_data.models import images
from tests.methods.fitting import two_ranks
from tests.methods.fitting.test_loop import build_small_network

CLASSES = ["red", "green", "blue"]
SMALL_MODEL_ADDRESS = "tests.methods.fitting.test_loop:build_small_network"
FAST_OPTIONS = {"model": build_small_network, "recipe": "paper", "epochs": 4, "device": "cpu"}


def draw_image(number, label, size=32):
    """A smooth, unique image, tinted by its class."""
    coarse = np.random.default_rng(number).integers(0, 200, (8, 8, 3))
    coarse[..., CLASSES.index(label)] += 50
    return Image.fromarray(coarse.astype(np.uint8)).resize((size, size), Image.Resampling.BICUBIC)


def write_images(name, numbers, get_directory_name=None, size=32):
    for number in numbers:
        label = CLASSES[number % 3]
        path = Path(
            name, get_directory_name(number) if get_directory_name else label, f"{number}.png"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        draw_image(number, label, size).save(path)
    return name


def get_image_numbers(rows):
    return {int(Path(source_id).stem) for source_id in rows["source_id"]}


def read_run_rows(result, split=None):
    rows = pd.read_parquet(result.run_dir / "rows.parquet")
    return rows if split is None else rows[rows["split"] == split]


def read_weights(run_dir):
    return (Path(run_dir) / "weights.safetensors").read_bytes()


def kill_after_checkpoint(process, dataset):
    while not list(dataset.runs_dir.glob("*/checkpoint.pt")):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)
    process.kill()
    process.wait()


def test_the_command_writes_a_complete_run(checked_dataset, cli):
    flags = ["--model", "ResNet-9", "--embed", "none", "--epochs", 6, "--oracle", "--json"]
    result = cli("train", "-d", checked_dataset.path, *flags).json
    [run] = checked_dataset.snapshot().runs()
    rows, predictions = run.rows(), run.test_predictions()
    assert Path(result["run_dir"]) == run.path
    assert get_image_numbers(rows) == set(range(3, 120))
    assert result["train_rows"] == (rows["split"] == "train").sum() == 105
    assert result["counts"]["red"] == {"usable": 39, "left_out": {"duplicate": 1}}
    assert result["pretrained_models"] == []
    assert (
        result["test_accuracy"] == (predictions["label"] == predictions["predicted"]).mean() > 0.8
    )
    assert result["test_accuracy"] == run.curves()["test_accuracy"][result["chosen_epoch"]]
    assert result["oracle_test_accuracy"] == run.curves()["test_accuracy"].max()
    assert run.per_class().groupby("split")["rows"].sum().to_dict() == {
        "holdout": 12,
        "test": 33,
        "train": 105,
    }
    is_correct = (
        np.array(run.summary["classes"])[run.by_epoch("predicted")] == rows["label"].to_numpy()
    )
    assert is_correct[:, 105:].mean(1) == pytest.approx(run.curves()["holdout_accuracy"])
    assert run.mean_probabilities().sum(1) == pytest.approx(np.ones(105), abs=0.01)
    output = cli("train", "-d", checked_dataset.path, *flags[:-1])
    assert "already finished" in output.stderr
    assert "Oracle, which chose nothing" in output.stdout


def test_a_test_image_imported_after_the_check_is_excluded(checked_dataset):
    late = Path(write_images("late", [1000, 1001, 2001]), "green", "1000.png")
    draw_image(1000, "green").transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(late)
    api.import_(checked_dataset, "late")
    rows = read_run_rows(api.train(checked_dataset, **FAST_OPTIONS))
    assert get_image_numbers(rows) & {1000, 1001, 2001} == {2001}


def test_a_new_test_set_is_checked_first_and_makes_the_old_run_stale(checked_dataset):
    api.train(checked_dataset, **FAST_OPTIONS)
    result = api.train(checked_dataset, test=write_images("second", [7, 8, 3000]), **FAST_OPTIONS)
    assert get_image_numbers(read_run_rows(result)) == set(range(3, 120)) - {7, 8}
    assert [run.stale for run in checked_dataset.snapshot().runs()] == [True, False]


@pytest.mark.parametrize("change", ["reject", "relabel", "confirm", "new class", "new row"])
def test_a_run_is_stale_once_its_rows_labels_or_classes_change(dataset, change):
    row = read_run_rows(api.train(dataset, **FAST_OPTIONS), "train").query("label == 'red'").iloc[0]
    if change.startswith("new"):
        api.import_(
            dataset, write_images("more", [900], lambda _: "pink" if "class" in change else "red")
        )
    else:
        subject = {"kind": "label", "subject": row["content_sha256"], "other": "red"}
        value = "blue" if change == "relabel" else None
        dataset.add_verdicts([Verdict(**subject, decision=change, value=value)])
    [run] = dataset.snapshot().runs()
    assert run.stale_rows == (change in ("reject", "relabel"))
    assert run.stale == (change not in ("confirm", "new row"))


def test_the_latest_run_is_the_last_returned_regardless_of_file_times(dataset, cli):
    first, second = (api.train(dataset, **FAST_OPTIONS, seed=seed).run_dir for seed in (0, 1))
    os.utime(first / "run.json", (time.time() + 60,) * 2)
    assert (
        second.name in cli("predict", "train", "-d", "data", "--model", SMALL_MODEL_ADDRESS).stdout
    )
    api.train(dataset, **FAST_OPTIONS, seed=0)
    os.utime(second / "run.json", (time.time() + 120,) * 2)
    assert api.predict(dataset, "train", model=build_small_network).run_dir == first


def test_runs_in_threads_give_the_weights_of_a_single_run(dataset):
    copies = [Dataset(shutil.copytree("data", f"copy-{index}")) for index in range(3)]
    expected = read_weights(api.train(dataset, **FAST_OPTIONS).run_dir)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(partial(api.train, **FAST_OPTIONS), copies))
    assert [read_weights(result.run_dir) for result in results] == [expected] * 3


def test_shuffled_test_labels_change_neither_the_epoch_nor_the_weights():
    rng, dataset = np.random.default_rng(0), Dataset("data")

    def draw_label(number):
        return str(rng.choice(CLASSES))

    api.import_(dataset, write_images("noise", range(120), draw_label))
    dataset.save_settings("dedup", {"embed": "none"})
    options = FAST_OPTIONS | {"epochs": 10, "oracle": True, "holdout": 0.3}
    true = api.train(dataset, test=write_images("true", range(1000, 1060)), **options)
    shuffled = api.train(
        dataset, test=write_images("mixed", range(1000, 1060), draw_label), **options
    )
    assert true.run_dir != shuffled.run_dir
    assert true.test_accuracy != shuffled.test_accuracy
    assert true.chosen_epoch == shuffled.chosen_epoch < true.epochs_run - 1
    assert read_weights(true.run_dir) == read_weights(shuffled.run_dir)


def test_copies_of_the_holdout_are_left_out_and_counted(dataset):
    shutil.copytree("train", "exact")
    for path in Path(write_images("edited", range(120))).rglob("*.png"):
        Image.open(path).crop((1, 1, 32, 32)).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(path)
    api.import_(dataset, "exact")
    api.import_(dataset, "edited")
    result = api.train(dataset, **FAST_OPTIONS)
    assert not get_image_numbers(read_run_rows(result, "holdout")) & get_image_numbers(
        read_run_rows(result, "train")
    )
    assert result.train_rows + result.holdout_rows + sum(result.left_out.values()) == 360
    assert result.train_rows >= 300
    assert sum(count.usable for count in result.counts.values()) == len(read_run_rows(result))


def test_a_group_is_never_split(dataset):
    hashes = dataset.snapshot().kept.sort_values("label")["content_sha256"].tolist()
    groups = {content: f"group {row // 2}" for row, content in enumerate(hashes)}
    dataset.store_attachment(
        "groups", pa.table({"content_sha256": hashes, "group": list(groups.values())})
    )
    result = api.train(dataset, **FAST_OPTIONS)
    held_out, trained = (
        read_run_rows(result, s)["content_sha256"].map(groups) for s in ("holdout", "train")
    )
    assert not set(held_out) & set(trained)
    assert (result.train_rows, result.holdout_rows) == (108, 12)


def test_a_clean_holdout_is_not_trained_on_and_holds_no_test_image(checked_dataset):
    result = api.train(
        checked_dataset, clean=write_images("clean", [10, 11, 12, 1000, 4000]), **FAST_OPTIONS
    )
    assert result.stop_rule == "clean-holdout"
    assert get_image_numbers(read_run_rows(result, "holdout")) == {10, 11, 12, 4000}
    assert not checked_dataset.snapshot().runs()[0].stale
    assert get_image_numbers(read_run_rows(result, "train")) == set(range(3, 120)) - {10, 11, 12}
    with pytest.raises(InputError, match="must not decide"):
        api.train(checked_dataset, clean="test", **FAST_OPTIONS)


def test_the_papers_rule_measures_clean_rows_that_are_trained_on(dataset):
    options = FAST_OPTIONS | {"stop": "clean-subset", "epochs": 30}
    result = api.train(dataset, clean=write_images("clean", range(30)), **options)
    curve = pd.read_parquet(result.run_dir / "curves.parquet")["clean_subset_accuracy"]
    assert result.train_rows == 120
    assert (curve >= 0.95).tolist() == [False] * result.chosen_epoch + [True]
    with pytest.raises(InputError, match="Import them first"):
        api.train(dataset, clean=write_images("elsewhere", range(500, 506)), **options)


def test_the_reviewed_random_sample_is_a_clean_holdout(dataset):
    with pytest.raises(InputError, match="random sample"):
        api.train(dataset, stop="clean-holdout", **FAST_OPTIONS)
    rows = shuffle_labelled_rows(dataset.snapshot().table).to_pylist()

    def make_verdict(row, decision, value=None):
        return Verdict(
            kind="label",
            subject=row["content_sha256"],
            other=row["label"],
            decision=decision,
            value=value,
        )

    other = next(name for name in CLASSES if name != rows[1]["label"])
    dataset.add_verdicts([make_verdict(rows[0], "reject"), make_verdict(rows[1], "relabel", other)])
    dataset.add_verdicts(make_verdict(row, "confirm") for row in [*rows[2:10], rows[50]])
    held_out = read_run_rows(
        api.train(dataset, stop="clean-holdout", **FAST_OPTIONS), "holdout"
    ).set_index("id")
    assert set(held_out.index) == {row["id"] for row in rows[1:10]}
    assert held_out["label"][rows[1]["id"]] == other


def test_an_empty_class_stops_training(dataset):
    api.import_(dataset, write_images("more", [900], lambda number: "pink"))
    with pytest.raises(InputError, match=r"'pink' \(1 duplicate\)"):
        api.train(dataset, test=write_images("test", [900, 901]), **FAST_OPTIONS)


def test_test_classes_match_by_name_and_the_rest_are_counted(dataset):
    names = {0: "RED", 1: "Green", 2: "violet"}
    test = write_images("test", range(1000, 1030), lambda number: names[number % 3])
    result = api.train(dataset, test=test, **FAST_OPTIONS | {"epochs": 8})
    assert (result.test_rows, result.test_left_out) == (20, {"violet": 10})
    assert result.test_accuracy > 0.8


def test_a_test_set_that_shares_no_class_fails_only_when_named(dataset):
    test = write_images("test", range(1000, 1004), lambda number: "violet")
    with pytest.raises(InputError, match="shares no class"):
        api.train(dataset, test=test, **FAST_OPTIONS)
    assert not dataset.snapshot().checks
    api.dedup(dataset, test=test, embed="none")
    assert api.train(dataset, **FAST_OPTIONS).test_accuracy is None


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model", "resnet19"], "resnet18, vgg16"),
        (["--model", "missing.py:net"], "Could not import"),
        (["--model", "resnet9", "--pretrained"], "no published weights"),
        (["--device", "tpu"], "no device"),
        (["--epochs", 0], "epochs"),
        (["--recipe", "best"], "robust"),
        (["--recipe", "paper", "--embed", "resnet18"], "--recipe robust"),
        (["--stop", "none", "--clean", "train"], "--clean"),
    ],
)
def test_bad_usage_names_the_cause(dataset, cli, flags, message):
    assert message in cli("train", "-d", dataset.path, *flags, expect=2).stderr
    assert not dataset.snapshot().runs()


def test_a_model_that_cannot_be_loaded_names_the_offline_recipe(dataset):
    with pytest.raises(CandidateDataError, match="--embed none"):
        api.train(dataset, embed="resnet101.a1h_in1k", model=build_small_network, epochs=1)
    assert not dataset.snapshot().runs()


def test_robust_relabels_swapped_rows_but_not_against_a_verdict(monkeypatch):
    def embed_mean_colour(snapshot, rows, *options):
        return snapshot.load_pixels(rows, 32)[:].mean(axis=(1, 2))

    monkeypatch.setattr(job, "embed_rows", embed_mean_colour)
    dataset = Dataset("data")
    api.import_(
        dataset,
        write_images("train", range(300), lambda n: CLASSES[(n + (n < 60) * (1 + n % 2)) % 3]),
    )
    row = dataset.snapshot().kept.set_index("source_id").loc["green/0.png"]
    dataset.add_verdicts(
        [Verdict(kind="label", subject=row["content_sha256"], other="green", decision="confirm")]
    )
    result = api.train(dataset, model=build_small_network, epochs=1, stop="none")
    rows = read_run_rows(result)
    relabelled = get_image_numbers(rows[rows["trained_as"] != rows["label"]])
    assert result.pretrained_models == ["dinov2-small"]
    assert len(relabelled ^ set(range(1, 60))) < 8
    assert 0 not in relabelled


def test_a_pretrained_model_is_fine_tuned_and_named(dataset, pretrained):
    name = "mobilenetv3-small"
    result = api.train(dataset, model=name, pretrained=True, embed=name, epochs=1, input_size=32)
    assert "mobilenetv3_small_100.lamb_in1k" in result.pretrained_models
    assert api.predict(dataset, "train").rows == 120


def test_a_custom_module_is_not_modified_and_never_imported_by_a_run(dataset):
    module = build_small_network(3)
    before = module[0].weight.clone()
    result = api.train(dataset, **FAST_OPTIONS | {"model": module})
    assert torch.equal(module[0].weight, before)
    with pytest.raises(InputError, match="--model"):
        api.predict(dataset, "train")
    with pytest.raises(InputError, match="5 outputs"):
        api.train(dataset, **FAST_OPTIONS | {"model": build_small_network(5)})
    module[2] = nn.Tanh()
    assert api.train(dataset, **FAST_OPTIONS | {"model": module}).run_dir != result.run_dir
    module.load_state_dict(load_file(result.run_dir / "weights.safetensors"))


def test_large_images_stream_from_the_shards_to_the_same_weights(monkeypatch):
    dataset = Dataset("data")
    api.import_(dataset, write_images("train", range(30), size=128))
    cached = api.train(dataset, **FAST_OPTIONS)
    expected = read_weights(cached.run_dir)
    shutil.rmtree(dataset.runs_dir)
    shutil.rmtree(dataset.cache_dir)
    monkeypatch.setattr(images, "DECODED_CACHE_BYTES", 0)
    monkeypatch.setattr("candidate_data.methods.fitting.data_loading.HOST_RESIDENT_BYTES", 0)
    assert read_weights(api.train(dataset, **FAST_OPTIONS).run_dir) == expected
    assert all(np.load(file).shape[1] <= 32 for file in dataset.cache_dir.rglob("*.npy"))


def test_torchrun_gives_one_run_and_one_json_object(dataset, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", two_ranks.LOOPBACK_INTERFACE)
    flags = ["-d", "data", "--embed", "none", "--epochs", "4", "--device", "cpu", "--json"]
    command = [*two_ranks.build_torchrun_command(), "-m", "--", "candidate_data", "train", *flags]
    process = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, process.stderr
    [run] = dataset.snapshot().runs()
    assert json.loads(process.stdout)["holdout_accuracy"] > 0.6
    assert run.summary["ranks"] == 2
    assert (run.by_epoch("certainty") > 0).mean() > 0.95
