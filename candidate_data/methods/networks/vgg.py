"""VGG-16 with batch normalisation, for 32 px images."""

from torch import nn

from candidate_data.methods.networks.layers import Head, NormReLU


def build_vgg16(class_count: int) -> nn.Module:
    layers: list[nn.Module] = []
    in_channels = 3
    for depth, width in ((2, 64), (2, 128), (3, 256), (3, 512), (3, 512)):
        for _ in range(depth):
            layers += [nn.Conv2d(in_channels, width, 3, padding=1), NormReLU(width)]
            in_channels = width
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers, Head(in_channels, class_count))
