"""Resize a photo and encode it as JPEG, which takes nearly all of a crawl's CPU time.

Pillow takes 3.5 ms for an ImageNet photo; libjpeg-turbo on arrays and a SIMD resize, 1.8 ms.
Without the allocation below, 297 photos take 15% more CPU time and 10 times the page faults.
"""

from contextlib import suppress

import numpy as np
import simplejpeg
from cykooz_resizer import FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer

from candidate_data.images.decoding import EncodedImage, UnreadableImageError
from candidate_data.reasons import Reason

JPEG_QUALITY = 95
JPEG_MAX_SIDE = 65_500
_BICUBIC = ResizeAlg.convolution(FilterType.catmull_rom)  # The kernel of Pillow's BICUBIC.

# Freeing this block raises glibc's mmap and trim thresholds, so that image buffers are reused.
bytes(30 * 2**20)


def shrink_image(image: EncodedImage, size: int, crop: bool) -> tuple[bytes, np.ndarray]:
    """A JPEG whose short side is `size`, and the pixels that it decodes to."""
    resized = decode_resized(image, size, crop)
    jpeg = simplejpeg.encode_jpeg(resized, JPEG_QUALITY, colorsubsampling="420", fastdct=False)
    return jpeg, simplejpeg.decode_jpeg(jpeg)


def decode_resized(image: EncodedImage, size: int, crop: bool) -> np.ndarray:
    """Pixels whose short side is `size`; with `crop`, the centre square."""
    pixels = _decode_downscaled(image, size)
    height, width, _ = pixels.shape
    scale = size / min(width, height)
    new_width, new_height = (size, size) if crop else (round(width * scale), round(height * scale))
    if max(new_width, new_height) > JPEG_MAX_SIDE:
        raise UnreadableImageError(Reason.TOO_LARGE, f"over {JPEG_MAX_SIDE:,} pixels long")
    resized = ImageData(new_width, new_height, PixelType.U8x3)
    Resizer().resize(
        ImageData(width, height, PixelType.U8x3, pixels.tobytes()),
        resized,
        ResizeOptions(_BICUBIC, fit_into_destination=crop),
    )
    return np.frombuffer(resized.get_buffer(), np.uint8).reshape(new_height, new_width, 3)


def _decode_downscaled(image: EncodedImage, size: int) -> np.ndarray:
    if image.format == "JPEG" and image.is_portable:
        # Only power-of-two DCT scaling is faster than decoding at full size.
        factor = max(f for f in (1, 2, 4, 8) if f == 1 or min(image.size) // f >= size)
        width, height = (-(-side // factor) for side in image.size)
        with suppress(ValueError):  # Pillow tolerates recoverable errors, and reports the others.
            # Chroma interpolation would be wasted: the result is resized and subsampled again.
            return simplejpeg.decode_jpeg(
                image.data, fastupsample=True, min_width=width, min_height=height
            )
    return np.asarray(image.decode(min_size=size))
