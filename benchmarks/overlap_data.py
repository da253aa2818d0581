"""Real images for the overlap benchmarks."""

import numpy as np
import pyarrow.parquet as pq

from benchmarks.common import get_real_data_directory
from candidate_data.images import decode_thumbnail


def read_encoded_images(name: str) -> list[bytes]:
    return pq.read_table(get_real_data_directory() / f"{name}.parquet", columns=["image"])[
        "image"
    ].to_pylist()


def make_thumbnails(images: list[bytes]) -> np.ndarray:
    return np.stack([decode_thumbnail(image, 32, "stretch") for image in images])


def load_thumbnails(*names: str, limit: int | None = None) -> np.ndarray:
    """The first `limit` images of the concatenated sets."""
    return make_thumbnails([image for name in names for image in read_encoded_images(name)][:limit])
