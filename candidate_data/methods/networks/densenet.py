"""DenseNet-BC of depth 100 with k = 12, which the paper calls DenseNet-110."""

import torch
from torch import Tensor, nn

from candidate_data.methods.networks.layers import Head, NormReLU, build_conv, init_weights

GROWTH_RATE = 12


class _DenseLayer(nn.Module):
    def __init__(self, in_channels: int) -> None:
        super().__init__()
        width = 4 * GROWTH_RATE
        bottleneck = [NormReLU(in_channels), build_conv(in_channels, width, 1)]
        self.grow = nn.Sequential(*bottleneck, NormReLU(width), build_conv(width, GROWTH_RATE))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.grow(x)], dim=1)


def build_densenet(class_count: int) -> nn.Module:
    width = 2 * GROWTH_RATE
    layers: list[nn.Module] = [build_conv(3, width)]
    for stage in range(3):
        if stage:
            layers += [NormReLU(width), build_conv(width, width // 2, 1), nn.AvgPool2d(2)]
            width //= 2
        for _ in range(16):
            layers.append(_DenseLayer(width))
            width += GROWTH_RATE
    return init_weights(nn.Sequential(*layers, NormReLU(width), Head(width, class_count)))
