import json
import os
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

import candidate_data as api
from tests.commands.crawl.crawls import write_class_file

RECORD_COUNT = 79_302_017
BLOCKS = {
    "aardvark": 3,
    "filler": 40_000_000,
    "tabby_cat": 5,
    "tomcat": 4,
    "unused": None,
    "zebra": 2,
}
CLASS_KEYWORDS = {"cat": ["Tabby cat", "tomcat"], "other": ["aardvark", "zebra"]}


def make_pixels(record):
    return np.random.default_rng(record).integers(0, 256, (32, 32, 3), np.uint8)


def write_tiny_images(blocks=BLOCKS, records=RECORD_COUNT, index=True, metadata=False):
    """Sparse files in which only the small blocks are written. Returns keyword -> records."""
    rest = records - sum(filter(None, blocks.values()))
    sizes = [size or rest for size in blocks.values()]
    ends = np.cumsum(sizes).tolist()
    small = {
        w: range(end - n, end) for w, n, end in zip(blocks, sizes, ends, strict=True) if n < 99
    }
    Path("tiny").mkdir()
    with Path("tiny/tiny_images.bin").open("wb") as file:
        file.truncate(records * 3072)
        for record in (record for block in small.values() for record in block):
            raw = np.empty(3072, np.uint8)
            row, column, channel = np.indices((32, 32, 3))
            raw[row + 32 * column + 1024 * channel] = make_pixels(record)
            file.seek(record * 3072)
            file.write(raw.tobytes())
    if index:
        savemat(
            "tiny/tiny_index.mat",
            {"word": np.array(list(blocks), object), "num_imgs": np.array(sizes, float)},
        )
    if metadata:
        with Path("tiny/tiny_metadata.bin").open("wb") as file:
            file.truncate(records * 768)
            for word, block in small.items():
                file.seek(block.start * 768)
                file.write(
                    (word.ljust(80) + f"{word}_s_000001.png").ljust(768).encode() * len(block)
                )
    return small


def run_extract(**options):
    return api.extract(
        api.Dataset("data"), "tiny", **{"classes": write_class_file(**CLASS_KEYWORDS)} | options
    )


@pytest.mark.parametrize(("index", "metadata"), [(True, False), (False, True), (True, True)])
def test_records_are_pixel_exact_in_a_file_of_the_real_size(index, metadata):
    blocks = write_tiny_images(index=index, metadata=metadata)
    assert Path("tiny/tiny_images.bin").stat().st_size == 243_615_796_224
    assert run_extract().classes == {"cat": 9, "other": 5}
    dataset = api.Dataset("data")
    rows = dataset.to_pandas()
    assert rows["source_id"].tolist() == [str(r) for block in blocks.values() for r in block]
    assert rows["source_id"].iloc[-1] == str(RECORD_COUNT - 1)
    assert set(rows["source"]) == {"tiny-images"}
    for row in rows.itertuples():
        assert np.array_equal(dataset.image(row.id), make_pixels(int(row.source_id)))


def test_metadata_out_of_order_is_still_searched():
    write_tiny_images({"zebra": 2, "tomcat": 4, "odd\x1aword": 7, "tabby_cat": 5}, 18, False, True)
    result = run_extract()
    assert (result.classes, result.missing_keywords) == ({"cat": 9, "other": 2}, ["aardvark"])


def test_the_withdrawal_notice_is_logged_once_and_a_rerun_adds_nothing(cli):
    write_tiny_images()
    first = cli("extract", "tiny", "--classes", write_class_file(**CLASS_KEYWORDS))
    again = cli("extract", "--json")
    assert (first.stderr + again.stderr).count("withdrew it") == 1
    assert (again.json["added"], again.json["kept"]) == (0, 14)


def test_known_duplicates_are_rejected_before_and_after_extraction():
    blocks = write_tiny_images()
    before, after, later = blocks["tomcat"][0], blocks["tabby_cat"][1], blocks["zebra"][1]
    Path("tiny/cifar10.1_v6_ti_indices.json").write_text(json.dumps([before]))
    assert run_extract(classes=write_class_file(cat=CLASS_KEYWORDS["cat"])).rejected == {
        "known_duplicate": 1
    }
    Path("similar.json").write_text(
        json.dumps({"1000.png": [f"{after}.png", f"{later}.png"], "1001.png": []})
    )
    api.extract(api.Dataset("data"), known_duplicates="similar.json")
    run_extract()
    rows = api.Dataset("data").to_pandas()
    assert rows["source_id"][~rows["usable"]].astype(int).tolist() == [after, before, later]


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("tiny_images.bin", b"\0" * 9216, "is truncated"),
        ("tiny_index.mat", b"nonsense", "is damaged"),
        ("tiny_metadata.bin", b"other".ljust(768), "disagree about 'aardvark'"),
        ("similar_imgs.json", b'{"a": 1}', "not a list of Tiny Images records"),
    ],
    ids=["pixels", "index", "metadata", "duplicates"],
)
def test_a_damaged_copy_is_named(file, content, message):
    write_tiny_images()
    Path("tiny", file).write_bytes(content)
    with pytest.raises(api.InputError, match=message):
        run_extract()
    assert not Path("data").exists()


def test_a_hole_in_a_partial_copy_is_not_a_black_image():
    hole = write_tiny_images()["tomcat"][1]
    with Path("tiny/tiny_images.bin").open("r+b") as file:
        file.seek(hole * 3072)
        whole = file.read(3072)
        os.pwrite(file.fileno(), bytes(3072), hole * 3072)
        result = run_extract()
        assert (result.kept, result.rejected) == (13, {"missing": 1})
        os.pwrite(file.fileno(), whole, hole * 3072)
    result = run_extract()
    assert (result.added, result.kept, result.rejected) == (1, 14, {})


def test_a_keyword_in_two_spellings_gives_both_blocks():
    write_tiny_images({"Tomcat": 3, "lynx": 2, "tomcat": 4}, 9)
    assert run_extract(classes=write_class_file(cat=["tomcat"])).kept == 7
