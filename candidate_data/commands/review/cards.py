"""The review page's row cards, indexed by content hash."""

from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow as pa

from candidate_data.dataset import Snapshot
from candidate_data.dataset.columns import equals
from candidate_data.dataset.shards import Blobs
from candidate_data.errors import InputError

Card = dict[str, Any]


class ContentIndex:
    """One kept row for each content hash of `snapshot`. `side` is its segment in image URLs."""

    def __init__(self, snapshot: Snapshot, side: str) -> None:
        self.snapshot = snapshot
        self.side = side
        columns = ["content_sha256", "source_id", "collected_class", "text", "shard", "slot"]
        rows = snapshot.table.select(columns).filter(equals(snapshot.stored["state"], "kept"))
        hashes = rows["content_sha256"].to_pandas()
        is_first = ~hashes.duplicated().to_numpy()
        self.rows: pa.Table = rows.filter(is_first).combine_chunks()
        self._hashes = pd.Index(hashes[is_first], dtype=object)

    def __contains__(self, sha256: str) -> bool:
        return sha256 in self._hashes

    @cached_property
    def _blobs(self) -> Blobs:
        return self.snapshot.get_blobs(self.rows)

    def read_blob(self, sha256: str) -> bytes:
        return self._blobs[self._get_row_index(sha256)]

    def build_card(self, sha256: str) -> Card:
        index = self._get_row_index(sha256)
        text = self.rows["text"][index].as_py()
        return {
            "name": self.rows["source_id"][index].as_py(),
            "label": self.rows["collected_class"][index].as_py(),
            "text": text,
            "image": f"images/{self.side}/{sha256}" if text is None else None,
        }

    def _get_row_index(self, sha256: str) -> int:
        if sha256 not in self:
            raise InputError(f"No kept row has content hash {sha256}. Reload the page.")
        return self._hashes.get_loc(sha256)
