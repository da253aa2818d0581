"""Download, resize to 256 and store, against img2dataset, over loopback HTTP and HTTPS.

    python -m benchmarks.download --img2dataset /path/to/venv/bin/img2dataset [--tune]

Both are timed as whole commands on the same URLs, at JPEG quality 95, and share the cores with the
sandbox. img2dataset pins old libraries, so it needs an environment of its own.
"""

import argparse
import io
import itertools
import json
import multiprocessing
import os
import shutil
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
import trustme
from PIL import Image, ImageChops

from benchmarks.common import get_real_data_directory
from candidate_data.fake_flickr import Catalogue, Sandbox
from candidate_data.images.shrinking import JPEG_QUALITY

# Equal images in one shard are stored once, which would bias the result.
# A shard holds about 1,500.
VARIANT_COUNT = 6


def generate_distinct_photos():
    originals = pq.read_table(get_real_data_directory() / "photos.parquet")["image"].to_pylist()
    photos = list(originals)
    for variant, data in itertools.product(range(1, VARIANT_COUNT), originals):
        buffer = io.BytesIO()
        ImageChops.offset(Image.open(io.BytesIO(data)), 16 * variant, 0).save(
            buffer, "JPEG", quality=90
        )
        photos.append(buffer.getvalue())
    return photos


def serve_photos(photos, photo_count, certificate, urls):
    catalogue = Catalogue([()] * photo_count, lambda photo: photos[photo % len(photos)])
    sizes = [catalogue.get_size(photo) for photo in range(len(photos))]
    catalogue.get_size = lambda photo: sizes[photo % len(photos)]
    tls = None
    if certificate:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate)
    sandbox = Sandbox(catalogue, tls=tls)
    urls.send([sandbox.state.get_image_url(photo, "_o") for photo in range(photo_count)])
    sandbox.wait_until_stopped()


def time_command(command, directory):
    shutil.rmtree(directory / "out", ignore_errors=True)
    environment = os.environ | {
        "SSL_CERT_FILE": str(directory / "ca.pem"),
        "NO_ALBUMENTATIONS_UPDATE": "1",
        "WANDB_MODE": "disabled",
    }
    started = time.perf_counter()
    subprocess.run(command.split(), cwd=directory, env=environment, check=True, capture_output=True)
    return time.perf_counter() - started


def time_candidate_data(directory, photo_count):
    from candidate_data import Dataset

    command = "-m candidate_data import urls.csv -d out --size 256 --allow-private"
    seconds = time_command(f"{sys.executable} {command}", directory)
    assert len(Dataset(directory / "out").snapshot().kept) == photo_count
    return seconds


def time_img2dataset(directory, photo_count, executable, processes, threads, interpolation):
    seconds = time_command(
        f"{executable} --url_list urls.csv --input_format csv --output_folder out "
        f"--image_size 256 --resize_mode keep_ratio --encode_quality {JPEG_QUALITY} "
        f"--output_format parquet --extract_exif False --processes_count {processes} "
        f"--thread_count {threads} --downscale_interpolation {interpolation} "
        f"--number_sample_per_shard {-(-photo_count // processes)}",
        directory,
    )
    reports = (directory / "out").glob("*_stats.json")
    assert sum(json.loads(path.read_text())["successes"] for path in reports) == photo_count
    return seconds


def compare_tools(directory, options):
    photo_count, cores = options.photos, os.cpu_count()
    settings = (options.processes or cores, options.threads)
    if options.tune:
        times = {}
        for candidate in itertools.product((cores, cores + 1), (2, 8, 32)):
            times[candidate] = time_img2dataset(
                directory, photo_count, options.img2dataset, *candidate, "area"
            )
            print(f"  processes, threads {candidate}: {times[candidate]:.1f} s", flush=True)
        settings = min(times, key=times.get)
    tools = {"candidate-data": lambda: time_candidate_data(directory, photo_count)}
    for name in options.interpolations.split(","):
        arguments = directory, photo_count, options.img2dataset, *settings, name
        tools[f"img2dataset {settings} {name}"] = partial(time_img2dataset, *arguments)
    rounds = [[time_tool() for time_tool in tools.values()] for _ in range(options.repeats)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    for name, seconds in zip(tools, medians, strict=True):
        print(
            f"  {name}: {seconds:.1f} s, {photo_count / seconds:.0f}/s, {seconds / medians[0]:.2f}x"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--img2dataset", default="img2dataset")
    parser.add_argument("--photos", type=int, default=6000)
    parser.add_argument("--schemes", default="http,https")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--processes", type=int)
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--interpolations", default="area,linear", help="linear does not antialias")
    parser.add_argument("--tune", action="store_true", help="search img2dataset's settings first")
    options = parser.parse_args()
    photos = generate_distinct_photos()
    authority, processes = trustme.CA(), multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        authority.cert_pem.write_to_path(directory / "ca.pem")
        certificate = directory / "server.pem"
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate)
        for scheme in options.schemes.split(","):
            receiver, sender = processes.Pipe(duplex=False)
            arguments = photos, options.photos, certificate if scheme == "https" else None, sender
            server = processes.Process(target=serve_photos, args=arguments, daemon=True)
            server.start()
            (directory / "urls.csv").write_text("\n".join(["url", *receiver.recv()]))
            print(f"{scheme}, {options.photos:,} photos", flush=True)
            compare_tools(directory, options)
            server.kill()


if __name__ == "__main__":
    main()
