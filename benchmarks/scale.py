"""Time every command, and the Python function inside it, on one dataset of a chosen size and shape.

python -m benchmarks.scale --rows 100000 --shape many-classes --work /scratch/scale
"""

import argparse
import io
import json
import os
import resource
import shutil
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.collect_inputs import serve_photos, write_tiny_images

SHAPES = ("many-classes", "one-huge-class", "large-photos", "long-texts")
TEST_ROWS = 2000
CHUNK_ROWS = 2000


def build_commands(shape: str, row_count: int) -> dict[str, str]:
    """The fastest representative settings: a small model, and one epoch."""
    text = shape == "long-texts"
    embed = f"--embed {get_embedding_model(shape)}"
    source = "rows.parquet" if text or shape == "large-photos" else "rows_data.npy"
    formats = ["manifest", "hf"] + ([] if text else ["webdataset", "folder", "npz"])
    size = {"npz": " --size 32"} if shape == "large-photos" else {}
    steps = {
        "import": f"import {source}",
        "status": "status",
        "dedup": f"dedup --test {source.replace('rows', 'test')}",
        "verify": "verify",
        **{f"export {f}": f"export out-{f} --format {f}{size.get(f, '')}" for f in formats},
        "dedup --within": "dedup --within",
        "audit": f"audit {embed}",
        "audit, embedded": f"audit {embed} --seed 1",
        "compare-audits": "compare-audits 1",
        "select": f"select --budget {min(1000, row_count // 10)} {embed}",
        "review": "review --export-verdicts verdicts.csv --unreviewed",
        "train": f"train --epochs 1 {embed} " + ("--model minilm" if text else "--input-size 32"),
        "predict": f"predict {source}",
        "report": "report",
        "run, up to date": "run pipeline.toml",
        "merge-classes": "merge-classes 0 1",
        "remove": "remove --id {id}",
        "status, no cache": "status",
    }
    collecting = {
        "extract": "-d extracted",
        "crawl": "-d crawled",
        "status, first after crawl": "status -d crawled",
        "status, second": "status -d crawled",
        "drop-keyword": "drop-keyword keyword1 -d crawled",
    }
    return steps | collecting if shape == "many-classes" else steps


def get_embedding_model(shape: str) -> str:
    return "minilm" if shape == "long-texts" else "mobilenetv3-small"


def write_source(shape: str, row_count: int, name: Path, seed: int) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq
    from PIL import Image

    rng = np.random.default_rng(seed)
    labels = rng.integers(0, min(1000, max(row_count // 50, 2)), row_count)
    if shape != "many-classes":
        labels = np.where(rng.random(row_count) < 0.9, 0, labels % 10)
    true_labels = np.where(rng.random(row_count) < 0.2, rng.permutation(labels), labels)
    tints = np.random.default_rng(0).uniform(10, 70, (1000, 1, 1, 3)).astype(np.float32)

    def generate_images(classes: "np.ndarray") -> "np.ndarray":
        """Random fields with the falling spectrum of photographs, tinted by class."""
        count = len(classes)
        frequencies = np.arange(32)
        cosines = np.cos(np.pi * np.outer(frequencies + 0.5, frequencies) / 32).astype(np.float32)
        falling = (1 / (1.5 + np.hypot(*np.meshgrid(frequencies, frequencies))) ** 1.4).astype("f4")
        grey = cosines @ (rng.standard_normal((count, 32, 32), np.float32) * falling) @ cosines.T
        tint = tints[classes]
        return (128 + grey[..., None] * tint).clip(0, 255).astype(np.uint8)

    def encode_photo(pixels: "np.ndarray") -> bytes:
        buffer = io.BytesIO()
        Image.fromarray(pixels).resize((2048, 1536), Image.Resampling.BILINEAR).save(buffer, "JPEG")
        return buffer.getvalue()

    if shape == "long-texts":
        letters = np.random.default_rng(0).integers(97, 123, (20_000, 6))
        words = np.array(["".join(map(chr, word)) for word in letters])
        content = {
            "text": [" ".join(words[(rng.zipf(1.1, 1500) + n) % len(words)]) for n in true_labels]
        }
    elif shape == "large-photos":
        content = {"image": list(map(encode_photo, generate_images(true_labels)))}
    else:
        np.save(f"{name}_labels.npy", labels)
        with Path(f"{name}_data.npy").open("wb") as file:
            header = {"descr": "|u1", "fortran_order": False, "shape": (row_count, 32, 32, 3)}
            np.lib.format.write_array_header_1_0(file, header)
            for start in range(0, row_count, CHUNK_ROWS):
                file.write(generate_images(true_labels[start : start + CHUNK_ROWS]).data)
        return
    pq.write_table(pa.table({**content, "label": labels}), f"{name}.parquet", row_group_size=200)


def read_anonymous_memory_mb() -> int:
    """Resident memory that is not a mapped file (Linux)."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return int(next(line for line in lines if line.startswith("RssAnon")).split()[1]) // 1024


def run_and_measure(arguments: list[str]) -> None:
    """In the child: run the command line, and time its public function."""
    import candidate_data
    from candidate_data.cli.app import app

    name, measured = arguments[0].replace("import", "import_").replace("-", "_"), {"memory_mb": 0}
    function = getattr(candidate_data, name)

    def call_timed(*positional, **keywords):
        started = time.perf_counter()
        try:
            return function(*positional, **keywords)
        finally:
            measured["function_s"] = time.perf_counter() - started

    def watch_memory() -> None:
        while True:
            measured["memory_mb"] = max(measured["memory_mb"], read_anonymous_memory_mb())
            time.sleep(0.1)

    setattr(candidate_data, name, call_timed)
    threading.Thread(target=watch_memory, daemon=True).start()
    try:
        app(arguments)
    finally:
        Path("measured.json").write_text(json.dumps(measured))


def read_first_id(work_directory: Path) -> str:
    import pyarrow.parquet as pq

    part = next((work_directory / "manifests/default/parts").glob("*.parquet"))
    return pq.read_table(part, columns=["id"])["id"][0].as_py()


def time_command(arguments: list[str], work_directory: Path, environment: dict[str, str]) -> str:
    command = [sys.executable, "-m", "benchmarks.scale", "child", *arguments, "--json"]
    environment = environment | {"PYTHONPATH": str(Path(__file__).parents[1])}
    cpu_before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    started = time.perf_counter()
    subprocess.run(
        command, cwd=work_directory, env=environment, stdout=subprocess.DEVNULL, check=True
    )
    wall_s = time.perf_counter() - started
    cpu_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_before
    inner = json.loads((work_directory / "measured.json").read_text())
    return f"{wall_s:.1f} | {inner['function_s']:.1f} | {cpu_s:.1f} | {inner['memory_mb']:,}"


def time_step(step: str, line: str, work_directory: Path, row_count: int) -> str:
    arguments = line.format(id=read_first_id(work_directory) if step == "remove" else None).split()
    start, environment = [], dict(os.environ)
    with ExitStack() as stack:
        if step == "extract":
            start = write_tiny_images(work_directory / "out-tiny", row_count)
        elif step == "crawl":
            start, environment = stack.enter_context(
                serve_photos(work_directory / "out-sandbox", row_count)
            )
        elif step == "status, no cache":
            shutil.rmtree(work_directory / "manifests/default/cache")
        return time_command([*start, *arguments], work_directory, environment)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, required=True)
    parser.add_argument("--shape", choices=SHAPES, default=SHAPES[0])
    parser.add_argument("--work", type=Path, required=True, help="an empty work directory")
    parser.add_argument("--only", nargs="*", help="run only these steps, in an existing --work")
    options = parser.parse_args()
    work_directory = options.work
    if not options.only or not work_directory.exists():
        work_directory.mkdir(parents=True)
        write_source(options.shape, options.rows, work_directory / "rows", seed=0)
        write_source(
            options.shape, min(TEST_ROWS, options.rows // 5), work_directory / "test", seed=1
        )
    model = get_embedding_model(options.shape)
    (work_directory / "pipeline.toml").write_text(
        f'[dedup]\n[audit]\nembed = "{model}"\nseed = 1\n'
    )
    print(f"{options.rows:,} rows, {options.shape}\n")
    print("| Command | CLI s | Function s | CPU s | Peak MB |\n|---|--:|--:|--:|--:|")
    for step, line in build_commands(options.shape, options.rows).items():
        if options.only and step not in options.only:
            continue
        print(f"| {step} | {time_step(step, line, work_directory, options.rows)} |", flush=True)
        for output_directory in work_directory.glob("out-*"):
            shutil.rmtree(output_directory)


if __name__ == "__main__":
    run_and_measure(sys.argv[2:]) if sys.argv[1:2] == ["child"] else main()
