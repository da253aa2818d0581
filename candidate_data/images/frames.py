"""The one page or frame that represents a file with several."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from candidate_data.images.depth import sample_values

MAX_COMPARED_FRAMES = 32
MAX_COMPARED_PIXELS = 2**27
MIN_RELATIVE_CONTRAST = 0.25


def choose_frame(
    indices: Sequence[int], pixel_count: int, read_frame: Callable[[int], np.ndarray]
) -> int:
    """The first of `indices` whose contrast is near the highest. `pixel_count` is per frame."""
    if len(indices) == 1:
        return indices[0]
    count = min(len(indices), MAX_COMPARED_FRAMES, max(MAX_COMPARED_PIXELS // pixel_count, 3))
    contrasts = {indices[0]: 0.0}
    with suppress(Exception):  # After a corrupt frame, only the earlier frames are candidates.
        for position in np.linspace(0, len(indices) - 1, count).round().astype(int):
            contrasts[indices[position]] = measure_contrast(read_frame(indices[position]))
    threshold = MIN_RELATIVE_CONTRAST * max(contrasts.values())
    return next(index for index, contrast in contrasts.items() if contrast >= threshold)


def measure_contrast(samples: np.ndarray) -> float:
    """The highest standard deviation of any band of (H, W, bands) `samples`."""
    bands = (sample_values(samples[..., band], 2**14) for band in range(samples.shape[2]))
    return max(float(band.std(dtype=np.float64)) if band.size else 0.0 for band in bands)
