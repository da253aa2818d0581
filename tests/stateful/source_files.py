"""Writes the model's images and items as files."""

import hashlib
import shutil
from functools import cache

import numpy as np

from tests.samples import encode_image, make_image


def get_pixels(image):
    pixels = make_image(image.seed)
    return np.ascontiguousarray(pixels[:, ::-1]) if image.is_mirrored else pixels


@cache
def get_file_bytes(image):
    return encode_image(get_pixels(image))


def get_file_sha256(image):
    return hashlib.sha256(get_file_bytes(image)).hexdigest()


@cache
def get_content_sha256(image):
    return hashlib.sha256(b"P6\n32 32\n255\n" + get_pixels(image).tobytes()).hexdigest()


def write_directory(directory, images_by_path):
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    for path, image in images_by_path.items():
        (directory / path).parent.mkdir(exist_ok=True)
        (directory / path).write_bytes(get_file_bytes(image))


def write_table(path, items):
    directory = path.with_suffix("")
    write_directory(directory, {f"{item.source_id}.png": item.image for item in items})
    lines = ["id,path,label,keyword,split"]
    for item in items:
        cells = (item.label or "", "".join(item.keywords), item.split)
        lines.append(f"{item.source_id},{directory.name}/{item.source_id}.png,{','.join(cells)}")
    path.write_text("\n".join(lines) + "\n")
