"""Generated inputs of any size for `extract` and `crawl`."""

import multiprocessing
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

KEYWORD_COUNT = 100
YEAR_S = 365 * 86_400
CHUNK_RECORDS = 4096


def write_tiny_images(directory: Path, records: int, keywords: int = KEYWORD_COUNT) -> list[str]:
    """Write a copy whose records, all noise, match a class file. Returns `extract`'s arguments."""
    from scipy.io import savemat

    words = _generate_keywords(keywords)
    data_directory = directory.resolve() / "tiny"
    data_directory.mkdir(parents=True, exist_ok=True)
    sizes = np.diff(np.linspace(0, records, keywords + 1).round())
    savemat(data_directory / "tiny_index.mat", {"word": np.array(words, object), "num_imgs": sizes})
    random = np.random.default_rng(0)
    with (data_directory / "tiny_images.bin").open("wb") as file:
        for start in range(0, records, CHUNK_RECORDS):
            file.write(random.bytes(3072 * min(CHUNK_RECORDS, records - start)))
    return ["extract", str(data_directory), "--classes", _write_classes(directory, words)]


@contextmanager
def serve_photos(
    directory: Path, photos: int, keywords: int = KEYWORD_COUNT, faults: Sequence[str] = ()
) -> Iterator[tuple[list[str], dict[str, str]]]:
    """Serve 2x2 images from another process. Yields `crawl`'s arguments and environment."""
    words = _generate_keywords(keywords)
    arguments = ["crawl", "--classes", _write_classes(directory, words), "--calls-per-hour", "1e9"]
    environment = {
        "FLICKR_API_KEY": "sandbox",
        "CANDIDATE_DATA_CACHE": str(directory.resolve() / "cache"),
    }
    processes = multiprocessing.get_context("spawn")
    receiver, sender = processes.Pipe(duplex=False)
    server = processes.Process(
        target=_run_server, args=(photos, words, faults, sender), daemon=True
    )
    server.start()
    sender.close()  # So that a server that fails to start is an error, not a hang.
    try:
        yield [*arguments, "--endpoint", receiver.recv()], os.environ | environment
    finally:
        server.kill()
        server.join()


def _generate_keywords(count: int) -> list[str]:
    return [f"keyword{number}" for number in range(count)]


def _write_classes(directory: Path, words: list[str]) -> str:
    path = directory.resolve() / "classes.csv"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(words))
    return str(path)


def _run_server(count: int, words: list[str], faults: Sequence[str], endpoint: Connection) -> None:
    from candidate_data.fake_flickr import Catalogue, Faults, Sandbox

    def make_image(photo: int) -> bytes:
        return b"P6\n2 2\n255\n" + photo.to_bytes(12)

    random = np.random.default_rng(0)
    upload_times = 45 * YEAR_S + 4 * YEAR_S * random.random(count) ** 0.5  # Uploads grow over time.
    choices = [(word,) for word in words]
    tags = [choices[number] for number in random.integers(0, len(words), count)]
    catalogue = Catalogue(tags, make_image, upload_times=upload_times, size=(2, 2))
    sandbox = Sandbox(catalogue, Faults.from_switches(faults))
    endpoint.send(sandbox.endpoint)
    sandbox.wait_until_stopped()
