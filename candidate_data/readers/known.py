"""Public data sets by name: downloaded once, checksummed and cached."""

import logging
import os
from pathlib import Path

from candidate_data.dataset.files import hash_file
from candidate_data.errors import CandidateDataError
from candidate_data.progress import ProgressBar, track_progress
from candidate_data.readers.arrays import StoredArray, read_arrays
from candidate_data.readers.cifar import CIFAR10_NAMES, read_contents
from candidate_data.readers.items import Contents, ReadRequest
from candidate_data.settings import SourceOptions, get_user_cache_directory

CIFAR_URL = "https://www.cs.toronto.edu/~kriz/{}"
CIFAR10_1_URL = "https://github.com/modestyachts/CIFAR-10.1/blob/master/datasets/{}?raw=true"
SHA256 = {
    "cifar-10-python.tar.gz": "6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce",
    "cifar-100-python.tar.gz": "85cd44d02ba6437773c5bbd22e183051d648de2e7d6b014e1ef29b855ba677a7",
    "cifar10.1_v4_data.npy": "5aaedc268df8f4cffca2ac0cf9e608ae1897a8cddb630c7a850a2ea8f6558e75",
    "cifar10.1_v4_labels.npy": "1f9544300ded199539b6662364ce7fe6c2e1ea9f87408f06db4b1a6184cffb18",
    "cifar10.1_v6_data.npy": "2997188e5816f5bd545dc77771b6227828c28146049fcecf3fa10775474cacc6",
    "cifar10.1_v6_labels.npy": "ae40beda001693674edc94d925ee8268cfe68905f8f9aff800c8dcdfcd6c9448",
}
KNOWN_SOURCES = {
    "cifar10.1": ("cifar10.1_v6_data.npy", "cifar10.1_v6_labels.npy"),
    "cifar10.1-v4": ("cifar10.1_v4_data.npy", "cifar10.1_v4_labels.npy"),
    "cifar10-train": ("cifar-10-python.tar.gz",),
    "cifar10-test": ("cifar-10-python.tar.gz",),
    "cifar100-train": ("cifar-100-python.tar.gz",),
    "cifar100-test": ("cifar-100-python.tar.gz",),
}


def read_known_source(name: str, options: SourceOptions) -> Contents:
    files = [_fetch_file(file, options) for file in KNOWN_SOURCES[name]]
    if len(files) == 2:
        return read_arrays(StoredArray(files[0]), StoredArray(files[1]), CIFAR10_NAMES)
    return read_contents(ReadRequest(files[0], split=name.rpartition("-")[2]))


def _fetch_file(file: str, options: SourceOptions) -> Path:
    import pooch
    import requests

    target = (options.cache_dir or get_user_cache_directory()).expanduser() / file
    expected = options.checksums.get(file, SHA256[file]).lower().removeprefix("sha256:")
    mirror = options.mirror or os.environ.get("CANDIDATE_DATA_MIRROR")
    if mirror and "://" not in mirror:
        target, url = Path(mirror).expanduser() / file, None
    elif mirror:
        url = f"{mirror.rstrip('/')}/{file}"
    else:
        url = (CIFAR10_1_URL if file.endswith(".npy") else CIFAR_URL).format(file)
    remedy = f"Get the published file, or set its SHA-256 under [sources.checksums] as {file!r}."
    mismatch = f"does not have the checksum {expected}. {remedy}"
    if target.is_file():
        if hash_file(target) != expected:
            raise CandidateDataError(f"{target} {mismatch}")
        return target
    if url is None:
        raise CandidateDataError(f"The mirror has no {file}. Put it at {target}.")
    pooch.get_logger().setLevel(logging.WARNING)
    try:
        with track_progress(f"Downloading {file}") as bar:
            downloader = pooch.HTTPDownloader(progressbar=_PoochBar(bar), chunk_size=2**16)
            pooch.retrieve(url, f"sha256:{expected}", file, target.parent, downloader=downloader)
    except requests.RequestException as error:
        cause = (
            f"HTTP {error.response.status_code}" if error.response is not None else "no response"
        )
        raise CandidateDataError(
            f"Could not download {file} from {url} ({cause}). Download it elsewhere and put it "
            f"at {target}, or set `mirror` under [sources]."
        ) from None
    except ValueError:
        raise CandidateDataError(f"{file} from {url} {mismatch}") from None
    return target


class _PoochBar:
    """The part of tqdm's interface that pooch calls."""

    def __init__(self, bar: ProgressBar) -> None:
        self._bar = bar
        self.total = 0

    def update(self, steps: int) -> None:
        self._bar.set_total(self.total or None)
        self._bar.advance(steps)

    def reset(self) -> None:
        pass

    close = reset
