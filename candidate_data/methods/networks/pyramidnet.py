"""PyramidNet-110 with alpha = 270."""

from torch import nn

from candidate_data.methods.networks.layers import ConvNorm, Head, NormReLU, Sum, init_weights

GROWTH_RATE = 5


def _build_block(in_channels: int, stride: int) -> nn.Module:
    width = in_channels + GROWTH_RATE
    first, second = ConvNorm(in_channels, width, 3, stride), ConvNorm(width, width)
    branch = nn.Sequential(nn.BatchNorm2d(in_channels), first, nn.ReLU(inplace=True), second)
    pool = nn.AvgPool2d(2, ceil_mode=True) if stride > 1 else nn.Identity()
    return Sum(branch, nn.Sequential(pool, nn.ZeroPad3d((0, 0, 0, 0, 0, GROWTH_RATE))))


def build_pyramidnet(class_count: int) -> nn.Module:
    width = 16
    layers: list[nn.Module] = [ConvNorm(3, width)]
    for block in range(54):
        layers.append(_build_block(width, stride=2 if block in (18, 36) else 1))
        width += GROWTH_RATE
    return init_weights(nn.Sequential(*layers, NormReLU(width), Head(width, class_count)))
