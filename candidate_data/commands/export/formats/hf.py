import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from candidate_data.commands.export.batches import FileBatch, iter_shards
from candidate_data.commands.export.formats.base import PROVENANCE, FormatWriter

_PARQUET = {"compression": "zstd", "use_dictionary": False, "write_statistics": ["label", "id"]}


class Writer(FormatWriter):
    data_files = "data/train-*"
    loading_code = 'rows = datasets.load_dataset("path/to/this/folder", split="train")'

    def write_content(self, directory: Path) -> None:
        (directory / "data").mkdir()
        schema, paths = self._build_schema(), []
        for index, shard in enumerate(iter_shards(self.snapshot, self.rows)):
            paths.append(directory / "data" / f"train-{index:05d}")
            with pq.ParquetWriter(paths[-1], schema, **_PARQUET) as writer:
                for batch in shard:
                    writer.write_table(self._build_table(batch, schema))
        for path in paths:
            path.rename(f"{path}-of-{len(paths):05d}.parquet")

    def _build_schema(self) -> pa.Schema:
        features: dict[str, object] = {"label": {"_type": "ClassLabel", "names": self.class_names}}
        types = dict.fromkeys((self.snapshot.kind, "label", "id", *PROVENANCE), pa.string())
        types |= {"label": pa.int64(), "keywords": pa.list_(pa.string())}
        if self.snapshot.kind == "image":
            features["image"] = {"_type": "Image"}
            types["image"] = pa.struct({"bytes": pa.binary(), "path": pa.string()})
        return pa.schema(types, {"huggingface": json.dumps({"info": {"features": features}})})

    def _build_table(self, batch: FileBatch, schema: pa.Schema) -> pa.Table:
        content = pa.array(batch.contents, pa.binary())
        if self.snapshot.kind == "image":
            content = pa.StructArray.from_arrays([content, batch.file_names], ["bytes", "path"])
        metadata = batch.rows.select(["id", *PROVENANCE]).columns
        return pa.table([content, self.encode_labels(batch.rows), *metadata], schema=schema)
