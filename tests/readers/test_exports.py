from pathlib import Path

import numpy as np
import pytest

import candidate_data as cd
from candidate_data.errors import InputError
from tests.photos import draw_photos


def export_photos(export_format):
    np.savez("a.npz", images=draw_photos(range(2)), labels=["cat", "dog"])
    cd.import_(source := cd.Dataset("source"), "a.npz")
    cd.export(source, "out", format=export_format)


@pytest.mark.parametrize(
    ("export_format", "pattern"),
    [
        ("folder", "dog/*"),
        ("hf", "data/*"),
        ("webdataset", "*.tar"),
        ("npz", "data.npz"),
        ("manifest", "history.zip"),
    ],
)
def test_a_damaged_export_is_refused_before_anything_is_stored(export_format, pattern):
    export_photos(export_format)
    (path,) = Path("out").glob(pattern)
    path.write_bytes(path.read_bytes() + b"\0")
    with pytest.raises(InputError, match=f"{path.name} does not match"):
        cd.import_(cd.Dataset("d"), "out")
    path.unlink()
    with pytest.raises(InputError, match=f"{path.name} is missing"):
        cd.import_(cd.Dataset("d"), "out")
    assert not cd.Dataset("d").exists


def test_the_dataset_card_may_be_edited_but_checksums_are_required():
    export_photos("folder")
    Path("out/README.md").write_text("Edited")
    assert cd.import_(cd.Dataset("d"), "out").kept == 2
    Path("out/SHA256SUMS").unlink()
    with pytest.raises(InputError, match="no SHA256SUMS"):
        cd.import_(cd.Dataset("e"), "out")
