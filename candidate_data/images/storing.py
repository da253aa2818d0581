"""The forms in which an image is stored, compared and exported."""

import hashlib
import io
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import simplejpeg
from PIL import Image, ImageOps

from candidate_data.images.decoding import EncodedImage, format_ppm_header
from candidate_data.images.thread_pool import map_images

Fit = Literal["keep", "crop", "stretch"]
LOSSLESS_UP_TO_PX = 64


@dataclass(frozen=True, slots=True)
class StoredImage:
    data: bytes
    content_sha256: str
    width: int
    height: int


def from_pixels(pixels: np.ndarray) -> StoredImage:
    """Store (H, W, 3) uint8 pixels exactly, as binary PPM."""
    height, width, _ = pixels.shape
    data = format_ppm_header(width, height) + pixels.tobytes()
    return StoredImage(data, hashlib.sha256(data).hexdigest(), width, height)


def prepare_image(data: bytes, size: int | None = None, fit: Fit = "keep") -> StoredImage:
    """Validate an image and reduce its short side to `size`. Unresized, it keeps its bytes."""
    encoded = EncodedImage(data, strict=True)
    sides = encoded.size
    if size is None or sides == (size, size) or (fit == "keep" and min(sides) <= size):
        image = encoded.decode()
        return _hash_image(data, image.tobytes(), *image.size)
    if size <= LOSSLESS_UP_TO_PX or fit == "stretch":
        return from_pixels(np.asarray(_resize_image(encoded.decode(min_size=2 * size), size, fit)))
    from candidate_data.images.shrinking import shrink_image

    jpeg, pixels = shrink_image(encoded, size, crop=fit == "crop")
    return _hash_image(jpeg, pixels.data, pixels.shape[1], pixels.shape[0])


def _hash_image(data: bytes, pixels: bytes | memoryview, width: int, height: int) -> StoredImage:
    # The hash is that of the PPM form, so it does not depend on the file format.
    digest = hashlib.sha256(format_ppm_header(width, height))
    digest.update(pixels)
    return StoredImage(data, digest.hexdigest(), width, height)


def decode_thumbnail(data: bytes, size: int, fit: Fit = "crop") -> np.ndarray:
    """(size, size, 3) uint8 pixels: the centre square, or the whole image stretched."""
    return _decode_square(EncodedImage(data), size, fit)


def _decode_square(image: EncodedImage, size: int, fit: Fit = "crop") -> np.ndarray:
    if image.raw_pixels is not None and image.size == (size, size):
        return image.raw_pixels
    # These two paths for training's JPEGs release the GIL for longer than Pillow does.
    if image.format == "JPEG" and image.is_portable:
        width, height = image.size
        if min(width, height) == size and (fit == "crop" or width == height):
            with suppress(ValueError):  # Pillow tolerates recoverable errors, and reports others.
                top, left = (height - size) // 2, (width - size) // 2
                return simplejpeg.decode_jpeg(image.data)[top : top + size, left : left + size]
        if fit == "crop" and LOSSLESS_UP_TO_PX < size < min(width, height):
            from candidate_data.images.shrinking import decode_resized

            return decode_resized(image, size, crop=True)
    return np.asarray(_resize_image(image.decode(min_size=4 * size), size, fit))


def decode_squares(images: Sequence[bytes], max_size: int) -> np.ndarray:
    """(N, S, S, 3) centre squares. S is `max_size`, or less if all have that same short side."""
    encoded = list(map(EncodedImage, images))
    sides = {min(image.size) for image in encoded}
    size = min(*sides, max_size) if len(sides) == 1 else max_size
    return np.stack(map_images(partial(_decode_square, size=size), encoded))


def to_portable_file(data: bytes) -> tuple[bytes, str]:
    """A JPEG or PNG with the same pixels in any reader, and its extension."""
    image = EncodedImage(data)
    if image.is_portable:
        return data, "jpg" if image.format == "JPEG" else "png"
    # Small raw images stay uncompressed, for a container such as Parquet to compress together.
    is_small_raw = image.raw_pixels is not None and max(image.size) <= LOSSLESS_UP_TO_PX
    # The copy through an array drops any stale transparency key or colour profile.
    decoded, buffer = Image.fromarray(np.asarray(image.decode())), io.BytesIO()
    decoded.save(buffer, "PNG", compress_level=0 if is_small_raw else 1, compress_type=zlib.Z_RLE)
    return buffer.getvalue(), "png"


def _resize_image(image: Image.Image, size: int, fit: Fit) -> Image.Image:
    if image.size == (size, size):
        return image
    if fit == "crop":
        return ImageOps.fit(image, (size, size), Image.Resampling.BICUBIC)
    if fit == "stretch":
        return image.resize((size, size), Image.Resampling.BICUBIC)
    return ImageOps.cover(image, (size, size), Image.Resampling.BICUBIC)
