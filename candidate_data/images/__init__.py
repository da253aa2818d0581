"""Decode, resize and identify images."""

from candidate_data.images.decoding import (
    MAX_PIXELS,
    EncodedImage,
    UnreadableImageError,
    decode_image,
)
from candidate_data.images.storing import (
    Fit,
    StoredImage,
    decode_squares,
    decode_thumbnail,
    from_pixels,
    prepare_image,
    to_portable_file,
)
from candidate_data.images.thread_pool import map_images

__all__ = [
    "MAX_PIXELS",
    "EncodedImage",
    "Fit",
    "StoredImage",
    "UnreadableImageError",
    "decode_image",
    "decode_squares",
    "decode_thumbnail",
    "from_pixels",
    "map_images",
    "prepare_image",
    "to_portable_file",
]
