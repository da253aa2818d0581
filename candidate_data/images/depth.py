"""Samples of any numeric type to 8 bits, with their contrast.

Files seldom declare the range that they use: 12-bit data is usually saved as 16-bit.
"""

import numpy as np

# The white levels of 1, 8, 10, 12, 14, 16 and 32 bits. Floats use them too.
WHITE_LEVELS = (1, 255, 1023, 4095, 16383, 65535, 2**32 - 1)
MIN_CONTRAST = 1 / 8  # The fraction of a nominal range that the samples must span.
OUTLIER_PERCENT = 0.1  # At each end, for hot and dead pixels.
MAX_OVERSHOOT = 0.1  # Resampling leaves floats slightly outside 0..1 or 0..255.
MIN_VISIBLE_LEVEL = 16
NODATA_AT_MOST = -9999
MAX_NODATA_VALUES = 4  # Distinct ones, at each end.
SAMPLE_COUNT = 2**18
_BLOCK_ROWS = 256

Range = tuple[float, float]


def to_uint8(samples: np.ndarray, value_range: Range | None = None) -> np.ndarray:
    """Map `value_range`, by default that of `choose_range`, to 0..255. NaN becomes 0."""
    if samples.dtype == np.uint8:
        return samples
    low, high = value_range or choose_range(samples)
    result = np.empty(samples.shape, np.uint8)
    with np.errstate(over="ignore", invalid="ignore"):
        for start in range(0, len(samples), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            result[rows] = np.nan_to_num(_scale_samples(samples[rows], low, high)).clip(0, 255)
    return result


def _scale_samples(samples: np.ndarray, low: float, high: float) -> np.ndarray:
    if low == 0 and high in (1, 255):
        return np.rint(samples.astype(np.float32) * (255 / high))
    if low == 0 and high in WHITE_LEVELS and samples.dtype.kind != "f":
        # The top 8 bits invert both ways of widening a sample: scaling and zero padding.
        return samples * (256 / (high + 1))
    return np.rint((samples.astype(np.float64) - low) * (255 / (high - low)))


def choose_range(samples: np.ndarray) -> Range:
    """The values of black and white: a nominal range if one fits, else that of the samples."""
    values = sample_values(samples)
    extremes = get_extremes(samples)
    if nominal_range := find_nominal_range(values, extremes):
        return nominal_range
    low, high = _get_inner_range(values)
    return (low, high) if low < high else extremes


def find_nominal_range(values: np.ndarray, extremes: Range) -> Range | None:
    """The smallest standard range that holds `extremes`, unless `values` would look flat in it.

    Images that share a nominal range keep their relative brightness.
    """
    minimum, maximum = extremes
    is_float = values.dtype.kind == "f"
    if minimum >= 0 and 255 < maximum <= 65535 and _is_widened(values):
        return 0, 65535
    ranges = [(0, white) for white in WHITE_LEVELS]
    if is_float:
        ranges.insert(1, (-1, 1))
    for low, high in ranges:
        margin = MAX_OVERSHOOT * high if is_float and high <= 255 else 0
        if low - margin <= minimum and maximum <= high + margin:
            inner_low, inner_high = _get_inner_range(values)
            has_contrast = inner_high - inner_low >= MIN_CONTRAST * (high - low)
            is_exact = minimum == maximum or _is_8_bit(values, maximum, high)
            return (low, high) if has_contrast or is_exact else None
    return (0, 1) if minimum == maximum else None


def sample_values(samples: np.ndarray, count: int = SAMPLE_COUNT) -> np.ndarray:
    """About `count` of the finite samples, flat."""
    if samples.size > count:
        # A constant stride could meet only one band or column.
        indices = np.arange(count, dtype=np.int64) * 2_654_435_761 % samples.size
        samples = samples[np.unravel_index(indices, samples.shape)]
    return samples[np.isfinite(samples)]


def get_extremes(samples: np.ndarray) -> Range:
    """Of the finite samples; (0, 0) if there are none."""
    extremes = np.array([samples.min(), samples.max()], np.float64)
    if np.isfinite(extremes).all():
        return float(extremes[0]), float(extremes[1])
    finite = samples[np.isfinite(samples)]
    return get_extremes(finite) if finite.size else (0, 0)


def _is_widened(values: np.ndarray) -> bool:
    """Whether these are 8-bit values that were scaled or padded to 16 bits."""
    wide = values.astype(np.float64)
    return bool(wide.any()) and not ((wide % 257).any() and (wide % 256).any())


def _is_8_bit(values: np.ndarray, maximum: float, white_level: int) -> bool:
    """Whether these are visible 8-bit levels, stored as 0..1 or 0..255 in a wider type."""
    if white_level > 255 or maximum * 255 / white_level < MIN_VISIBLE_LEVEL:
        return False
    levels = values.astype(np.float64) * (255 / white_level)
    return bool((np.abs(levels - np.rint(levels)) < 1e-3).all())


def _get_inner_range(values: np.ndarray) -> Range:
    """The range without outliers, and without no-data values at either end."""
    if not values.size:
        return 0, 0
    values = values.astype(np.float64)
    levels = np.unique(values)
    count = min(max(len(levels) // 8, 1), MAX_NODATA_VALUES)
    inner = levels[count:-count]
    if inner.size and (span := np.ptp(inner)):
        first, last = levels[0], levels[-1]
        for index in range(count):
            factor = 1 if levels[index] <= NODATA_AT_MOST else 8
            if levels[index + 1] - levels[index] > factor * span:
                first = levels[index + 1]
            if levels[-index - 1] - levels[-index - 2] > 8 * span:
                last = levels[-index - 2]
        values = values[(values >= first) & (values <= last)]
    low, high = np.percentile(values, (OUTLIER_PERCENT, 100 - OUTLIER_PERCENT))
    return float(low), float(high)
