"""Transparent images on an opaque background, and fourth bands that are not transparency."""

import numpy as np
from PIL import Image

WHITE_FROM_LEVEL = 240
FLAT_WHITE_FROM_LEVEL = 224  # A shape of one colour has no shading that would show on white.
MIN_WHITE_FRACTION = 0.75
MIN_OPAQUE_FRACTION = 0.25
MAX_PARTIAL_PER_TRANSPARENT = 2


def flatten_alpha(colour: Image.Image, alpha: Image.Image) -> Image.Image:
    """RGB `colour` on white, or on black if white would hide its shape."""
    histogram = alpha.histogram()
    pixel_count = alpha.width * alpha.height
    # Some writers leave an unused alpha channel at zero.
    if histogram[255] == pixel_count or (histogram[0] == pixel_count and _has_detail(colour)):
        return colour
    background = "black" if _is_white_shape(colour, alpha) else "white"
    foreground = colour.convert("RGBA")
    foreground.putalpha(alpha)
    flat = Image.alpha_composite(Image.new("RGBA", colour.size, background), foreground)
    return flat.convert("RGB")


def is_data_band(colour: Image.Image, alpha: Image.Image) -> bool:
    """Whether a TIFF's `alpha` is a measurement, such as infrared.

    A mask is mostly opaque, and its partial values only border a transparent area.
    """
    histogram = alpha.histogram()
    is_mostly_opaque = histogram[255] >= MIN_OPAQUE_FRACTION * sum(histogram[1:])
    is_border = sum(histogram[1:255]) <= MAX_PARTIAL_PER_TRANSPARENT * histogram[0]
    return not (is_mostly_opaque and is_border) and _has_detail(colour, alpha)


def _has_detail(colour: Image.Image, mask: Image.Image | None = None) -> bool:
    return bool(np.count_nonzero(colour.histogram(mask)) > len(colour.getbands()))


def _is_white_shape(colour: Image.Image, alpha: Image.Image) -> bool:
    """Whether the area and the outline are both white.

    A shaded pale product or a page with rounded corners is not: its copies have a white background.
    """
    red_histogram = colour.histogram(alpha)[:256]  # Of visible pixels; it rules out most images.
    visible_count = sum(red_histogram)
    is_flat = max(red_histogram) > MIN_WHITE_FRACTION * visible_count
    white_level = FLAT_WHITE_FROM_LEVEL if is_flat else WHITE_FROM_LEVEL
    if sum(red_histogram[white_level:]) <= MIN_WHITE_FRACTION * visible_count:
        return False
    opacity = np.asarray(alpha)
    is_white = (np.asarray(colour).min(axis=2) >= white_level) & (opacity > 0)
    white_count = np.count_nonzero(is_white)
    if white_count <= MIN_WHITE_FRACTION * visible_count:
        return False
    if np.count_nonzero(opacity < 255) <= visible_count - white_count:
        return False
    padded = np.pad(opacity, 1, "edge")
    neighbours = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
    is_outline = np.logical_or.reduce([neighbour < opacity for neighbour in neighbours])
    return bool(is_outline.any() and is_white[is_outline].mean() > MIN_WHITE_FRACTION)
