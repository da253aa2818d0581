"""On-demand image comparison. The Numba kernels are imported lazily, for a fast start."""

import numpy as np
import pyarrow as pa
from PIL import Image

from candidate_data.commands.review.cards import ContentIndex
from candidate_data.images import decode_image, decode_thumbnail, from_pixels

THUMBNAIL_PX = 32
MAX_DISPLAY_PX = 768
FILL_COLOUR = (128, 128, 128)


def find_nearest_rows(rows: ContentIndex, test_image: bytes, metric: str) -> pa.Table:
    """The exact top 100 for `test_image` by `metric`, as in the paper."""
    from candidate_data.methods.similarity.exhaustive import rank_by_l2, rank_by_ssim

    pixels = rows.snapshot.load_pixels(rows.rows, THUMBNAIL_PX, "stretch")
    ranking = (rank_by_l2 if metric == "l2" else rank_by_ssim)(
        _decode_stretched(test_image)[None], pixels
    )
    hashes = rows.rows["content_sha256"].take(ranking.indices[0])
    return pa.table({"subject": hashes, "measure": ranking.values[0]})


def align_to_test_image(row_image: bytes, test_image: bytes) -> bytes:
    """`row_image`, mirrored, scaled and translated onto `test_image`."""
    from candidate_data.methods.similarity.alignment import align_thumbnails

    box = align_thumbnails(_decode_stretched(row_image), _decode_stretched(test_image))
    reference, image = decode_image(test_image), decode_image(row_image)
    reference.thumbnail((MAX_DISPLAY_PX, MAX_DISPLAY_PX))
    # `transform` has no antialiasing filter, so `resize` does the scaling.
    size = max(1, round(box.width * reference.width)), max(1, round(box.height * reference.height))
    image = image.resize(size, Image.Resampling.BICUBIC)
    if box.mirrored:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    left = (box.left + box.width / 2) * reference.width - image.width / 2
    top = (box.top + box.height / 2) * reference.height - image.height / 2
    translated = image.transform(
        reference.size,
        Image.Transform.AFFINE,
        (1, 0, -left, 0, 1, -top),
        Image.Resampling.BICUBIC,
        fillcolor=FILL_COLOUR,
    )
    return from_pixels(np.asarray(translated)).data


def _decode_stretched(data: bytes) -> np.ndarray:
    return decode_thumbnail(data, THUMBNAIL_PX, "stretch").copy()
