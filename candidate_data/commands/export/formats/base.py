from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from candidate_data.dataset import Snapshot
from candidate_data.errors import InputError

PROVENANCE = ("keywords", "source", "source_id", "url", "page_url", "owner", "title", "license")


class FormatWriter:
    """Writes the content of one export, and describes its format to the metadata files."""

    # For the dataset card. `data_files` is a glob pattern, as a YAML scalar.
    data_files = "manifest.parquet"
    loading_code = 'rows = pandas.read_parquet("manifest.parquet")'
    card_note = ""
    media_types: tuple[tuple[str, str], ...] = ()  # (file suffix, type), for the Croissant file.
    checksum_glob = "**/*"  # The files that are hashed for SHA256SUMS after `write_content`.

    def __init__(
        self, snapshot: Snapshot, rows: pa.Table, class_names: list[str], image_size: int | None
    ) -> None:
        self.snapshot, self.rows, self.class_names = snapshot, rows, class_names
        self.image_size = image_size
        self.prepare_export()

    def prepare_export(self) -> None:
        """Validate or reorder `rows` and set attributes, before any file is written."""

    def write_content(self, directory: Path) -> None:
        """Stream `rows` into `directory`, in order. The same rows must give the same bytes."""

    def get_class_directories(self) -> dict[str, str]:
        """The subdirectory of each class, if the format has one file for each row."""
        return {}

    def encode_labels(self, rows: pa.Table) -> np.ndarray:
        """The index in `class_names` of each row's label."""
        class_names = pa.array(self.class_names, rows["label"].type)
        return pc.index_in(rows["label"], class_names).to_numpy().astype(np.int64)

    def require_safe_ids(self) -> None:
        """Ids from an imported manifest are untrusted, and may contain path separators."""
        ids = self.rows["id"]
        if unsafe := ids.filter(pc.invert(pc.match_substring_regex(ids, r"^[\w-]{1,80}$"))):
            raise InputError(f"Id {unsafe[0].as_py()!r} cannot name a file. Use another --format.")
