"""Latency of the review page and of `report`, with 1,000 and with 100,000 pairs.

    python -m benchmarks.review_speed WORK_DIRECTORY

The datasets are random images with random scores. They are kept in WORK_DIRECTORY; --build only
creates them.
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

import candidate_data as api
from benchmarks.pages import READY_SELECTOR, open_browser_page, press_keys
from candidate_data.dataset import Row, compute_row_id
from candidate_data.images import from_pixels
from candidate_data.test_sets import record_check

TEST_ROW_COUNT = 2000
PAIR_COUNTS = (1_000, 100_000)
# From the key press until the verdict is on disk and the next pair's images are on the page.
KEY_LATENCY_SCRIPT = """key => new Promise(resolve => {
    const view = document.querySelector("main"), started = performance.now();
    const observer = new MutationObserver(() => {
        if (view.ariaBusy === "false") resolve(performance.now() - started), observer.disconnect();
    });
    observer.observe(view, {attributeFilter: ["aria-busy"]});
    document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
})"""


def create_random_dataset(path: Path, row_count: int, rng: np.random.Generator) -> api.Dataset:
    dataset = api.Dataset(path)
    with dataset.open_writer() as writer:
        for index in range(row_count):
            name, label = str(index), f"class {index % 10}"
            row = Row(
                compute_row_id("random", name, label), label, "random", name, (f"k{index % 250}",)
            )
            writer.add_row(row, from_pixels(rng.integers(256, size=(32, 32, 3), dtype=np.uint8)))
    return dataset


def build_dataset(path: Path, pair_count: int) -> None:
    """One row for each pair."""
    rng = np.random.default_rng(0)
    dataset = create_random_dataset(path, pair_count, rng)
    test = create_random_dataset(dataset.tests_dir / "random", TEST_ROW_COUNT, rng).snapshot()
    hashes = dataset.snapshot().stored["content_sha256"]
    test_hashes = test.stored["content_sha256"].take(rng.integers(TEST_ROW_COUNT, size=pair_count))
    scores = {name: rng.uniform(0.5, 1, pair_count) for name in ("l2", "ssim", "score")}
    record_check(
        dataset,
        name="random",
        source=None,
        test=test,
        method={},
        suspect_at=0.5,
        duplicate_at=0.9,
        covered=hashes,
        pairs=pa.table({"content_sha256": hashes, "test_sha256": test_hashes, **scores}),
    )


def measure_latencies(page, path: Path) -> dict[str, float]:
    """Milliseconds."""
    started = time.perf_counter()
    with api.review_page(api.Dataset(path)) as url:
        page.goto(url)
        page.wait_for_selector(READY_SELECTOR)
        times = {"start and first pair": 1000 * (time.perf_counter() - started)}
        verdicts = [page.evaluate(KEY_LATENCY_SCRIPT, "f") for _ in range(50)]
        times |= {"verdict, median": statistics.median(verdicts), "verdict, worst": max(verdicts)}
        times["top 100, first"] = page.evaluate(KEY_LATENCY_SCRIPT, "g")
        press_keys(page, "Escape", "5", "a")
        times["24 verdicts at once"] = page.evaluate(KEY_LATENCY_SCRIPT, "c")
    started = time.perf_counter()
    api.report(api.Dataset(path))
    return times | {"report": 1000 * (time.perf_counter() - started)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path)
    parser.add_argument("--build", action="store_true")
    arguments = parser.parse_args()
    paths = {pair_count: arguments.work / str(pair_count) for pair_count in PAIR_COUNTS}
    for pair_count, path in paths.items():
        if not path.exists():
            build_dataset(path, pair_count)
    if not arguments.build:
        with open_browser_page() as page:
            for pair_count, path in paths.items():
                times = (
                    f"{name} {ms:,.0f} ms" for name, ms in measure_latencies(page, path).items()
                )
                print(f"{pair_count:,} pairs: {'; '.join(times)}")


if __name__ == "__main__":
    main()
