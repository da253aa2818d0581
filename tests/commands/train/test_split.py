"""Which rows and classes `train` uses, and which it holds out."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import candidate_data as api
from candidate_data.dataset import Dataset, Verdict
from candidate_data.duplicates import holdout
from tests.methods.fitting.test_loop import build_small_network
from tests.photos import crop_image, draw_photo
from tests.samples import encode_image

OPTIONS = {"model": build_small_network, "recipe": "paper", "epochs": 1, "device": "cpu"}


def write_table(path, pixels, labels):
    pd.DataFrame({"image": [*map(encode_image, pixels)], "label": labels}).to_parquet(path)
    return path


def import_images(pixels, labels):
    api.import_(dataset := Dataset("data"), write_table("train.parquet", pixels, labels))
    dataset.save_settings("dedup", {"embed": "none"})
    return dataset


def generate_frames(seed, frame_count):
    image = Image.fromarray(draw_photo(seed, 48, 48))
    margins = np.random.default_rng(seed).uniform(0, 2.4, (frame_count, 4))
    return [
        np.asarray(image.resize((32, 32), box=(a, b, 48 - c, 48 - d))) for a, b, c, d in margins
    ]


def read_splits(result):
    rows = pd.read_parquet(result.run_dir / "rows.parquet")
    return rows.set_index(rows["source_id"].astype(int))["split"]


@pytest.mark.parametrize("frame_count", [10, 30])
def test_whole_clips_are_held_out_and_the_others_are_trained_on(frame_count):
    frames = [frame for seed in range(20) for frame in generate_frames(seed, frame_count)]
    result = api.train(import_images(frames, np.repeat(["a", "b"], 10 * frame_count)), **OPTIONS)
    splits = read_splits(result)
    assert splits.groupby(splits.index // frame_count).nunique().max() == 1
    assert (result.train_rows, result.holdout_rows) == (18 * frame_count, 2 * frame_count)


def test_a_group_with_most_of_its_class_is_trained_on():
    pixels = [*generate_frames(0, 50), *map(draw_photo, range(1, 20))]
    dataset = import_images(pixels, ["a"] * 54 + ["b"] * 15)
    for seed in range(4):
        assert set(read_splits(api.train(dataset, seed=seed, **OPTIONS))[range(50)]) == {"train"}


@pytest.mark.parametrize("is_grouping_complete", [True, False])
def test_the_only_row_of_a_class_is_trained_on(is_grouping_complete, monkeypatch):
    if not is_grouping_complete:
        no_links = np.empty((0, 2), int), np.empty(0, bool)
        monkeypatch.setattr(holdout, "_find_links", lambda rows: no_links)
    dataset = import_images(
        [*map(draw_photo, range(4)), crop_image(draw_photo(0))], [*"aabb", "rare"]
    )
    for seed in range(4):
        splits = read_splits(api.train(dataset, seed=seed, **OPTIONS))
        assert (splits[0], splits[4], len(splits)) == ("train", "train", 5)


@pytest.mark.parametrize("action", ["remove", "reject", "relabel"])
def test_a_class_whose_rows_were_withdrawn_is_not_trained(action):
    dataset = import_images([*map(draw_photo, range(9))], ["cat", "dog"] * 4 + ["fox"])
    test = write_table("test.parquet", [*map(draw_photo, range(20, 23))], ["cat", "dog", "fox"])
    api.train(dataset, test=test, **OPTIONS)
    fox = dataset.to_pandas().query("label == 'fox'").iloc[0]
    if action == "remove":
        api.remove(dataset, ids=fox["id"])
    else:
        subject = {"subject": fox["content_sha256"], "other": "fox"}
        dataset.add_verdicts([Verdict(kind="label", decision=action, value="dog", **subject)])
    result = api.train(dataset, test=test, **OPTIONS)
    assert (result.test_rows, result.test_left_out) == (2, {"fox": 1})
    runs = dataset.snapshot().runs()
    assert [(run.summary["classes"], run.stale) for run in runs] == [
        (["cat", "dog", "fox"], True),
        (["cat", "dog"], False),
    ]
