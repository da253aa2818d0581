"""CPU time and peak memory of whole crawls of tiny images, and the API calls that they take.

python -m benchmarks.crawl_scale 145000 1450000      # 100 keywords
python -m benchmarks.crawl_scale 50000 --keywords 1  # the calls for one large keyword
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.collect_inputs import KEYWORD_COUNT, serve_photos


def measure_crawl(photo_count, options, directory):
    server = serve_photos(directory, photo_count, options.keywords, options.fault)
    with server as (arguments, environment), (directory / "result.json").open("w") as output:
        command = [sys.executable, "-m", "candidate_data", *arguments, "--json"]
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=directory, env=environment, stdout=output)
        _, _, usage = os.wait4(process.pid, 0)
        wall_s, cpu_s = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    result = json.loads((directory / "result.json").read_text())
    disk_bytes = sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())
    print(
        f"{photo_count:,} photos: {result['kept']:,} kept, {result['found']:,} found, "
        f"{result['unreachable']:,} unreachable; {result['calls']:,} calls "
        f"({result['calls'] * 500 / photo_count:.2f} x photos/500); crawler CPU {cpu_s:.1f} s, "
        f"wall {wall_s:.0f} s, peak {usage.ru_maxrss / 1024:.0f} MB, "
        f"disk {disk_bytes / 1e6:.0f} MB",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=int, nargs="+")
    parser.add_argument("--keywords", type=int, default=KEYWORD_COUNT)
    parser.add_argument("--fault", action="append", default=[], help="as for `sandbox`")
    options = parser.parse_args()
    for photo_count in options.photos:
        with tempfile.TemporaryDirectory() as name:
            measure_crawl(photo_count, options, Path(name))


if __name__ == "__main__":
    main()
