"""Overlap searches beside their baselines.

python -m benchmarks.overlap_speed l2|ssim|dedup|scale|within [--rows N]
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.common import get_real_data_directory, measure_median_seconds
from benchmarks.edits import crop_image, encode_jpeg
from benchmarks.overlap_data import load_thumbnails, make_thumbnails, read_encoded_images
from candidate_data import Dataset
from candidate_data.images import decode_image

TEST_COUNT, CANDIDATE_COUNT = 2000, 426_500  # The paper's sizes.


def measure_l2(rows: int = 50_000) -> None:
    import faiss

    from candidate_data.methods.similarity.exhaustive import rank_by_l2

    test = load_thumbnails("cifar10_test", limit=TEST_COUNT)
    train = load_thumbnails("cifar10_train", limit=rows)
    queries, base = (x.reshape(len(x), -1).astype(np.float32) / 255 for x in (test, train))
    index = faiss.IndexFlatL2(base.shape[1])
    index.add(base)
    np.testing.assert_allclose(
        rank_by_l2(test[:64], train).values, np.sqrt(index.search(queries[:64], 100)[0]), atol=0.01
    )
    baseline_s = measure_median_seconds(lambda: index.search(queries, 100))
    seconds = measure_median_seconds(lambda: rank_by_l2(test, train))
    print(f"{len(test)} x {len(train)}: FAISS {baseline_s:.2f} s, rank_by_l2 {seconds:.2f} s")
    print(f"{baseline_s / seconds:.1f}x")


def measure_ssim(rows: int = 2048) -> None:
    """In CPU time, so that the figure is per core."""
    from skimage.metrics import structural_similarity

    from candidate_data.methods.similarity.exhaustive import rank_by_ssim

    pixels = load_thumbnails("cifar10_train", limit=TEST_COUNT + rows)
    test, train = pixels[:TEST_COUNT], pixels[TEST_COUNT:]
    rank_by_ssim(test[:1], train[:1])
    started = time.process_time()
    ranking = rank_by_ssim(test, train)
    rate = len(test) * len(train) / (time.process_time() - started)
    started = time.process_time()
    pairs = zip(test, train[ranking.indices[:, 0]], strict=True)
    expected = [structural_similarity(a, b, channel_axis=2) for a, b in pairs]
    baseline_rate = len(test) / (time.process_time() - started)
    error = np.abs(ranking.values[:, 0] - expected).max()
    print(f"Pairs per core-second: scikit-image {baseline_rate:,.0f}, rank_by_ssim {rate:,.0f}")
    print(f"{rate / baseline_rate:.0f}x; largest difference {error:.1e}")


def measure_command(*arguments: object) -> tuple[float, float]:
    """Seconds and peak resident GB of one command, from start to exit."""
    started = time.perf_counter()
    line = [sys.executable, "-m", "candidate_data", *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(line).pid, 0)
    if status:
        sys.exit(f"{line} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1e6


def measure_dedup(rows: int = 60_000) -> None:
    """Both sides start from JPEG bytes. With --rows, the peer's linear work is scaled up."""
    test = get_real_data_directory() / "cifar10_test.parquet"
    with TemporaryDirectory() as directory:
        measurements = {}
        for embed in ("mobilenetv3-small", "none"):
            path = Path(directory, embed)
            measure_command(
                "import", get_real_data_directory() / "cifar10_train.parquet", "-d", path
            )
            measurements[embed] = measure_command(
                "dedup", "--test", test, "--embed", embed, "-d", path
            )
    started = time.perf_counter()
    from benchmarks.overlap_peers import load_mobilenet_224, score_best_matches

    embed_images = load_mobilenet_224()
    images = read_encoded_images("cifar10_test") + read_encoded_images("cifar10_train")
    loaded = time.perf_counter()
    features = embed_images(make_thumbnails(images[:rows]))
    embedding = (time.perf_counter() - loaded) * len(images) / len(features)
    features = np.resize(features, (len(images), features.shape[1]))
    search = measure_median_seconds(
        lambda: score_best_matches(features[10_000:], features[:10_000], True), 1
    )
    baseline_s = loaded - started + embedding + search
    print(
        f"MobileNetV3 at 224 px + FAISS: {baseline_s:.1f} s ({embedding:.1f} s to embed, ", end=""
    )
    print(f"scaled from {min(rows, len(images)):,} images; {search:.1f} s to search)")
    for embed, (seconds, peak) in measurements.items():
        print(f"dedup --embed {embed}: {seconds:.1f} s, {peak:.2f} GB, {baseline_s / seconds:.1f}x")


def write_candidates(path: Path, rows: int) -> None:
    """Real images, then the same in other colours, so that all differ and some are copies."""
    real = load_thumbnails("cifar10_train", "offtopic")
    real = np.random.default_rng(0).permutation(real)
    pixels = np.lib.format.open_memmap(path, "w+", np.uint8, (rows, 32, 32, 3))
    for repeat, start in enumerate(range(0, rows, len(real))):
        pixels[start : start + len(real)] = np.roll(real[: rows - start], repeat, axis=3) ^ repeat
    pixels.flush()


def measure_scale(rows: int = CANDIDATE_COUNT, *options: str) -> None:
    """A quarter of the rows, then all. Further options go to `dedup`."""
    from concurrent.futures import ProcessPoolExecutor

    for count in (rows // 4, rows):
        with TemporaryDirectory() as name, ProcessPoolExecutor(1) as pool:
            directory = Path(name)
            # In another process: a child's peak memory starts from that of its parent.
            pool.submit(write_candidates, directory / "candidates.npy", count).result()
            np.save(
                directory / "test.npy",
                load_thumbnails("cifar10_test", limit=TEST_COUNT),
            )
            measure_command("import", directory / "candidates.npy", "-d", directory / "dataset")
            seconds, peak = measure_command(
                "dedup", "--test", directory / "test.npy", "-d", directory / "dataset", *options
            )
            print(f"{TEST_COUNT:,} x {count:,}: {seconds:.1f} s, {peak:.2f} GB", flush=True)


def measure_within(rows: int = 60_000, *options: str) -> None:
    """CIFAR-10, CIFAR-100 and their quarter turns, up to 388,000, and photos with a crop each."""
    photos = [decode_image(data) for data in read_encoded_images("photos")]
    rng = np.random.default_rng(0)
    planted = make_thumbnails(
        [encode_jpeg(p, 85) for p in photos + [crop_image(photo, rng) for photo in photos]]
    )
    real = load_thumbnails("cifar10_train", "cifar10_test", "offtopic")
    real = np.concatenate([np.rot90(real, turns, (1, 2)) for turns in range(4)])[:rows]
    with TemporaryDirectory() as name:
        directory = Path(name)
        np.save(directory / "images.npy", np.concatenate([real, planted]))
        measure_command("import", directory / "images.npy", "-d", directory / "dataset")
        seconds, _ = measure_command("dedup", "--within", "-d", directory / "dataset", *options)
        group = Dataset(directory / "dataset").to_pandas()["group"].to_numpy()
    pairs = pd.read_csv(get_real_data_directory() / "cifair10_pairs.csv")
    cifair = np.mean(group[pairs["train_index"]] == group[50_000 + pairs["test_index"]])
    crops = np.mean(np.equal(*np.split(group[len(real) :], 2)))
    print(f"Within {len(group):,}: {seconds:.1f} s")
    print(f"Grouped: {cifair:.1%} of the ciFAIR pairs, {crops:.1%} of the crops")


def main() -> None:
    functions = (measure_l2, measure_ssim, measure_dedup, measure_scale, measure_within)
    benchmarks = {f.__name__.removeprefix("measure_"): f for f in functions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--rows", type=int)
    arguments, options = parser.parse_known_args()
    benchmark = benchmarks[arguments.benchmark]
    benchmark(arguments.rows or benchmark.__defaults__[0], *options)


if __name__ == "__main__":
    main()
