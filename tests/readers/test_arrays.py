import hashlib
import io
import os
import pickle
import random
import tarfile
import threading
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

from candidate_data import CandidateDataError, Dataset, InputError, import_
from candidate_data.readers import Source
from candidate_data.readers.known import SHA256
from candidate_data.settings import SourceOptions
from tests.samples import make_image, read_column

PIXELS = np.stack([make_image(seed) for seed in range(3)])
PLANAR = PIXELS.transpose(0, 3, 1, 2).reshape(3, 3072)


def import_pixels(source, **options):
    import_(Dataset("d"), source, **options)
    return np.stack([Dataset("d").image(id) for id in Dataset("d").to_pandas()["id"]])


@pytest.mark.parametrize(
    "images",
    [PIXELS, PIXELS / 255, PIXELS * 1.0, PIXELS.transpose(0, 3, 1, 2), PLANAR, PIXELS.copy("F")],
)
def test_array_layouts(images):
    np.savez_compressed("a.npz", x=images, y=[[3], [5], [3]])
    assert np.array_equal(import_pixels("a.npz", classes="cifar10"), PIXELS)
    assert list(read_column(Dataset("d"), "label").values()) == ["cat", "dog", "cat"]


def test_the_papers_candidate_file_gives_its_training_split():
    np.savez("c.npz", X_train=PIXELS[:2], y_train=[0, 1], X_test=PIXELS[2:], y_test=[1])
    assert np.array_equal(import_pixels("c.npz"), PIXELS[:2])
    assert Source.from_spec("c.npz", "test", SourceOptions()).read_contents().item_count == 1
    assert import_(Dataset("e"), "c.npz#split=test").kept == 1


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": PIXELS, "labels": [1, 2]}, "2 labels for 3 images"),
        ({"images": PIXELS, "labels": np.array(["a", 1, None], object)}, "pickled"),
        ({"images": PIXELS * 1j}, "complex128 values"),
        ({"images": np.zeros((3, 7), np.uint8)}, "shape"),
        ({"weights": PIXELS}, "holds weights"),
    ],
)
def test_unusable_arrays_are_refused(arrays, message):
    np.savez("a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        import_(Dataset("d"), "a.npz")


def write_archive(files, name="cifar.tar.gz"):
    with tarfile.open(name, "w:gz" if name.endswith("gz") else "w") as archive:
        for file, content in files.items():
            member = tarfile.TarInfo(f"cifar/{file}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return name


def make_python_batch(protocol=2):
    names = [b"tabby_cat_s_000148.png", b"camion_s_000001.png", b"tabby_cat_s_000002.png"]
    return pickle.dumps(
        {b"data": PLANAR.copy(), b"labels": [3, 9, 3], b"filenames": names}, protocol
    )


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_cifar_python_archive_keeps_its_keywords(protocol):
    archive = write_archive({"data_batch_1": make_python_batch(protocol), "test_batch": b"unread"})
    assert np.array_equal(import_pixels(archive), PIXELS)
    assert read_column(Dataset("d"), "keywords")["1"] == ["camion"]
    assert list(read_column(Dataset("d"), "label").values()) == ["cat", "truck", "cat"]


def test_cifar100_binary_directory():
    Path("c").mkdir()
    labels = np.array([[9, 1], [9, 0], [9, 1]], np.uint8)
    Path("c/train.bin").write_bytes(np.hstack([labels, PLANAR]).tobytes())
    Path("c/fine_label_names.txt").write_text("apple\nbear\n\n")
    assert np.array_equal(import_pixels("c"), PIXELS)
    assert list(read_column(Dataset("d"), "label").values()) == ["bear", "apple", "bear"]


def test_pickle_cannot_run_code():
    class UnsafeObject:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    with pytest.raises(InputError, match="asks to run"):
        import_(Dataset("d"), write_archive({"data_batch_1": pickle.dumps(UnsafeObject())}))
    assert not Path("ran").exists()


def test_damaged_archives_give_rows_or_a_message():
    rng, batch, rejected_count = random.Random(0), make_python_batch(4), 0
    for _ in range(300):
        damaged = bytearray(batch)
        damaged[rng.choice([*range(200), *range(-200, 0)])] = rng.randrange(256)
        source = Source.from_spec(
            write_archive({"data_batch_1": damaged}, "c.tar"), "train", SourceOptions()
        )
        rejected_count += 1
        with suppress(InputError):
            assert len(list(source.read_contents().iter_items())) == 3
            rejected_count -= 1
    assert rejected_count > 100


@pytest.fixture
def mirror(tmp_path):
    directory = tmp_path / "mirror"
    directory.mkdir()
    np.save(directory / "cifar10.1_v6_data.npy", PIXELS)
    np.save(directory / "cifar10.1_v6_labels.npy", np.array([0, 8, 8], "<i4"))
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)
    )
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    settings = f'[sources]\nmirror = "http://127.0.0.1:{server.server_port}"\n'
    Path("candidate-data.toml").write_text(settings)
    yield directory
    server.shutdown()


def test_known_name_is_checksummed_and_downloaded_once(mirror):
    with pytest.raises(CandidateDataError, match="does not have the checksum"):
        import_(Dataset("d"), "cifar10.1")
    with Path("candidate-data.toml").open("a") as settings:
        settings.write("[sources.checksums]\n")
        for file in mirror.iterdir():
            settings.write(f'"{file.name}" = "{hashlib.sha256(file.read_bytes()).hexdigest()}"\n')
    assert np.array_equal(import_pixels("cifar10.1"), PIXELS)
    for file in mirror.iterdir():
        file.unlink()
    import_(Dataset("again"), "cifar10.1")
    assert list(read_column(Dataset("again"), "label").values()) == ["airplane", "ship", "ship"]


def test_failed_download_names_the_file_its_url_and_its_cache_path(mirror, cli, tmp_path):
    message = cli("import", "cifar100-test", expect=1).stderr
    assert "http://127.0.0.1:" in message
    assert str(tmp_path / "download-cache" / "cifar-100-python.tar.gz") in message


def test_published_checksum_fits_the_real_label_file(real_data):
    file = real_data / "cifar10.1_v6_labels.npy"
    assert hashlib.sha256(file.read_bytes()).hexdigest() == SHA256[file.name]
    Path(file.name).write_bytes(file.read_bytes())
    np.save("cifar10.1_v6_data.npy", np.zeros((2000, 2, 2, 3), np.uint8))
    import_(Dataset("d"), "cifar10.1_v6_data.npy", classes="cifar10")
    assert set(Dataset("d").to_pandas()["label"].value_counts()) == {200}


def test_text_label_that_class_names_lacks_is_kept():
    labels = ["cat", "zebra"]
    np.savez("a.npz", images=[make_image(0), make_image(1)], labels=labels, class_names=["cat"])
    import_(Dataset("d"), "a.npz")
    assert list(Dataset("d").to_pandas()["label"]) == labels


@pytest.mark.parametrize(
    "convert", [lambda p: p * np.uint16(257), lambda p: p * np.int32(16), lambda p: p / 127.5 - 1]
)
def test_deep_arrays_keep_the_relative_brightness_of_their_images(convert):
    expected = np.stack([PIXELS[0], PIXELS[1] // 8])
    np.save("a.npy", convert(expected))
    assert np.array_equal(import_pixels("a.npy"), expected)


def test_an_image_of_an_array_without_a_nominal_range_does_not_depend_on_other_rows():
    values = PIXELS * np.float32([4, 8, 16])[:, None, None, None] - 1000
    values[0, 0, 0] = np.nan
    np.save("a.npy", values)
    for actual, expected in zip(import_pixels("a.npy"), PIXELS, strict=True):
        assert np.ptp(actual) == 255
        assert np.corrcoef(np.ravel(actual[1:]), expected[1:].ravel())[0, 1] > 0.999
    np.save("a.npy", values[:2])
    assert import_(Dataset("d"), "a.npy").known == 2
