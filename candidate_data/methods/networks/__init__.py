"""The paper's architectures, by name. Each takes (N, 3, H, W) with H and W of 32 or more."""

from collections.abc import Callable

import torch
from torch import nn

from candidate_data.methods.compute.random_state import isolate_random_state
from candidate_data.methods.networks import densenet, pnasnet, pyramidnet, resnet, shake_shake, vgg

NetworkFactory = Callable[[int], nn.Module]  # Its argument is the class count.

ARCHITECTURES: dict[str, NetworkFactory] = {
    "resnet9": resnet.build_resnet9,
    "resnet18": resnet.build_resnet18,
    "vgg16": vgg.build_vgg16,
    "densenet": densenet.build_densenet,
    "pyramidnet": pyramidnet.build_pyramidnet,
    "shake-shake": shake_shake.build_shake_shake,
    "pnasnet": pnasnet.build_pnasnet,
    "resnet50": resnet.build_resnet50,
}


def build_network(architecture: str | NetworkFactory, class_count: int, seed: int = 0) -> nn.Module:
    """Build a network whose initial weights depend only on `seed`."""
    factory = ARCHITECTURES[architecture] if isinstance(architecture, str) else architecture
    with isolate_random_state():
        torch.manual_seed(seed)
        return factory(class_count)
