import hashlib
import re
import unicodedata
from pathlib import Path

import pyarrow.compute as pc

from candidate_data.commands.export.batches import iter_file_batches
from candidate_data.commands.export.formats.base import FormatWriter
from candidate_data.dataset.export_metadata import CHECKSUMS_FILE

# The export's own files, and the device names of Windows.
_RESERVED_NAME = re.compile(
    r"manifest\.parquet|history\.zip|readme\.md|croissant\.json|sha256sums"
    r"|(con|prn|aux|nul|com\d|lpt\d)(\..*)?"
)
_UNSAFE_CHARACTER = re.compile(r"[^\w .,'()+=&-]|^[. ]|[. ]$|^_(?=_)")
_IMAGE_FOLDER = 'rows = torchvision.datasets.ImageFolder("path/to/this/folder")'


class Writer(FormatWriter):
    data_files = '"*/*"'
    checksum_glob = "*"  # Rows are hashed while written: reading a million files again is slow.

    def prepare_export(self) -> None:
        self.require_safe_ids()
        self.media_types = ((".txt", "text/plain"),)
        if self.snapshot.kind == "image":
            self.media_types = ((".jpg", "image/jpeg"), (".png", "image/png"))
            self.loading_code = f"{_IMAGE_FOLDER}  # numbers the classes itself"

    def get_class_directories(self) -> dict[str, str]:
        """Names that are not hidden, and are distinct on a case-insensitive file system."""
        names: dict[str, str] = {}
        folded_names: set[str] = set()
        for index, class_name in enumerate(self.class_names):
            name = class_name.encode()[:80].decode(errors="ignore")
            name = _UNSAFE_CHARACTER.sub(lambda match: _percent_encode(match[0]), name)
            if _RESERVED_NAME.fullmatch(name.lower()):
                name = _percent_encode(name[0]) + name[1:]
            folded = unicodedata.normalize("NFKC", name).casefold()
            names[class_name] = f"{name}~{index}" if folded in folded_names else name
            folded_names.add(folded)
        return names

    def write_content(self, directory: Path) -> None:
        class_directories = self.get_class_directories()
        for label in pc.unique(self.rows["label"]).to_pylist():  # ImageFolder rejects empty ones.
            (directory / class_directories[label]).mkdir()
        with (directory / CHECKSUMS_FILE).open("ab") as checksums:
            for rows, file_names, contents, _ in iter_file_batches(self.snapshot, self.rows):
                labels = rows["label"].to_pylist()
                for label, file_name, content in zip(labels, file_names, contents, strict=True):
                    path = f"{class_directories[label]}/{file_name}"
                    (directory / path).write_bytes(content)
                    checksums.write(f"{hashlib.sha256(content).hexdigest()}  {path}\n".encode())


def _percent_encode(character: str) -> str:
    return "".join(f"%{byte:02X}" for byte in character.encode())
