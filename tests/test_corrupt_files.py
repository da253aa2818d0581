"""A corrupt input file gives a result or an `InputError`, never another exception."""

from pathlib import Path
from random import Random

import pytest

import candidate_data as api
from candidate_data.classes import load_classes
from candidate_data.commands.extract.records import read_known_duplicates
from candidate_data.readers.tiny_images import TinyImages


def corrupt_bytes(data, random):
    offset = random.randrange(len(data))
    noise = random.choice(
        [b"", b"\0", b'"', b"\xff", b"\n", b"[", b",", b"9" * 30, random.randbytes(3)]
    )
    return data[:offset] + noise + data[offset + random.choice([0, 1, 9, 10**6]) :]


@pytest.mark.parametrize(
    ("name", "content", "read"),
    [
        (
            "a.toml",
            b'size = 32\nsince = 2015-01-01\n[classes]\ncat = ["tabby", "puss"]',
            load_classes,
        ),
        ("a.csv", b'class,keyword\ncat,"tabby, puss"\ndog,pug\nn01440764,\n', load_classes),
        (
            "similar.json",
            b'{"1000.png": ["12.png", "7.png"], "1001.png": []}',
            read_known_duplicates,
        ),
        (
            "tiny_metadata.bin",
            b"".join(word.ljust(768) for word in (b"ant", b"cat", b"cat", b"dog")),
            lambda path: TinyImages(path.parent).find_blocks({"cat", "eel"}),
        ),
    ],
    ids=["toml", "csv", "duplicates", "metadata"],
)
def test_corrupt_files_parse_or_raise_input_error(name, content, read):
    Path("tiny_images.bin").write_bytes(bytes(2 * 3072))
    random, error_count = Random(name), 0
    for _ in range(300):
        Path(name).write_bytes(corrupt_bytes(corrupt_bytes(content, random) or b" ", random))
        try:
            read(Path(name))
        except api.InputError:
            error_count += 1
    assert 0 < error_count < 300
