"""Each command on CUDA, against the same command on the CPU."""

import shutil

import numpy as np
import pytest
import torch

import candidate_data as api
from candidate_data.embeddings.image_encoder import ImageEmbedder
from candidate_data.methods import selection
from candidate_data.methods.compute import devices
from candidate_data.methods.labels.probe import assign_folds, compute_out_of_fold_scores
from candidate_data.methods.similarity import exhaustive, exhaustive_gpu
from tests.commands.train.test_train import (
    CLASSES,
    kill_after_checkpoint,
    read_weights,
    write_images,
)
from tests.methods.similarity.test_exhaustive import make_edge_case_images
from tests.photos import draw_photos, shift_image
from tests.texts import build_topic_table, import_table, tiny_model  # noqa: F401

pytestmark = pytest.mark.gpu

DEVICES = ("cpu", "cuda")
CUDA = torch.device("cuda", 0)


def import_dataset(name, source):
    dataset = api.Dataset(name)
    api.import_(dataset, source)
    dataset.save_settings("dedup", {"embed": "none"})
    return dataset


def assert_same_predictions(dataset, source):
    on_cpu, on_gpu = (api.predict(dataset, source, device=device).table for device in DEVICES)
    is_confident = on_cpu["confidence"] > 0.6
    assert on_cpu["predicted"][is_confident].equals(on_gpu["predicted"][is_confident])
    np.testing.assert_allclose(on_gpu["confidence"], on_cpu["confidence"], atol=0.1)


@pytest.mark.parametrize("is_exhaustive", [False, True])
def test_dedup_flags_the_same_rows(pretrained, is_exhaustive):
    test_images = draw_photos(range(40))
    np.save("test.npy", test_images)
    np.save("train.npy", [*map(shift_image, test_images[:10]), *draw_photos(range(100, 300))])
    tables = []
    for device in DEVICES:
        dataset = api.Dataset(device)
        api.import_(dataset, "train.npy")
        api.dedup(dataset, test="test.npy", exhaustive=is_exhaustive, device=device)
        tables.append(dataset.to_pandas())
    assert (tables[0]["overlap"][:10] != "clear").all()
    assert tables[0]["overlap"].equals(tables[1]["overlap"])
    np.testing.assert_allclose(*(table["overlap_score"] for table in tables), atol=0.01)


@pytest.mark.parametrize("has_triton", [True, False])
def test_the_exhaustive_search_equals_the_cpus_with_little_gpu_memory(
    has_triton, limit_gpu_memory, monkeypatch
):
    if not has_triton:
        monkeypatch.setattr(exhaustive_gpu, "is_triton_usable", lambda device: False)
    noise = np.random.default_rng(0).integers(0, 256, (2300, 32, 32, 3), np.uint8)
    candidates = np.concatenate([noise, make_edge_case_images(), draw_photos(range(50))])
    limit_gpu_memory(400 * 2**20)
    for name in ("rank_by_l2", "rank_by_ssim"):
        expected = getattr(exhaustive, name)(candidates[-70:], candidates)
        actual = getattr(exhaustive_gpu, name)(candidates[-70:], candidates, CUDA)
        np.testing.assert_allclose(actual.values, expected.values, atol=1e-4)
        assert (actual.indices == expected.indices).mean() > 0.9  # Ties may be reordered.


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_embeddings_equal_the_cpus(pretrained, dtype, monkeypatch, limit_gpu_memory):
    images = np.tile(draw_photos(range(4)), (128, 1, 1, 1))
    expected = torch.tensor(ImageEmbedder("dinov2-small", 154)(images[:4]))
    monkeypatch.setattr(devices, "select_compute_dtype", lambda device: dtype)
    limit_gpu_memory(400 * 2**20)
    actual = torch.tensor(ImageEmbedder("dinov2-small", 154, "cuda")(images))
    assert torch.cosine_similarity(actual[-4:], expected).min() > 0.995


def test_the_probe_and_the_core_set_equal_the_cpus():
    rng = np.random.default_rng(0)
    labels = rng.integers(5, size=3000)
    points = (rng.normal(size=(5, 32))[labels] + rng.normal(size=(3000, 32))).astype(np.float32)
    folds = assign_folds(np.arange(3000))
    scores = (
        compute_out_of_fold_scores(points, labels, 5, folds, device=device) for device in DEVICES
    )
    np.testing.assert_allclose(*scores, atol=1e-3)
    for select in (selection.core_set, selection.typical_core_set):
        selections = (select(points[50:], 40, points[:50], device=device) for device in DEVICES)
        np.testing.assert_array_equal(*selections)


def test_audit_and_select_equal_the_cpus(pretrained):
    source = write_images("train", range(150), lambda n: CLASSES[(n + (n < 15)) % 3])
    scores, selections = [], []
    for device in DEVICES:
        dataset = import_dataset(device, source)
        options = {"embed": "mobilenetv3-small", "device": device}
        api.audit(dataset, **options)
        scores.append(dataset.to_pandas()["label_score"])
        selections.append(set(api.select(dataset, budget=10, **options).ids))
    assert scores[0].corr(scores[1]) > 0.98
    assert len(selections[0] & selections[1]) >= 7


def test_the_default_fine_tunes_a_pretrained_model(pretrained):
    dataset = import_dataset("data", write_images("train", range(300)))
    result = api.train(dataset, test=write_images("test", range(1000, 1030)))
    assert result.model == "dinov2-small"
    assert result.test_accuracy > 0.9
    assert_same_predictions(dataset, "test")


@pytest.mark.parametrize(
    "model", ["resnet18", "vgg16", "densenet", "pyramidnet", "shake-shake", "pnasnet", "resnet50"]
)
def test_each_model_trains_and_predicts_as_on_the_cpu(model):
    size = 256 if model == "resnet50" else 32
    dataset = import_dataset("data", write_images("train", range(160), size=size))
    api.train(dataset, model=model, recipe="paper", epochs=8, learning_rate=0.003, stop="none")
    [run] = dataset.snapshot().runs()
    assert run.summary["cuda_graph"]
    assert run.summary["network"]["view"]["size"] == min(size, 224)
    assert run.curves()["train_accuracy"].max() > 0.8
    assert_same_predictions(dataset, write_images("test", range(1000, 1006), size=size))


def test_text_is_fine_tuned(tmp_path, tiny_model):  # noqa: F811
    dataset = import_table(build_topic_table(), tmp_path)
    build_topic_table(5, seed=1).assign(label=lambda table: table["truth"]).to_parquet(
        "test.parquet"
    )
    options = {"model": tiny_model, "embed": tiny_model, "learning_rate": 5e-3}
    assert api.train(dataset, test="test.parquet", **options).test_accuracy > 0.9
    assert not dataset.snapshot().runs()[0].summary["network"]["frozen"]
    assert_same_predictions(dataset, "test.parquet")
    assert api.train(dataset, test="test.parquet", frozen=True, **options).test_accuracy > 0.9


def test_a_killed_run_finishes_with_the_same_weights(spawn, cli):
    dataset = import_dataset("data", write_images("train", range(120)))
    shutil.copytree("data", "copy")
    flags = ["--embed", "none", "--epochs", 20, "--stop", "none", "--json"]
    kill_after_checkpoint(spawn("train", "-d", "data", *flags), dataset)
    resumed, uninterrupted = (cli("train", "-d", name, *flags) for name in ("data", "copy"))
    assert "Epoch 0:" not in resumed.stderr
    assert "Epoch 19:" in resumed.stderr
    assert read_weights(resumed.json["run_dir"]) == read_weights(uninterrupted.json["run_dir"])
