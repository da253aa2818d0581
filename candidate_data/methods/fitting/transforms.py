"""Augmentation and normalisation of whole batches, on the device."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Literal, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from candidate_data.methods.compute.devices import select_memory_format

Colour = tuple[float, float, float]

CIFAR_MEAN, CIFAR_STD = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CENTRE_CROP_FRACTION = 224 / 256
MIN_CROP_AREA = 0.08
MAX_LOG_ASPECT = math.log(4 / 3)


class BatchTransform(Protocol):
    def __call__(self, batch: Tensor, training: bool) -> Tensor: ...


@dataclass(frozen=True)
class IdentityTransform:
    """For inputs that need no preprocessing: embeddings, token ids."""

    def __call__(self, batch: Tensor, training: bool) -> Tensor:
        return batch


@dataclass(frozen=True)
class ImageTransform:
    """uint8 (N, S, S, 3) to normalised (N, 3, size, size), in the device's memory format.

    Training mirrors half of the images, and either shifts each by up to an eighth of its side
    (the CIFAR recipe) or takes a random resized crop (the ImageNet recipe).
    """

    size: int = 32
    augment: Literal["shift", "crop", "none"] = "shift"
    mean: Colour = CIFAR_MEAN
    std: Colour = CIFAR_STD

    def __call__(self, batch: Tensor, training: bool) -> Tensor:
        if training and self.augment == "shift":
            batch = shift_and_mirror(batch)
        images = batch.permute(0, 3, 1, 2).float()
        if self.augment == "crop":
            boxes = draw_crop_boxes(images) if training else _build_centre_boxes(images)
            images = crop_and_resize(images, boxes, self.size)
        elif images.shape[-1] != self.size:
            images = functional.interpolate(images, self.size, mode="bilinear")
        scale, offset = _get_scale_and_offset(self.mean, self.std, images.device)
        memory_format = select_memory_format(images.device)
        return torch.addcmul(offset, images, scale).contiguous(memory_format=memory_format)


@cache
def _get_scale_and_offset(mean: Colour, std: Colour, device: torch.device) -> tuple[Tensor, Tensor]:
    """Cached, because a copy to a GPU in every step would make the host wait for it."""
    means, stds = torch.tensor([mean, std], device=device)[..., None, None]
    return 1 / (255 * stds), -means / stds


def shift_and_mirror(images: Tensor) -> Tensor:
    """Zero-pad, crop and flip (N, S, S, 3) with one gather."""
    image_count, side, device = len(images), images.shape[1], images.device
    margin = side // 8
    padded = functional.pad(images, (0, 0, margin, margin, margin, margin))
    top, left = torch.randint(2 * margin + 1, (2, image_count, 1), device=device)
    steps = torch.arange(side, device=device)
    mirrored = torch.rand(image_count, 1, device=device) < 0.5
    rows, columns = top + steps, left + torch.where(mirrored, side - 1 - steps, steps)
    image_indices = torch.arange(image_count, device=device)
    return padded[image_indices[:, None, None], rows[:, :, None], columns[:, None, :]]


def draw_crop_boxes(images: Tensor) -> Tensor:
    """(N, 4) width, height and centre x, y, with the image at -1..1. Negative widths mirror."""
    area, aspect, x, y, mirror = torch.rand(5, len(images), device=images.device)
    side = (MIN_CROP_AREA + (1 - MIN_CROP_AREA) * area).sqrt()
    stretch = ((2 * aspect - 1) * MAX_LOG_ASPECT / 2).exp()
    width, height = (side * stretch).clamp(max=1), (side / stretch).clamp(max=1)
    centre = [(2 * x - 1) * (1 - width), (2 * y - 1) * (1 - height)]
    return torch.stack([torch.where(mirror < 0.5, -width, width), height, *centre], dim=1)


def _build_centre_boxes(images: Tensor) -> Tensor:
    boxes = images.new_zeros(len(images), 4)
    boxes[:, :2] = CENTRE_CROP_FRACTION
    return boxes


def crop_and_resize(images: Tensor, boxes: Tensor, size: int) -> Tensor:
    # Broadcasting gives affine_grid's result without its slow batched matrix product.
    centres = (2 * torch.arange(size, device=images.device) + 1) / size - 1
    unit_grid = torch.stack(torch.meshgrid(centres, centres, indexing="xy"), dim=2)
    grid = torch.addcmul(boxes[:, None, None, 2:], boxes[:, None, None, :2], unit_grid)
    return functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
