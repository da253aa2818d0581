import copy
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from candidate_data.errors import CandidateDataError
from candidate_data.methods import networks
from candidate_data.methods.compute import devices
from candidate_data.methods.fitting.config import TrainingConfig
from candidate_data.methods.fitting.cuda_graphs import is_static
from candidate_data.methods.fitting.data_loading import Examples
from candidate_data.methods.fitting.loop import fit, predict_probabilities
from candidate_data.methods.fitting.optimizers import Optimizer
from candidate_data.methods.fitting.step import Batch
from candidate_data.methods.fitting.trainer import Trainer
from candidate_data.methods.fitting.transforms import IdentityTransform, ImageTransform
from candidate_data.models.run_writer import CheckpointFile

CPU = torch.device("cpu")
CONFIG = TrainingConfig(4, 32, learning_rate=0.1, weight_decay=0.01, doubt_labels=True, stop="none")
FEATURES = np.random.default_rng(0).normal(size=(100, 4)).astype(np.float32)


class LimitedLinear(nn.Linear):
    """Runs out of memory on a batch of over `max_row_count` rows."""

    max_row_count = 100

    def forward(self, inputs):
        if len(inputs) > self.max_row_count:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return super().forward(inputs)


@pytest.fixture(autouse=True)
def use_float32(monkeypatch):
    monkeypatch.setattr(devices, "has_cpu_capability", lambda name: False)


def train_network(max_row_count=100, **options):
    network = networks.build_network(lambda class_count: LimitedLinear(4, class_count), 4)
    network.max_row_count = max_row_count
    examples = Examples(FEATURES, FEATURES.argmax(1))
    return network, fit(network, examples, CONFIG, view=IdentityTransform(), device=CPU, **options)


def test_accumulated_gradients_give_the_result_of_whole_batches():
    (whole, expected), (split, result) = train_network(), train_network(max_row_count=10)
    assert (expected.execution.micro_batch_size, result.execution.micro_batch_size) == (None, 8)
    torch.testing.assert_close(split.state_dict(), whole.state_dict())
    np.testing.assert_allclose(result.curves["train_loss"], expected.curves["train_loss"], 1e-5)
    probabilities = (
        predict_probabilities(n, FEATURES, IdentityTransform(), CPU) for n in (split, whole)
    )
    np.testing.assert_allclose(*probabilities, atol=1e-5)


def test_too_little_memory_for_any_micro_batch_names_the_options():
    with pytest.raises(CandidateDataError, match=r"out of memory.*--batch-size"):
        train_network(max_row_count=1)


def test_a_resumed_run_keeps_its_loss_scale_and_micro_batch_size(tmp_path, monkeypatch):
    def interrupt(epoch):
        if epoch.number == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(devices, "select_compute_dtype", lambda device: torch.float16)
    expected, _ = train_network(max_row_count=10)
    checkpoints = CheckpointFile(tmp_path / "checkpoint.pt")
    with pytest.raises(KeyboardInterrupt):
        train_network(max_row_count=10, checkpoints=checkpoints, on_epoch=interrupt)
    assert checkpoints.load()["learner"]["step"]["scaler"]["scale"] > 1
    resumed, result = train_network(checkpoints=checkpoints)
    assert (result.execution.precision, result.execution.micro_batch_size) == ("float16", 8)
    assert result.curves["train_accuracy"].max() > 0.7
    assert torch.equal(resumed.weight, expected.weight)


def test_a_failed_compilation_is_an_error_only_if_it_was_requested(monkeypatch, caplog):
    def fail_to_compile(inputs):
        raise RuntimeError("Failed to find C compiler.")

    monkeypatch.setattr(torch, "compile", lambda module, **options: fail_to_compile)
    network, result = train_network(compiled="auto")
    assert not result.execution.compiled
    assert "runs uncompiled: Failed to find C compiler" in caplog.text
    assert torch.equal(network.weight, train_network()[0].weight)
    with pytest.raises(CandidateDataError, match=r"Failed to find C compiler.*--no-compile"):
        train_network(compiled=True)


@pytest.mark.parametrize("name", ["sgd", "nesterov", "adamw"])
def test_the_optimiser_matches_torch_optim(name):
    network = nn.Linear(4, 3)
    reference = copy.deepcopy(network)
    optimizer = Optimizer(network, replace(CONFIG, optimizer=name), CPU, torch.float32)
    options = {"params": reference.parameters(), "lr": 0.1, "weight_decay": 0.01}
    momentum = {"momentum": 0.9, "nesterov": name == "nesterov"}
    expected = (
        torch.optim.AdamW(**options) if name == "adamw" else torch.optim.SGD(**options, **momentum)
    )
    optimizer.set_learning_rate(0.1)
    for inputs in torch.tensor(FEATURES).split(40):
        optimizer.clear_gradients()
        optimizer.accumulate_gradients(network(inputs).square().mean())
        optimizer.update_weights()
        expected.zero_grad()
        reference(inputs).square().mean().backward()
        expected.step()
    torch.testing.assert_close(network.state_dict(), reference.state_dict())


class OperationLog(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.names.add(operation.overloadpacket.__name__)
        return operation(*args, **(kwargs or {}))


@pytest.mark.parametrize("augment", ["shift", "crop"])
@pytest.mark.parametrize("has_targets", [False, True])
def test_a_step_moves_no_value_between_host_and_device(augment, has_targets):
    """A CUDA graph cannot capture that."""
    labels, images = np.arange(4), np.zeros((4, 32, 32, 3), np.uint8)
    examples = Examples(images, labels, np.eye(4) if has_targets else None)
    trainer = Trainer(
        networks.build_network("resnet9", 4), examples, CONFIG, ImageTransform(32, augment), CPU
    )
    batch = Batch(torch.tensor(labels), torch.tensor(images), 4)
    with OperationLog() as log:
        trainer.step(batch, learning_rate=0.1)
    assert {"convolution_backward", "_fused_sgd_"} <= log.names
    assert not log.names & {"_local_scalar_dense", "nonzero", "lift_fresh", "equal"}


def test_only_known_code_is_static():
    with torch.device("meta"):
        known = [networks.build_network(name, 10) for name in networks.ARCHITECTURES]
        known += map(timm.create_model, ["vit_small_patch14_dinov2", "resnet18"])
    assert all(is_static(network, ImageTransform()) for network in known)
    hooked = nn.Sequential(nn.Linear(4, 3))
    hooked[0].register_forward_hook(lambda *arguments: None)
    for network in (hooked, nn.Sequential(LimitedLinear(4, 3)), nn.BatchNorm2d(3, momentum=None)):
        assert not is_static(network, ImageTransform())
    assert not is_static(known[0], lambda batch, training: batch)
