"""Rows with their images inlined as data URLs."""

import base64
import io
from typing import Any

import pyarrow as pa

from candidate_data.dataset import Snapshot
from candidate_data.images import decode_image

SIDE_PX = 128
LOSSLESS_UP_TO_PX = 48
Preview = dict[str, Any]  # A row's columns and, in an image dataset, `image`.


def to_data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def build_previews(snapshot: Snapshot, rows: pa.Table) -> list[Preview]:
    if snapshot.kind == "image" and len(rows):
        rows = rows.append_column("image", [list(map(_inline_thumbnail, snapshot.get_blobs(rows)))])
    return rows.to_pylist()


def _inline_thumbnail(stored: bytes) -> str:
    image = decode_image(stored, min_size=SIDE_PX)
    image.thumbnail((SIDE_PX, SIDE_PX))
    image.info = {}
    file_format = "png" if max(image.size) <= LOSSLESS_UP_TO_PX else "jpeg"
    file = io.BytesIO()
    image.save(file, file_format)
    return to_data_url(file.getvalue(), f"image/{file_format}")
