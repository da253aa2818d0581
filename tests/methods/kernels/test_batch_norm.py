import copy

import pytest
import torch
from torch import nn

from candidate_data.methods import networks
from candidate_data.methods.fitting.fusion import FusedBatchNorm, fuse_batch_norms
from candidate_data.methods.networks.layers import ConvNorm, Head, Sum


def measure_relative_error(actual, expected):
    return float((actual.detach().double() - expected.detach()).norm() / expected.detach().norm())


def build_norm(channel_count, device):
    norm = nn.BatchNorm2d(channel_count, momentum=0.3).to(device)
    nn.init.normal_(norm.weight)
    nn.init.normal_(norm.bias)
    return norm


@pytest.mark.parametrize("has_relu", [False, True])
@pytest.mark.parametrize("has_residual", [False, True])
@pytest.mark.parametrize("shape", [(5, 16, 13, 11), (3, 75, 9, 9), (7, 132, 1, 1)])
def test_outputs_gradients_and_statistics_equal_torchs(
    kernel_device, shape, has_residual, has_relu
):
    torch.manual_seed(0)
    norm = build_norm(shape[1], kernel_device)
    reference = copy.deepcopy(norm).double()
    inputs, residual, gradient = torch.randn(3, *shape, device=kernel_device)
    inputs = 100 + inputs  # A mean that would cancel the variance of plain float32 sums.

    def run_reference(inputs, residual=0):
        total = reference(inputs) + residual
        return total.relu() if has_relu else total

    def collect_results(function, layer, dtype):
        tensors = (inputs, residual) if has_residual else (inputs,)
        arguments = [tensor.to(dtype, copy=True).requires_grad_() for tensor in tensors]
        outputs = function(*arguments)
        gradients = torch.autograd.grad(outputs, [*arguments, *layer.parameters()], gradient)
        layer.eval()
        with torch.no_grad():
            return [outputs, *gradients, *layer.buffers(), function(*arguments)]

    actual = collect_results(FusedBatchNorm(norm, has_relu), norm, torch.float32)
    expected = collect_results(run_reference, reference, torch.float64)
    for tensor, expected_tensor in zip(actual, expected, strict=True):
        assert measure_relative_error(tensor, expected_tensor.double()) < 1e-4


def test_nan_passes_through_the_relu_so_that_divergence_is_noticed(kernel_device):
    inputs = torch.full((2, 16, 2, 2), torch.nan, device=kernel_device)
    assert FusedBatchNorm(build_norm(16, kernel_device), has_relu=True)(inputs).isnan().all()


def test_a_residual_of_another_shape_is_broadcast(kernel_device):
    norm = build_norm(16, kernel_device)
    inputs = torch.randn(2, 16, 3, 3, device=kernel_device)
    expected = (norm(inputs) + inputs[:1]).relu()
    actual = FusedBatchNorm(norm, has_relu=True)(inputs, inputs[:1])
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def build_residual_network(class_count):
    block = Sum(nn.Sequential(ConvNorm(8, 16), nn.ReLU(True), ConvNorm(16, 16)), ConvNorm(8, 16, 1))
    return nn.Sequential(ConvNorm(3, 8), nn.ReLU(True), block, nn.ReLU(True), Head(16, class_count))


def test_a_fused_network_trains_the_original_layers(kernel_device):
    network = networks.build_network(build_residual_network, 3).to(kernel_device)
    reference, inputs = copy.deepcopy(network), torch.randn(4, 3, 6, 6, device=kernel_device)
    fused = fuse_batch_norms(network, training=True)
    with torch.backends.cudnn.flags(enabled=False):  # cuDNN would round to TF32.
        for module in (fused, reference):
            module(inputs).square().sum().backward()
    torch.testing.assert_close(network.state_dict(), reference.state_dict(), atol=1e-5, rtol=1e-4)
    for actual, expected in zip(network.parameters(), reference.parameters(), strict=True):
        assert measure_relative_error(actual.grad, expected.grad) < 1e-3


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("name", networks.ARCHITECTURES)
def test_the_rewrite_keeps_each_architectures_function(name, training, monkeypatch):
    def run_unfused(layer, inputs, residual=0):
        total = layer.norm(inputs) + residual
        return total.relu() if layer.has_relu else total

    monkeypatch.setattr(FusedBatchNorm, "forward", run_unfused)
    network, inputs = networks.build_network(name, 10), torch.randn(2, 3, 32, 32)
    fused = fuse_batch_norms(network, training)
    called = [fused.get_submodule(node.target) for node in fused.graph.find_nodes(op="call_module")]
    assert not any(isinstance(module, nn.BatchNorm2d) for module in called)
    outputs = []
    for module in (network, fused):
        torch.manual_seed(0)
        with torch.no_grad():
            outputs.append(module(inputs))
    assert torch.equal(*outputs)
