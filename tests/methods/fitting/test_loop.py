import json
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from candidate_data.errors import CandidateDataError
from candidate_data.methods import networks
from candidate_data.methods.fitting import class_probabilities, data_loading
from candidate_data.methods.fitting.config import (
    TrainingConfig,
    build_paper_config,
    build_robust_config,
)
from candidate_data.methods.fitting.data_loading import Examples, draw_epoch_batches
from candidate_data.methods.fitting.loop import fit, predict_probabilities
from candidate_data.methods.fitting.transforms import IdentityTransform
from candidate_data.models.run_writer import CheckpointFile
from tests.methods.fitting import two_ranks

CPU = torch.device("cpu")


def make_tinted_examples(row_count, seed=0):
    """Noise, a little brighter in the channel that is its class."""
    labels = np.arange(row_count) % 3
    noise = np.random.default_rng(seed).integers(0, 200, (row_count, 32, 32, 3))
    return Examples((noise + 40 * np.eye(3)[labels, None, None]).astype(np.uint8), labels)


def build_small_network(class_count):
    stem = [nn.Conv2d(3, 8, 4, 4), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*stem, nn.Flatten(), nn.Dropout(0.1), nn.Linear(8, class_count))


def train_network(config, examples=None, **options):
    network = networks.build_network(build_small_network, 3)
    options = {"holdout": make_tinted_examples(30, seed=1), "device": CPU, **options}
    examples = examples or make_tinted_examples(100)
    return network, fit(network, examples, config.limit_batch_size(100), **options)


def have_same_weights(first, second):
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))


def measure_accuracy(network, examples):
    return np.mean(
        predict_probabilities(network, examples.inputs, device=CPU).argmax(1) == examples.labels
    )


@pytest.mark.parametrize(
    "config", [build_paper_config(8), build_robust_config(8)], ids=["paper", "robust"]
)
@pytest.mark.parametrize("is_dense", [True, False])
def test_a_resumed_run_is_bit_identical(config, is_dense, tmp_path, monkeypatch):
    if not is_dense:
        monkeypatch.setattr(class_probabilities, "MAX_DENSE_CELLS", 0)
        monkeypatch.setattr(class_probabilities, "MAX_DENSE_CLASSES", 0)
        monkeypatch.setattr(class_probabilities, "TOP_CLASS_COUNT", 1)
    uninterrupted, expected = train_network(config)
    assert measure_accuracy(uninterrupted, make_tinted_examples(60, seed=2)) > 0.9

    def interrupt(epoch):
        if epoch.number == 3:
            raise KeyboardInterrupt

    checkpoints, epochs = CheckpointFile(tmp_path / "checkpoint.pt"), []
    with pytest.raises(KeyboardInterrupt):
        train_network(config, checkpoints=checkpoints, on_epoch=interrupt)
    resumed, result = train_network(config, checkpoints=checkpoints, on_epoch=epochs.append)
    assert epochs[0].number > 0
    assert have_same_weights(uninterrupted, resumed)
    assert result.curves.drop(columns="seconds").equals(expected.curves.drop(columns="seconds"))
    assert np.array_equal(result.mean_probabilities[:], expected.mean_probabilities[:])


def test_fit_restores_the_weights_of_the_chosen_epoch():
    holdout = make_tinted_examples(60, seed=1)
    holdout = replace(holdout, labels=(holdout.labels + 1) % 3)
    network, result = train_network(build_paper_config(8), holdout=holdout)
    curve = result.curves["holdout_accuracy"]
    accuracy = measure_accuracy(network, holdout)
    assert accuracy == curve[result.chosen_epoch] == curve.max() > curve.iloc[-1]


def test_evaluating_another_split_does_not_change_the_weights():
    watched, result = train_network(
        build_paper_config(3), watch={"test": make_tinted_examples(20, seed=3)}
    )
    assert "test_accuracy" in result.curves
    assert have_same_weights(watched, train_network(build_paper_config(3))[0])


def test_streaming_gives_the_weights_of_resident_data(monkeypatch):
    resident, _ = train_network(build_paper_config(2))
    monkeypatch.setattr(data_loading, "HOST_RESIDENT_BYTES", 0)
    assert have_same_weights(resident, train_network(build_paper_config(2))[0])


def test_targets_replace_labels_and_zero_targets_have_no_weight():
    examples = make_tinted_examples(100)
    targets = np.eye(3)[examples.labels] * (np.arange(100) < 40)[:, None]
    examples = replace(examples, labels=(examples.labels + 1) % 3, targets=targets)
    network, _ = train_network(build_robust_config(10, cleaned=True), examples)
    assert measure_accuracy(network, make_tinted_examples(60, seed=2)) > 0.9


def test_the_robust_loss_keeps_wrong_labels_from_being_memorised():
    rng = np.random.default_rng(0)
    true_labels = np.arange(600) % 4
    inputs = (3 * np.eye(40)[true_labels] + rng.normal(size=(600, 40))).astype(np.float32)
    is_wrong = np.arange(600) < 200
    examples = Examples(
        inputs, np.where(is_wrong, (true_labels + rng.integers(1, 4, 600)) % 4, true_labels)
    )

    def measure_memorisation(use_elr_loss):
        network = networks.build_network(
            lambda c: nn.Sequential(nn.Linear(40, 256), nn.ReLU(), nn.Linear(256, c)), 4
        )
        config = replace(build_robust_config(60, cleaned=not use_elr_loss), stop="none")
        fit(network, examples, config, view=IdentityTransform(), device=CPU)
        predicted = predict_probabilities(network, inputs, IdentityTransform(), CPU).argmax(1)
        return np.mean(predicted[is_wrong] == examples.labels[is_wrong])

    assert measure_memorisation(use_elr_loss=True) < 0.3
    assert measure_memorisation(use_elr_loss=False) > 0.9


def test_a_non_finite_loss_raises_an_error():
    with pytest.raises(CandidateDataError, match="learning-rate"):
        train_network(TrainingConfig(5, 16, learning_rate=1e30, weight_decay=0))


@pytest.mark.parametrize("rank_count", [1, 2, 3])
@pytest.mark.parametrize("row_count", [6, 33, 64, 67])
def test_batches_cover_each_row_once_with_two_rows_per_rank(row_count, rank_count):
    batches = draw_epoch_batches(row_count, 32, [0], rank_count)
    assert sorted(torch.cat(batches).tolist()) == list(range(row_count))
    assert min(len(part) for batch in batches for part in batch.tensor_split(rank_count)) >= 2


def test_two_gloo_ranks_share_each_epoch_and_stop_together(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", two_ranks.LOOPBACK_INTERFACE)
    subprocess.run(
        [*two_ranks.build_torchrun_command(), two_ranks.__file__, tmp_path], check=True, timeout=300
    )
    first, second = (json.loads(Path(f"{rank}.json").read_text()) for rank in (0, 1))
    assert len(first["seen"]) == len(second["seen"]) < two_ranks.CONFIG.epochs
    for first_rows, second_rows in zip(first["seen"], second["seen"], strict=True):
        assert sorted(first_rows + second_rows) == list(range(two_ranks.ROW_COUNT))
        assert abs(len(first_rows) - len(second_rows)) <= 1
    assert first["chosen_epoch"] == second["chosen_epoch"]
    assert first["weights"] == second["weights"]
    assert first["weights"] == pytest.approx(two_ranks.train_linear_model()["weights"], abs=0.02)
