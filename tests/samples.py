"""Small images and datasets for tests."""

import io

import numpy as np
import pyarrow as pa
from PIL import Image

from candidate_data import Dataset
from candidate_data.commands.declaration import load_pipeline
from candidate_data.dataset import Row, compute_row_id
from candidate_data.images import from_pixels
from candidate_data.test_sets import TestSetManager, record_check


def make_image(seed, width=32, height=32):
    """Smooth, not symmetric, and unlike that of any other seed."""
    coarse = np.random.default_rng(seed).integers(0, 256, (8, 8, 3), dtype=np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))


def encode_image(pixels, file_format="PNG"):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, file_format)
    return buffer.getvalue()


def write_images(directory, seeds):
    """`seeds` maps relative paths to seeds."""
    for name, seed in seeds.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        file_format = "JPEG" if path.suffix.lower() in (".jpg", ".jpeg") else "PNG"
        path.write_bytes(encode_image(make_image(seed), file_format))
    return directory


def make_row(number, label="cat", **fields):
    return Row(compute_row_id("drawn", str(number), label), label, "drawn", str(number), **fields)


def create_dataset(path, labels, first_seed=0, **fields):
    dataset = Dataset(path)
    with dataset.open_writer() as writer:
        for number, label in enumerate(labels, start=first_seed):
            writer.add_row(make_row(number, label, **fields), from_pixels(make_image(number)))
    return dataset


def record_fake_check(dataset, test_seeds, scores=(), name="test", source=None):
    """Record a check by hand. `scores` holds (row seed, test seed, score)."""
    test = Dataset(dataset.tests_dir / "-".join(map(str, test_seeds)))
    with test.open_writer() as writer:
        for seed in test_seeds:
            writer.add_row(make_row(seed), from_pixels(make_image(seed)))
    pairs = {
        "content_sha256": [hash_seed_image(row_seed) for row_seed, _, _ in scores],
        "test_sha256": [hash_seed_image(test_seed) for _, test_seed, _ in scores],
        **{column: [score for _, _, score in scores] for column in ("l2", "ssim", "score")},
    }
    return record_check(
        dataset,
        name=name,
        source=source,
        test=test.snapshot(),
        method={},
        suspect_at=0.5,
        duplicate_at=0.9,
        covered=dataset.snapshot().kept["content_sha256"],
        pairs=pa.table(pairs),
    )


def hash_seed_image(seed):
    return from_pixels(make_image(seed)).content_sha256


def read_column(dataset, name):
    """A manifest column by source id, with None for null."""
    table = dataset.snapshot().table
    return dict(zip(table["source_id"].to_pylist(), table[name].to_pylist(), strict=True))


def refresh_checks(dataset, test=None):
    """What `train`, `export` and the loader do first."""
    return TestSetManager(dataset, load_pipeline(None)).refresh_checks(test)
