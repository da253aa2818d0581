"""ICC profiles. One that is corrupt, or within `MIN_MEAN_DIFFERENCE` of sRGB, is ignored."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

# In 8-bit levels, over a grid of colours. Variants of sRGB are below 1, and Display P3 is near 10.
MIN_MEAN_DIFFERENCE = 1.5
_COLOUR_SPACE = slice(16, 20)  # In the profile's header.
_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}
# A grey or palette image may carry an RGB profile.
_ACCEPTED_MODES = {"RGB": ("RGB", "L", "P"), "L": ("L",), "CMYK": ("CMYK",)}


def to_srgb(image: Image.Image, profile: object) -> Image.Image:
    """An RGB image, from one without alpha."""
    if transform := find_transform(profile, image.mode):
        image = transform.apply(_convert_mode(image, transform.input_mode))
        image.info.clear()
    return _convert_mode(image, "RGB")


def find_transform(profile: object, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if an image of this `mode` looks the same without `profile`."""
    if not isinstance(profile, bytes):
        return None
    input_mode = _MODES.get(profile[_COLOUR_SPACE])
    if input_mode is None or mode not in _ACCEPTED_MODES[input_mode]:
        return None
    return _build_transform(profile, input_mode)


@lru_cache(maxsize=32)
def _build_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        transform = ImageCms.buildTransform(
            io.BytesIO(profile),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            flags=ImageCms.Flags.BLACKPOINTCOMPENSATION,
        )
    except ImageCms.PyCMSError:
        return None
    band_count = Image.getmodebands(mode)
    grid = (np.indices((6,) * band_count).reshape(band_count, -1).T * 51).astype(np.uint8)
    probe = Image.frombytes(mode, (len(grid), 1), grid.tobytes())
    difference = np.asarray(transform.apply(probe), float) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(difference).mean() >= MIN_MEAN_DIFFERENCE else None


def _convert_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)
