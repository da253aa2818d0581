"""The photos that the sandbox holds, in columns so that millions fit."""

import io
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import cache, lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageOps

FIRST_ID = 40_000_000_000  # Real ids exceed 32 bits.
LICENSE_COUNT = 17
_FIRST_UPLOAD = int(datetime(2014, 7, 12, tzinfo=UTC).timestamp())
_LAST_UPLOAD = int(datetime(2019, 7, 12, tzinfo=UTC).timestamp())
# The suffix in the URL and the long edge, by the name in `extras`.
_SQUARES = {"sq": ("_s", 75), "q": ("_q", 150)}
_SCALED = {
    "t": ("_t", 100),
    "s": ("_m", 240),
    "n": ("_n", 320),
    "m": ("", 500),
    "z": ("_z", 640),
    "c": ("_c", 800),
    "l": ("_b", 1024),
}

Renditions = dict[str, tuple[str, tuple[int, int]]]  # Name -> (suffix, size).


@cache
def normalize_tag(tag: str) -> str:
    """The form in which Flickr stores a tag."""
    return "".join(letter for letter in tag.lower() if letter.isalnum())


class Catalogue:
    """Photo `i` has the id `FIRST_ID + i`, the tags `tags[i]` and the file `picture(i)`.

    `upload_times` is in Unix seconds, by default uniform over the built-in class lists' dates.
    `size` is the (width, height) of all images, so that a search need not open them.
    """

    def __init__(
        self,
        tags: Sequence[Sequence[str]],
        picture: Callable[[int], bytes],
        *,
        upload_times: ArrayLike | None = None,
        size: tuple[int, int] | None = None,
    ) -> None:
        self.tags = tags
        self.picture = picture
        self._size = size
        random = np.random.default_rng(0)
        if upload_times is None:
            upload_times = random.integers(_FIRST_UPLOAD, _LAST_UPLOAD, len(tags))
        self.upload_times = np.asarray(upload_times, dtype=np.int64)
        self.licenses = random.integers(0, LICENSE_COUNT, len(tags), dtype=np.int8)
        photos_by_tag = defaultdict(list)
        for photo in np.argsort(self.upload_times, kind="stable").tolist():
            for tag in {normalize_tag(tag) for tag in tags[photo]}:
                photos_by_tag[tag].append(photo)
        self._photos_by_tag = {tag: np.array(photos) for tag, photos in photos_by_tag.items()}

    def __len__(self) -> int:
        return len(self.tags)

    def find_by_tag(self, tag: str) -> NDArray[np.int64]:
        """The photos with a tag, oldest first. `tag` must be normalized."""
        return self._photos_by_tag.get(tag, np.empty(0, dtype=np.int64))

    def get_size(self, photo: int) -> tuple[int, int]:
        try:
            return self._size or Image.open(io.BytesIO(self.picture(photo))).size
        except OSError:  # A corrupt file is served too, to test the crawler.
            return 1, 1

    def list_renditions(self, photo: int) -> Renditions:
        return _compute_renditions(*self.get_size(photo))

    def render_image(self, photo: int, size: tuple[int, int]) -> bytes:
        """The original bytes if the image has this size, else a resized JPEG."""
        original = self.picture(photo)
        return original if size == self.get_size(photo) else _resize_image(original, size)


def compute_secret(photo: int) -> str:
    return f"{photo * 2654435761 % 16**10:010x}"


@lru_cache(maxsize=4096)
def _compute_renditions(width: int, height: int) -> Renditions:
    """Only the squares are enlarged; larger sizes are absent."""
    sizes = {name: (suffix, (edge, edge)) for name, (suffix, edge) in _SQUARES.items()}
    for name, (suffix, edge) in _SCALED.items():
        scale = min(1, edge / max(width, height))
        sizes[name] = suffix, (max(1, round(width * scale)), max(1, round(height * scale)))
        if scale == 1:
            break
    return sizes | {"o": ("_o", (width, height))}


@lru_cache(maxsize=1024)
def _resize_image(data: bytes, size: tuple[int, int]) -> bytes:
    image = Image.open(io.BytesIO(data)).convert("RGB")
    return encode_jpeg(ImageOps.fit(image, size))


def encode_jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=92, subsampling=0 if image.width < 100 else 2)
    return buffer.getvalue()
