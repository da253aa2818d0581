"""The readers of paths. To add a layout, add a module to this package and its name to `READERS`.

Each has `can_read(path: Path) -> bool` and `read_contents(request: ReadRequest) -> Contents`.
"""

from importlib import import_module

from candidate_data.errors import InputError
from candidate_data.readers.items import Contents, ReadRequest

# In order of priority. A module is imported only when no earlier one can read the path.
READERS = [
    "exports",
    "datasets",
    "cifar",
    "directories",  # It accepts any directory, so specific directory layouts precede it.
    "arrays",
    "tables",
    "single_image",
]


def read_path(request: ReadRequest) -> Contents:
    for name in READERS:
        reader = import_module(f"candidate_data.readers.{name}")
        if reader.can_read(request.path):
            return reader.read_contents(request)
    raise InputError(
        f"{request.path} is not in a supported format. Use a directory of images, Parquet, CSV, "
        "JSONL, .npz, .npy or a CIFAR archive. Save a spreadsheet as CSV, and unpack a zip."
    )
