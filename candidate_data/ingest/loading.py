"""Reads one source item's raw content and identity."""

import hashlib
import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from candidate_data.dataset.schema import hash_text
from candidate_data.images import StoredImage, UnreadableImageError, from_pixels
from candidate_data.readers import Contents, Item
from candidate_data.reasons import MAX_IMAGE_BYTES, Reason

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class LoadedItem:
    """An item's raw content, and the hash or URL that identifies that content."""

    item: Item
    identity: str
    data: bytes | None = None
    image: StoredImage | None = None
    error: UnreadableImageError | None = None


def load_item(item: Item) -> LoadedItem:
    content = item.image
    if item.text is not None:
        return LoadedItem(item, hash_text(item.text))
    if isinstance(content, np.ndarray):
        image = from_pixels(content)
        return LoadedItem(item, image.content_sha256, image.data, image)
    if content is None and item.url:
        return LoadedItem(item, item.url)
    try:
        data = _read_file(content) if isinstance(content, Path | None) else content
    except UnreadableImageError as error:
        return LoadedItem(item, "", error=error.with_traceback(None))
    return LoadedItem(item, hashlib.sha256(data).hexdigest(), data)


def _read_file(path: Path | None) -> bytes:
    if path is None:
        raise UnreadableImageError(Reason.MISSING, "it has no image or URL")
    try:
        if not path.is_file():  # Reading a pipe or a device might never end.
            raise UnreadableImageError(Reason.MISSING, f"no file {path}")
        if path.stat().st_size > MAX_IMAGE_BYTES:
            raise UnreadableImageError(Reason.TOO_LARGE, f"over {MAX_IMAGE_BYTES:,} bytes")
        return path.read_bytes()
    except OSError as error:
        raise UnreadableImageError(Reason.UNREADABLE, str(error)) from None


def get_file_title(item: Item) -> str | None:
    """Distinguishes a file from another that has since taken its row number."""
    name = item.image.name if isinstance(item.image, Path) else None
    title = item.provenance.get("title")
    return str(title) if title else name


def warn_of_ignored_files(contents: Contents) -> None:
    if ignored := contents.ignored_files:
        examples = ", ".join(ignored[:3])
        log.warning(f"Ignored {len(ignored):,} files that are not images, such as {examples}.")
