import io
import json
import tarfile
from collections.abc import Iterator
from pathlib import Path

from candidate_data.commands.export.batches import FileBatch, iter_shards
from candidate_data.commands.export.formats.base import PROVENANCE, FormatWriter


class Writer(FormatWriter):
    data_files = "train-*.tar"
    loading_code = (
        'rows = webdataset.WebDataset(sorted(glob.glob("train-*.tar")), shardshuffle=100)'
        '.decode("pil")'
    )
    media_types = ((".tar", "application/x-tar"),)

    def prepare_export(self) -> None:
        self.require_safe_ids()
        self.rows = self.rows.sort_by("id")  # Shards are read sequentially, so classes are mixed.

    def write_content(self, directory: Path) -> None:
        for index, shard in enumerate(iter_shards(self.snapshot, self.rows)):
            with tarfile.open(directory / f"train-{index:06d}.tar", "w") as archive:
                for batch in shard:
                    for name, content in self._iter_members(batch):
                        member = tarfile.TarInfo(name)  # Its mtime is 0.
                        member.size = len(content)
                        archive.addfile(member, io.BytesIO(content))
                    archive.getmembers().clear()  # A shard of texts has millions of headers.

    def _iter_members(self, batch: FileBatch) -> Iterator[tuple[str, bytes]]:
        labels = self.encode_labels(batch.rows)
        for index, record in enumerate(batch.rows.select(["label", "id", *PROVENANCE]).to_pylist()):
            yield batch.file_names[index], batch.contents[index]
            yield f"{record['id']}.cls", b"%d" % labels[index]
            yield f"{record['id']}.json", json.dumps(record).encode()
