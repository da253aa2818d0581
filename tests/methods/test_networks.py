import pytest
import torch
from torch import nn

from candidate_data.methods import networks
from candidate_data.methods.networks.shake_shake import Shake

PAPER_PARAMETER_COUNTS = {
    "resnet18": 11_173_962,
    "vgg16": 14_728_266,
    "densenet": 769_162,
    "pyramidnet": 28_485_477,
    "shake-shake": 11_653_962,
    "pnasnet": 451_626,
}


def count_parameters(network):
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.parametrize(("name", "expected"), PAPER_PARAMETER_COUNTS.items())
def test_parameter_counts_are_the_papers(name, expected):
    with torch.device("meta"):
        assert count_parameters(networks.build_network(name, 10)) == expected


def test_resnet50_is_the_imagenet_one():
    with torch.device("meta"):
        assert count_parameters(networks.build_network("resnet50", 1000)) == 25_557_032


@pytest.mark.parametrize("name", networks.ARCHITECTURES)
def test_every_parameter_gets_a_gradient_at_an_odd_input_size(name):
    network = networks.build_network(name, 3)
    logits = network(torch.randn(2, 3, 33, 33))
    logits.square().sum().backward()
    assert logits.shape == (2, 3)
    assert all(parameter.grad is not None for parameter in network.parameters())


def test_initial_weights_depend_only_on_the_seed():
    first, again, other = (
        next(networks.build_network("resnet9", 2, s).parameters()) for s in (1, 1, 2)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_shake_draws_independent_forward_and_backward_weights():
    torch.manual_seed(0)
    shake = Shake(nn.Identity(), nn.Threshold(9, 0))  # The second branch is always zero.
    x = torch.ones(4000, 1, 1, 1, requires_grad=True)
    forward = shake(x)
    forward.sum().backward()
    weights = torch.stack([forward.detach().flatten(), x.grad.flatten()])
    assert weights.mean(1).tolist() == pytest.approx([0.5, 0.5], abs=0.02)
    assert weights.var(1).tolist() == pytest.approx([1 / 12, 1 / 12], abs=0.01)
    assert abs(weights.corrcoef()[0, 1]) < 0.05
    assert (shake.eval()(x) == 0.5).all()
