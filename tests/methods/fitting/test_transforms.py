import itertools

import numpy as np
import torch
from torchvision.transforms import functional

from candidate_data.methods.fitting import transforms


def test_shifts_are_exactly_the_padded_crops_and_their_mirrors():
    torch.manual_seed(0)
    image = np.random.default_rng(0).integers(1, 256, (32, 32, 3), dtype=np.uint8)
    padded = np.pad(image, ((4, 4), (4, 4), (0, 0)))
    expected = {
        padded[top : top + 32, left : left + 32][:, ::direction].tobytes()
        for top, left, direction in itertools.product(range(9), range(9), (1, -1))
    }
    shifted = transforms.shift_and_mirror(torch.from_numpy(image).expand(2500, -1, -1, -1))
    assert {one.tobytes() for one in shifted.numpy()} == expected


def test_evaluation_is_torchvisions_centre_crop_and_normalisation():
    batch = torch.randint(256, (2, 256, 256, 3), dtype=torch.uint8)
    transform = transforms.ImageTransform(
        224, "crop", transforms.IMAGENET_MEAN, transforms.IMAGENET_STD
    )
    centre = functional.center_crop(batch.permute(0, 3, 1, 2) / 255, 224)
    actual = transform(batch, training=False)
    assert torch.allclose(
        actual, functional.normalize(centre, transform.mean, transform.std), atol=1e-3
    )
    assert actual.is_contiguous(memory_format=torch.channels_last)


def test_random_crops_stay_inside_with_the_imagenet_areas_and_aspects():
    torch.manual_seed(0)
    width, height, x, y = transforms.draw_crop_boxes(torch.empty(5000)).T
    assert 0.47 < (width < 0).float().mean() < 0.53
    width = width.abs()
    assert (x.abs() + width).max() <= 1 + 1e-6
    assert (y.abs() + height).max() <= 1 + 1e-6
    assert 0.08 <= (width * height).min() < 0.09 < 0.95 < (width * height).max()
    assert 0.749 < (width / height).min() < (width / height).max() < 1.334
