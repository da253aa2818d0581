"""Layers that the architectures share. Their nesting determines the keys of saved weights."""

from torch import Tensor, nn


def build_conv(
    in_channels: int, out_channels: int, size: int = 3, stride: int = 1, groups: int = 1
) -> nn.Conv2d:
    """A same-padded convolution without bias. `size` is the side of its kernel."""
    return nn.Conv2d(in_channels, out_channels, size, stride, size // 2, groups=groups, bias=False)


class ConvNorm(nn.Sequential):
    def __init__(
        self, in_channels: int, out_channels: int, size: int = 3, stride: int = 1, groups: int = 1
    ) -> None:
        conv = build_conv(in_channels, out_channels, size, stride, groups)
        super().__init__(conv, nn.BatchNorm2d(out_channels))


class NormReLU(nn.Sequential):
    def __init__(self, channels: int) -> None:
        super().__init__(nn.BatchNorm2d(channels), nn.ReLU(inplace=True))


class Head(nn.Sequential):
    def __init__(self, channels: int, class_count: int) -> None:
        super().__init__(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, class_count))


class Sum(nn.Module):
    def __init__(self, branch: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.branch = branch
        self.shortcut = nn.Identity() if shortcut is None else shortcut

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x) + self.shortcut(x)


def init_weights(network: nn.Module) -> nn.Module:
    """Apply Kaiming initialisation in place, and return `network`."""
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
        elif isinstance(module, nn.Linear):
            nn.init.zeros_(module.bias)
    return network
