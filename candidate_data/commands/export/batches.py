"""An export's rows and their content, in batches of bounded size."""

from collections.abc import Callable, Iterator
from itertools import groupby, pairwise
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from candidate_data.dataset import Snapshot
from candidate_data.images import map_images, to_portable_file
from candidate_data.progress import track_progress

Content = TypeVar("Content")
SHARD_BYTES = 400 * 10**6
BATCH_BYTES = 32 * 2**20  # Of pixels or text.
MIN_BATCH_ROWS, MAX_BATCH_ROWS = 8, 2048


class FileBatch(NamedTuple):
    """Consecutive rows, each with its JPEG, PNG or UTF-8 text file."""

    rows: pa.Table
    file_names: list[str]
    contents: list[bytes]
    shard_index: int


def iter_batches(
    snapshot: Snapshot, rows: pa.Table, convert: Callable[[bytes], Content]
) -> Iterator[tuple[pa.Table, list[Content]]]:
    """Consecutive rows, with `convert` of each one's stored image or UTF-8 text."""
    if snapshot.kind == "image":
        blobs = snapshot.get_blobs(rows).verify_shards()
        sizes = 3 * rows["width"].to_numpy().astype(np.int64) * rows["height"].to_numpy()
    else:
        blobs, sizes = None, pc.binary_length(rows["text"]).to_numpy()
    sizes = sizes.clip(BATCH_BYTES // MAX_BATCH_ROWS, BATCH_BYTES // MIN_BATCH_ROWS)
    starts = np.flatnonzero(np.diff(sizes.cumsum() // BATCH_BYTES, prepend=-1)).tolist()
    with track_progress("Exporting", len(rows)) as bar:
        for start, stop in pairwise([*starts, len(rows)]):
            batch = rows[start:stop]
            if blobs is None:
                yield batch, [convert(text.encode()) for text in batch["text"].to_pylist()]
            else:
                yield batch, map_images(convert, blobs[start:stop])
            bar.advance(len(batch))


def iter_file_batches(snapshot: Snapshot, rows: pa.Table) -> Iterator[FileBatch]:
    convert = to_portable_file if snapshot.kind == "image" else lambda text: (text, "txt")
    written_bytes = 0
    for batch, files in iter_batches(snapshot, rows, convert):
        ids, contents = batch["id"].to_pylist(), [content for content, _ in files]
        names = [f"{id}.{extension}" for id, (_, extension) in zip(ids, files, strict=True)]
        yield FileBatch(batch, names, contents, written_bytes // SHARD_BYTES)
        written_bytes += sum(map(len, contents))


def iter_shards(snapshot: Snapshot, rows: pa.Table) -> Iterator[Iterator[FileBatch]]:
    batches = iter_file_batches(snapshot, rows)
    return (shard for _, shard in groupby(batches, lambda batch: batch.shard_index))
