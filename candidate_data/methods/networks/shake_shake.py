"""Shake-Shake-26 2x64d, without the nine unused shortcuts in the paper's parameter count."""

import torch
from torch import Tensor, nn

from candidate_data.methods.networks.layers import ConvNorm, Head, Sum, build_conv, init_weights


class Shake(nn.Module):
    """Mixes two branches with one random weight per image, and their gradients with another."""

    def __init__(self, first: nn.Module, second: nn.Module) -> None:
        super().__init__()
        self.first, self.second = first, second

    def forward(self, x: Tensor) -> Tensor:
        first, second = self.first(x), self.second(x)
        if not self.training:
            return (first + second) / 2
        template = first[:, :1, :1, :1]
        forward_weight, backward_weight = torch.rand_like(template), torch.rand_like(template)
        mixed = torch.lerp(second, first, backward_weight)
        difference = first.detach() - second.detach()
        return torch.addcmul(mixed, forward_weight - backward_weight, difference)


class _Shortcut(nn.Module):
    def __init__(self, in_channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.aligned = build_conv(in_channels, width // 2, 1, stride)
        self.shifted = build_conv(in_channels, width // 2, 1, stride)
        self.norm = nn.BatchNorm2d(width)

    def forward(self, x: Tensor) -> Tensor:
        x = x.relu()
        paths = [self.aligned(x), self.shifted(nn.functional.pad(x, (-1, 1, -1, 1)))]
        return self.norm(torch.cat(paths, dim=1))


def _build_branch(in_channels: int, width: int, stride: int) -> nn.Module:
    first, second = ConvNorm(in_channels, width, 3, stride), ConvNorm(width, width)
    return nn.Sequential(nn.ReLU(), first, nn.ReLU(inplace=True), second)


def build_shake_shake(class_count: int) -> nn.Module:
    in_channels = 16
    layers: list[nn.Module] = [nn.Conv2d(3, in_channels, 3, padding=1)]
    for width in 4 * [64] + 4 * [128] + 4 * [256]:
        stride = 2 if width == 2 * in_channels else 1
        shake = Shake(*(_build_branch(in_channels, width, stride) for _ in range(2)))
        shortcut = _Shortcut(in_channels, width, stride) if width != in_channels else None
        layers.append(Sum(shake, shortcut))
        in_channels = width
    return init_weights(nn.Sequential(*layers, nn.ReLU(inplace=True), Head(width, class_count)))
