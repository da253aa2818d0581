"""Speed on a GPU, each figure beside its baseline."""

import io
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

import candidate_data as api
from benchmarks import train_speed
from benchmarks.gpu.scales import Scale
from benchmarks.overlap_data import make_thumbnails, read_encoded_images
from candidate_data.images.shrinking import JPEG_QUALITY
from candidate_data.methods import selection
from candidate_data.methods.compute.devices import select_device
from candidate_data.methods.labels.probe import assign_folds, compute_out_of_fold_scores
from candidate_data.methods.similarity import exhaustive_gpu
from candidate_data.methods.similarity.ssim import compute_paired_ssim


def measure_resnet18(directory: Path, scale: Scale) -> list[dict]:
    return train_speed.compare_on_cifar(scale.row_limit, scale.speed_epoch_count)


def write_photos(path: Path, photo_count: int) -> None:
    """Random 4:3 crops of real photos, as a crawl stores them: JPEGs with a 256 px short side."""
    originals = [
        Image.open(io.BytesIO(data)).convert("RGB") for data in read_encoded_images("photos")
    ]

    def encode_crop(index: int) -> bytes:
        rng, buffer = np.random.default_rng(index), io.BytesIO()
        options = {"bleed": rng.uniform(0, 0.2), "centering": tuple(rng.random(2))}
        crop = ImageOps.fit(originals[index % len(originals)], (341, 256), **options)
        crop.save(buffer, "JPEG", quality=JPEG_QUALITY)
        return buffer.getvalue()

    with ThreadPoolExecutor() as pool:
        images = list(pool.map(encode_crop, range(photo_count)))
    labels = [f"class_{index % len(originals) % 10}" for index in range(photo_count)]
    pd.DataFrame({"image": images, "label": labels}).to_parquet(path, compression=None)


def measure_resnet50(directory: Path, scale: Scale) -> list[dict]:
    dataset = api.Dataset(directory / "datasets" / "photos")
    if not dataset.exists:
        write_photos(directory / "photos.parquet", scale.photo_count)
    api.import_(dataset, directory / "photos.parquet")
    return train_speed.compare_on_photos(dataset, scale.photo_epoch_count)


def time_call(name: str, function: Callable) -> tuple[dict, object]:
    started = time.perf_counter()
    result = function()
    return {"work": name, "seconds": time.perf_counter() - started}, result


def measure_search(scale: Scale) -> list[dict]:
    """From host memory to host memory. The first SSIM search includes compiling its kernel."""
    (query_count, candidate_count), device = scale.search_shape, select_device()
    queries = make_thumbnails(read_encoded_images("cifar10_test")[:query_count])
    images = make_thumbnails(read_encoded_images("cifar10_train")[: -(-candidate_count // 32)])
    candidates = np.concatenate([np.roll(images, shift, axis=2) for shift in range(32)])
    arguments = (queries, candidates[:candidate_count], device)
    l2, _ = time_call("l2 top 100", partial(exhaustive_gpu.rank_by_l2, *arguments))
    search = partial(exhaustive_gpu.rank_by_ssim, *arguments)
    rows = [l2, time_call("SSIM top 100, first call", search)[0]]
    for name, is_usable in (
        ("", exhaustive_gpu.is_triton_usable),
        (", no Triton", lambda _: False),
    ):
        with patch.object(exhaustive_gpu, "is_triton_usable", is_usable):
            row, ranking = time_call(f"SSIM top 100{name}", search)
        expected = compute_paired_ssim(queries, candidates[ranking.indices[:, -1]])
        rows.append(
            row | {"error_ppm": 1e6 * float(np.abs(ranking.values[:, -1] - expected).max())}
        )
    return rows


def measure_array_methods(directory: Path, scale: Scale) -> list[dict]:
    rows, rng = measure_search(scale), np.random.default_rng(0)
    labels = rng.integers(100, size=scale.embedding_count)
    points = rng.standard_normal((len(labels), 384), np.float32)
    points += rng.standard_normal((100, 384), np.float32)[labels]
    folds = assign_folds(np.arange(len(labels)))
    methods = {
        "probe": partial(compute_out_of_fold_scores, points, labels, 100, folds),
        "default selection": partial(selection.typical_core_set, points[100:], 1000, points[:100]),
    }
    for name, method in methods.items():
        for device in ("cpu", str(select_device())):
            rows.append(time_call(f"{name}, {device}", partial(method, device=device))[0])
    return rows
