"""The CUDA paths of `fit`, against the CPU's results or against eager execution."""

import random

import numpy as np
import pytest
import torch
from torch import nn

from candidate_data.errors import CandidateDataError
from candidate_data.methods import networks
from candidate_data.methods.compute import devices
from candidate_data.methods.fitting import data_loading, loop, step
from candidate_data.methods.fitting.config import (
    TrainingConfig,
    build_paper_config,
    build_robust_config,
)
from candidate_data.methods.fitting.loop import fit, predict_probabilities
from candidate_data.methods.fitting.transforms import ImageTransform
from candidate_data.models.run_writer import CheckpointFile
from tests.methods.fitting.test_loop import (
    build_small_network,
    have_same_weights,
    make_tinted_examples,
)

pytestmark = pytest.mark.gpu

CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)
CONFIGS = {
    "paper": build_paper_config(4, batch_size=32),
    "robust": build_robust_config(4).scale_to_batch_size(32),
    "adamw": TrainingConfig(4, 32, 1e-3, 0.05, schedule="one-cycle", optimizer="adamw"),
}


def train_network(config, architecture="resnet9", row_count=200, **options):
    network = networks.build_network(architecture, 3)
    options = {"holdout": make_tinted_examples(30, seed=1), "device": CUDA, **options}
    return network, fit(network, make_tinted_examples(row_count), config, **options)


def flatten_weights(network):
    return (
        nn.utils.parameters_to_vector(p.contiguous() for p in network.parameters()).detach().cpu()
    )


@pytest.mark.parametrize("name", CONFIGS)
def test_a_captured_step_gives_the_weights_of_eager_execution(name, monkeypatch):
    captured, result = train_network(CONFIGS[name])
    assert result.execution.cuda_graph
    assert result.curves["holdout_accuracy"].max() > 0.9
    monkeypatch.setattr(step, "CapturedFunction", lambda function, *_: function)
    assert have_same_weights(captured, train_network(CONFIGS[name])[0])


@pytest.mark.parametrize("name", [n for n in networks.ARCHITECTURES if n != "shake-shake"])
def test_a_step_of_each_architecture_equals_the_cpus(name, monkeypatch):
    """Shake-Shake is left out, because the two devices draw different random numbers."""
    monkeypatch.setattr(devices, "select_compute_dtype", lambda device: torch.float32)
    config = TrainingConfig(1, 8, learning_rate=0.1, weight_decay=0, stop="none")
    options = {
        "row_count": 8,
        "holdout": None,
        "view": ImageTransform(64 if name == "resnet50" else 32, "none"),
    }
    initial = flatten_weights(networks.build_network(name, 3))
    (on_cpu, cpu_result), (on_gpu, result) = (
        train_network(config, name, device=device, **options) for device in (CPU, CUDA)
    )
    assert result.execution.fused_batch_norm == devices.is_triton_usable(CUDA)
    assert result.curves["train_loss"][0] == pytest.approx(cpu_result.curves["train_loss"][0], 0.02)
    updates = (flatten_weights(network) - initial for network in (on_cpu, on_gpu))
    # cuDNN rounds to TF32, which a deep untrained network amplifies.
    assert torch.cosine_similarity(*updates, dim=0) > (0.5 if name == "resnet50" else 0.95)


@pytest.mark.parametrize("capability", [(9, 0), (7, 5)], ids=["bfloat16", "float16"])
@pytest.mark.parametrize("name", CONFIGS)
def test_a_resumed_run_is_bit_identical(name, capability, tmp_path, monkeypatch):
    capability = min(capability, torch.cuda.get_device_capability())
    dtype = torch.bfloat16 if capability >= (8, 0) else torch.float16
    monkeypatch.setattr(devices, "select_compute_dtype", lambda device: dtype)
    uninterrupted, expected = train_network(CONFIGS[name])
    assert expected.curves["holdout_accuracy"].max() > 0.9

    def interrupt(epoch):
        if epoch.number == 2:
            raise KeyboardInterrupt

    checkpoints = CheckpointFile(tmp_path / "checkpoint.pt")
    with pytest.raises(KeyboardInterrupt):
        train_network(CONFIGS[name], checkpoints=checkpoints, on_epoch=interrupt)
    assert bool(checkpoints.load()["learner"]["step"]["scaler"]) == (dtype == torch.float16)
    assert have_same_weights(
        uninterrupted, train_network(CONFIGS[name], checkpoints=checkpoints)[0]
    )


def test_without_triton_the_graph_captures_torch_kernels(monkeypatch):
    monkeypatch.setattr(devices, "is_triton_usable", lambda device: False)
    monkeypatch.setattr(devices, "select_compute_dtype", lambda device: torch.float16)
    _, result = train_network(CONFIGS["robust"])
    assert (result.execution.cuda_graph, result.execution.fused_batch_norm) == (True, False)
    assert result.curves["holdout_accuracy"].max() > 0.9


def test_without_the_opt_in_the_step_is_plain_torch(monkeypatch):
    monkeypatch.delenv(devices.FAST_PATHS_VARIABLE)
    _, result = train_network(CONFIGS["robust"])
    assert (result.execution.cuda_graph, result.execution.fused_batch_norm) == (False, False)
    assert result.curves["holdout_accuracy"].max() > 0.9


def test_streaming_gives_the_weights_of_resident_data(monkeypatch):
    resident, _ = train_network(CONFIGS["paper"])
    monkeypatch.setattr(data_loading, "GPU_RESIDENT_FRACTION", 0)
    assert have_same_weights(resident, train_network(CONFIGS["paper"])[0])


class RandomlyScaled(nn.Module):
    def __init__(self, class_count):
        super().__init__()
        self.network, self.scales = build_small_network(class_count), []

    def forward(self, images):
        self.scales.append(random.uniform(0.9, 1.1))
        return self.network(images) * self.scales[-1]


def test_python_state_of_a_custom_network_is_not_frozen():
    network, result = train_network(CONFIGS["paper"], RandomlyScaled)
    assert not result.execution.cuda_graph
    assert len(network.scales) > 4 * 7


@pytest.mark.parametrize("use_graph", [True, False])
def test_gradients_are_accumulated_with_little_gpu_memory(
    limit_gpu_memory, use_graph, monkeypatch, caplog
):
    if not use_graph:
        monkeypatch.setattr(step, "is_capturable", lambda *arguments: False)
    limit_gpu_memory(700 * 2**20)
    network, result = train_network(
        build_paper_config(3, batch_size=512).scale_to_batch_size(500), "resnet18", 1100
    )
    assert result.execution.cuda_graph == use_graph
    assert 4 <= result.execution.micro_batch_size <= 250
    assert np.isfinite(result.curves["train_loss"]).all()
    monkeypatch.setattr(loop, "PREDICTION_BATCH_SIZE", 3000)
    assert predict_probabilities(network, make_tinted_examples(3000).inputs).shape == (3000, 3)


def test_too_little_gpu_memory_for_any_micro_batch_names_the_options(limit_gpu_memory):
    limit_gpu_memory(400 * 2**20)
    with pytest.raises(CandidateDataError, match="--batch-size"):
        train_network(CONFIGS["paper"], "resnet18", view=ImageTransform(1024))


def test_a_compiled_network_is_captured_too():
    _, result = train_network(
        build_paper_config(6, batch_size=32), build_small_network, compiled=True
    )
    assert (result.execution.compiled, result.execution.cuda_graph) == (True, True)
    assert result.curves["holdout_accuracy"].max() > 0.9
