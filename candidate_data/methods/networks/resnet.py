"""Residual networks: two for 32 px images, and torchvision's ResNet-50."""

from torch import nn

from candidate_data.methods.networks.layers import ConvNorm, Head, NormReLU, Sum, build_conv


def build_resnet9(class_count: int) -> nn.Module:
    """A narrow network for CPUs: 24 million multiply-adds per image, against ResNet-18's 555."""

    def build_downsampler(width: int) -> nn.Module:
        # Pooling before the normalisation quarters the memory that it and the ReLU access.
        return nn.Sequential(build_conv(width, 2 * width), nn.MaxPool2d(2), NormReLU(2 * width))

    def build_residual(width: int) -> nn.Module:
        first, second = ConvNorm(width, width), ConvNorm(width, width)
        return Sum(nn.Sequential(first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True)))

    layers = [ConvNorm(3, 16), nn.ReLU(inplace=True), build_downsampler(16), build_residual(32)]
    layers += [build_downsampler(32), build_downsampler(64), build_residual(128)]
    return nn.Sequential(*layers, Head(128, class_count))


def build_resnet18(class_count: int) -> nn.Module:
    in_channels = 64
    layers = [ConvNorm(3, in_channels), nn.ReLU(inplace=True)]
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = width // in_channels
        first, second = ConvNorm(in_channels, width, 3, stride), ConvNorm(width, width)
        branch = nn.Sequential(first, nn.ReLU(inplace=True), second)
        shortcut = ConvNorm(in_channels, width, 1, stride) if stride > 1 else None
        layers += [Sum(branch, shortcut), nn.ReLU(inplace=True)]
        in_channels = width
    return nn.Sequential(*layers, Head(in_channels, class_count))


def build_resnet50(class_count: int) -> nn.Module:
    from torchvision.models import resnet50  # Takes a second, and no other model needs it.

    return resnet50(num_classes=class_count)
