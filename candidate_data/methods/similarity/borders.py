"""Thumbnails with their frames and letterbox bars trimmed."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numba import njit

from candidate_data.methods.similarity.alignment import warp_image
from candidate_data.methods.similarity.descriptors import SIDE, Floats, Pixels, to_grey
from candidate_data.methods.similarity.neighbours import Indices

_MAX_BORDER_DEVIATION = 5  # Mean distance from the border's grey; allows for JPEG ringing.
_MIN_EDGE_CONTRAST = 10
_MAX_BORDER_PX = 10
_MIN_TRIM_PX = 3  # Along one axis. Alignment compensates for thinner borders.


@dataclass(frozen=True)
class ImageVariants:
    """Every image unchanged, then a second, trimmed version of those that have a border."""

    grey: Floats
    image_index: Indices

    @classmethod
    def from_pixels(cls, pixels: Pixels) -> Self:
        grey = to_grey(pixels)
        trimmed, indices = np.empty_like(grey), np.empty(len(grey), np.int64)
        count = _trim_borders(grey, trimmed.reshape(len(grey), -1), indices)
        image_index = np.concatenate([np.arange(len(grey)), indices[:count]])
        return cls(np.concatenate([grey, trimmed[:count]]), image_index)


@njit(cache=True, nogil=True)
def _measure_border(image: Floats, edge: int) -> float:
    """The width in pixels of a uniform band at `edge`: left, right, top or bottom (0 to 3)."""
    level, uniform_count = 0.0, 0
    for depth in range(_MAX_BORDER_PX):
        line = SIDE - 1 - depth if edge % 2 else depth
        distance, contrast_count = 0.0, 0
        for i in range(SIDE):
            value = image[i, line] if edge < 2 else image[line, i]
            level = value if depth == 0 and i == 0 else level
            distance += abs(value - level)
            contrast_count += abs(value - level) > _MIN_EDGE_CONTRAST
        if depth == uniform_count and distance <= _MAX_BORDER_DEVIATION * SIDE:
            uniform_count += 1
        elif uniform_count and contrast_count >= 0.4 * SIDE:
            return depth + 0.7  # This line is a blend of the border and the image.
        elif depth > uniform_count or not uniform_count:
            break
    return 0.0


@njit(cache=True, nogil=True)
def _trim_borders(grey: Floats, trimmed: Floats, image_indices: Indices) -> int:
    """Fill the start of `trimmed` and `image_indices`, and return how many images have a border."""
    window, scratch = np.empty(4, np.float32), np.empty((SIDE, SIDE), np.float32)
    count = 0
    for n in range(len(grey)):
        for edge in range(0, 4, 2):
            near, far = _measure_border(grey[n], edge), _measure_border(grey[n], edge + 1)
            window[edge], window[edge + 1] = (near - far) / 2 / SIDE, 1 - (near + far) / SIDE
        if min(window[1], window[3]) <= 1 - _MIN_TRIM_PX / SIDE:
            warp_image(grey[n], window, scratch, trimmed[count])
            image_indices[count] = n
            count += 1
    return count
