"""Image sources, and datasets imported from them."""

from pathlib import Path

import numpy as np

import candidate_data as api
from tests.samples import encode_image


def write_images(name, pixels_by_name):
    for stem, pixels in pixels_by_name.items():
        path = Path(name, stem if "." in stem else f"{stem}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode_image(np.ascontiguousarray(pixels)))
    return name


def write_npz(name, pixels):
    np.savez(f"{name}.npz", images=np.stack(pixels), labels=np.zeros(len(pixels), int))
    return f"{name}.npz"


def import_sources(*sources, path="data"):
    dataset = api.Dataset(path)
    for source in sources:
        api.import_(dataset, source)
    return dataset
