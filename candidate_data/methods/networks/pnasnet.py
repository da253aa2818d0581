"""PNASNet-B."""

import torch
from torch import Tensor, nn

from candidate_data.methods.networks.layers import ConvNorm, Head, Sum


class _Cell(nn.Module):
    def __init__(self, in_channels: int, width: int, stride: int) -> None:
        super().__init__()

        def build_depthwise(kernel_size: int) -> nn.Module:
            return ConvNorm(in_channels, width, kernel_size, stride, groups=in_channels)

        projection = ConvNorm(in_channels, width, 1) if stride > 1 else nn.Identity()
        self.left = Sum(build_depthwise(7), build_depthwise(3))
        self.right = Sum(build_depthwise(5), nn.Sequential(nn.MaxPool2d(3, stride, 1), projection))
        reduction = ConvNorm(2 * width, width, 1)
        self.join = nn.Sequential(nn.ReLU(inplace=True), reduction, nn.ReLU(inplace=True))

    def forward(self, x: Tensor) -> Tensor:
        return self.join(torch.cat([self.left(x), self.right(x)], dim=1))


def build_pnasnet(class_count: int) -> nn.Module:
    in_channels = 32
    layers = [ConvNorm(3, in_channels), nn.ReLU(inplace=True)]
    for width in 6 * [32] + 7 * [64] + 7 * [128]:
        layers.append(_Cell(in_channels, width, stride=width // in_channels))
        in_channels = width
    return nn.Sequential(*layers, Head(in_channels, class_count))
