"""A user's own copy of 80 Million Tiny Images, read block by block."""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from candidate_data.errors import InputError
from candidate_data.progress import track_progress

PIXELS_FILE, INDEX_FILE, METADATA_FILE = "tiny_images.bin", "tiny_index.mat", "tiny_metadata.bin"
RECORD_BYTES = 3072
METADATA_BYTES = 768
KEYWORD_BYTES = 80
CHUNK_RECORDS = 4096

Block = tuple[str, range]


class TinyImages:
    def __init__(self, directory: Path) -> None:
        self.directory = directory.parent if directory.name == PIXELS_FILE else directory
        self._pixels = self.directory / PIXELS_FILE
        self._index, self._metadata = self.directory / INDEX_FILE, self.directory / METADATA_FILE
        if not self._pixels.is_file() or not (self._index.is_file() or self._metadata.is_file()):
            raise InputError(
                f"{self.directory} must hold {PIXELS_FILE}, and {INDEX_FILE} or {METADATA_FILE}. "
                "The set was withdrawn, and is never downloaded: name your own copy's directory."
            )

    def find_blocks(self, words: Collection[str]) -> list[Block]:
        """The record range of each of `words` that the set has."""
        has_index = self._index.is_file()
        blocks = _read_index_blocks(self._index, words) if has_index else []
        if self._metadata.is_file():
            with self._metadata.open("rb", buffering=0) as file:
                metadata = _Metadata(file.fileno())
                if not has_index:
                    blocks = list(metadata.find_blocks(words).items())
                for word, block in blocks if has_index else ():
                    if {metadata[block[0]], metadata[block[-1]]} - {word, ""}:
                        raise InputError(
                            f"{INDEX_FILE} and {METADATA_FILE} disagree about {word!r}, so labels "
                            f"could be wrong. Move the damaged one out of {self.directory}."
                        )
        record_count = self._pixels.stat().st_size // RECORD_BYTES
        for word, block in blocks:
            if block.stop > record_count:
                raise InputError(
                    f"{self._pixels} is truncated: it has {record_count:,} records, and {word!r} "
                    f"ends at {block.stop:,}. Copy it again."
                )
        return blocks

    def read_block(self, block: range) -> Iterator[tuple[int, np.ndarray]]:
        """Each record's number and its (32, 32, 3) pixels."""
        for start in block[::CHUNK_RECORDS]:
            count = min(CHUNK_RECORDS, block.stop - start)
            offset = start * RECORD_BYTES
            raw = np.fromfile(self._pixels, np.uint8, count * RECORD_BYTES, offset=offset)
            # MATLAB's order: channel, column, row. One transpose of all axes is five times slower.
            planes = raw.reshape(count, 3, 32, 32).transpose(1, 0, 3, 2)
            pixels = np.stack(list(planes), axis=-1, out=np.empty((count, 32, 32, 3), np.uint8))
            yield from enumerate(pixels, start)


def _read_index_blocks(path: Path, requested: Collection[str]) -> list[Block]:
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    try:
        index = loadmat(path, variable_names=("word", "num_imgs"), squeeze_me=True)
        sizes = np.ravel(index["num_imgs"]).astype(np.int64)
        words = [str(word).strip().lower() for word in np.ravel(index["word"])]
        ends = zip(words, sizes.tolist(), np.cumsum(sizes).tolist(), strict=True)
        return [(word, range(end - n, end)) for word, n, end in ends if word in requested and n]
    except (MatReadError, KeyError, ValueError, TypeError, IndexError, OSError):
        raise InputError(
            f"{path} is damaged. Copy it again, or move it away to use {METADATA_FILE} instead."
        ) from None


class _Metadata:
    """Each record's keyword, as a sequence; "" where a partial copy has a hole."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._record_count = os.fstat(descriptor).st_size // METADATA_BYTES

    def __len__(self) -> int:
        return self._record_count

    def __getitem__(self, record: int) -> str:
        os.lseek(self._descriptor, record * METADATA_BYTES, os.SEEK_SET)
        return os.read(self._descriptor, KEYWORD_BYTES).strip(b" \0").decode("latin-1").lower()

    def find_blocks(self, words: Collection[str]) -> dict[str, range]:
        """By bisection. The order is only known to be nearly ASCII, so a miss proves nothing."""
        blocks = {}
        for word in words:
            start = bisect_left(self, word)
            if self[start] == word:
                blocks[word] = range(start, self._find_block_end(start))
        if missing := set(words) - set(blocks):
            with track_progress("Looking for keywords", len(self)) as bar:
                for word, block in self._iter_blocks():
                    bar.advance(len(block))
                    if word in missing:
                        blocks[word] = block
                        missing.remove(word)
                    if not missing:
                        break
        return blocks

    def _iter_blocks(self) -> Iterator[Block]:
        start = 0
        while start < len(self):
            word = self[start]
            end = self._find_block_end(start) if word else self._find_hole_end(start)
            yield word, range(start, end)
            start = end

    def _find_block_end(self, start: int) -> int:
        word, step = self[start], 1
        while self[start + step] == word:
            step *= 2
        ahead = range(start + step // 2, start + step)
        return ahead.start + bisect_right(ahead, False, key=lambda record: self[record] != word)

    def _find_hole_end(self, start: int) -> int:
        if not hasattr(os, "SEEK_DATA"):
            return start + 1
        try:
            data = os.lseek(self._descriptor, (start + 1) * METADATA_BYTES, os.SEEK_DATA)
        except OSError:  # Nothing but a hole is left.
            return len(self)
        return data // METADATA_BYTES
