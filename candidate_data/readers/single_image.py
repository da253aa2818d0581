"""One image file, without a label."""

from pathlib import Path

from candidate_data.readers.directories import IMAGE_SUFFIXES
from candidate_data.readers.items import Contents, Item, ReadRequest


def can_read(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def read_contents(request: ReadRequest) -> Contents:
    item = Item(request.path.name, image=request.path, key=request.path.name)
    return Contents(lambda: [item], item_count=1)
