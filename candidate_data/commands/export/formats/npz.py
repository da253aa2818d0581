import zipfile
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from candidate_data.commands.export.batches import iter_batches
from candidate_data.commands.export.formats.base import FormatWriter
from candidate_data.errors import InputError
from candidate_data.images import decode_image, decode_thumbnail

MAX_DEFAULT_PX = 256


class Writer(FormatWriter):
    loading_code = 'arrays = numpy.load("data.npz")  # images, labels, class_names, ids'
    media_types = ((".npz", "application/zip"),)

    def prepare_export(self) -> None:
        """Set `image_size` to the side of the squares, or to None if no image is resized."""
        if self.snapshot.kind == "text":
            raise InputError("--format npz holds images only. Export text in another --format.")
        shapes = self.rows.group_by(["width", "height"]).aggregate([]).to_pylist()
        size = self.image_size
        if len(shapes) == 1 and (size is None or shapes == [{"width": size, "height": size}]):
            self.image_size = None
        elif size is None:
            short_sides = pc.min_element_wise(self.rows["width"], self.rows["height"]).to_numpy()
            self.image_size = min(int(np.median(short_sides)), MAX_DEFAULT_PX)

    def write_content(self, directory: Path) -> None:
        rows = self.rows
        height, width = (self.image_size or rows[side][0].as_py() for side in ("height", "width"))

        def decode_pixels(data: bytes) -> bytes:
            image = decode_thumbnail(data, width) if width == height else decode_image(data)
            return image.tobytes()

        arrays = {
            "labels": self.encode_labels(rows),
            "class_names": np.array(self.class_names, str),
            "ids": np.array(rows["id"].to_pylist(), str),
        }
        header = {"descr": "|u1", "fortran_order": False, "shape": (len(rows), height, width, 3)}
        with zipfile.ZipFile(directory / "data.npz", "w") as archive:
            with archive.open(zipfile.ZipInfo("images.npy"), "w", force_zip64=True) as file:
                np.lib.format.write_array_header_1_0(file, header)
                for _, images in iter_batches(self.snapshot, rows, decode_pixels):
                    file.write(b"".join(images))
            for name, array in arrays.items():
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as file:
                    np.save(file, array)
