import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from candidate_data.images import (
    UnreadableImageError,
    decode_image,
    decode_squares,
    decode_thumbnail,
    decoding,
    from_pixels,
    prepare_image,
    to_portable_file,
)
from tests.images.files import encode_image

pytestmark = pytest.mark.filterwarnings("ignore:Corrupt EXIF|Image size")
ROWS, COLUMNS = np.indices((96, 160))
PIXELS = np.stack([COLUMNS * 1.5, ROWS * 2.5, (ROWS + COLUMNS) * 0.5], axis=2).astype(np.uint8)
IMAGE = Image.fromarray(PIXELS)


def compute_mean_error(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    return np.abs(np.asarray(actual, float) - np.asarray(expected)).mean()


def store_and_decode(data, *options):
    stored = prepare_image(data, *options)
    pixels = np.asarray(decode_image(stored.data))
    assert stored.content_sha256 == from_pixels(pixels).content_sha256
    assert (stored.height, stored.width) == pixels.shape[:2]
    return pixels


@pytest.mark.parametrize(
    ("mode", "file_format", "options"),
    [
        ("RGB", "JPEG", {"progressive": True}),
        ("CMYK", "JPEG", {}),
        ("L", "JPEG", {}),
        ("P", "PNG", {}),
        ("P", "GIF", {"save_all": True, "append_images": [Image.new("P", IMAGE.size)]}),
        ("RGB", "WEBP", {"save_all": True, "append_images": [Image.new("RGB", IMAGE.size)]}),
        ("RGB", "WEBP", {}),
        ("RGB", "HEIF", {}),
        ("RGB", "AVIF", {}),
        ("RGB", "BMP", {}),
        ("CMYK", "TIFF", {}),
    ],
)
def test_each_format_decodes_at_full_and_reduced_size(mode, file_format, options):
    image = IMAGE.convert(mode)
    data, expected = encode_image(image, file_format, **options), image.convert("RGB")
    assert prepare_image(data, 96).data == data
    assert compute_mean_error(store_and_decode(data), expected) < 2.5
    assert compute_mean_error(store_and_decode(data, 72), expected.resize((120, 72))) < 6
    assert (
        compute_mean_error(store_and_decode(data, 72, "crop"), ImageOps.fit(expected, (72, 72))) < 6
    )
    assert (
        compute_mean_error(store_and_decode(data, 32, "crop"), ImageOps.fit(expected, (32, 32)))
        < 2.5
    )
    assert np.array_equal(
        Image.open(io.BytesIO(to_portable_file(data)[0])).convert("RGB"), decode_image(data)
    )


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(file_format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(encode_image(IMAGE, "PNG", exif=exif))))
    data = encode_image(IMAGE, file_format, exif=exif.tobytes())
    assert compute_mean_error(store_and_decode(data), upright) < 2.5
    assert compute_mean_error(store_and_decode(data, 72), ImageOps.cover(upright, (72, 72))) < 2.5


def test_corrupt_metadata_is_ignored():
    assert (
        compute_mean_error(
            store_and_decode(encode_image(IMAGE, "JPEG", exif=b"Exif\0\0MM\0*junk"), 72),
            IMAGE.resize((120, 72)),
        )
        < 2.5
    )


def test_transparency_becomes_white():
    clear = Image.new("RGBA", (4, 4), (255, 0, 0, 0))
    for data in (
        encode_image(clear, "PNG"),
        encode_image(clear.convert("LA"), "PNG"),
        encode_image(Image.new("P", (4, 4)), "GIF", transparency=0),
    ):
        assert store_and_decode(data).min() == 255


@pytest.mark.parametrize(
    ("values", "file_format"),
    [
        (np.uint16([[0, 128 * 257, 65535]]), "PNG"),
        (np.uint16([[0, 128 * 257, 65535]]), "TIFF"),
        (np.float32([[0, 0.5, 1]]), "TIFF"),
        (np.int32([[0, 128, 255]]), "TIFF"),
        (np.uint16([[0, 128, 255]]), "PNG"),
    ],
)
def test_wide_samples_are_scaled_not_clipped(values, file_format):
    assert store_and_decode(encode_image(Image.fromarray(values), file_format))[
        0, :, 0
    ].tolist() == [
        0,
        128,
        255,
    ]


def test_shrinking_does_not_alias():
    stripes = Image.fromarray(np.tile(np.uint8([0, 255]), (700, 500)))
    for file_format in ("PNG", "JPEG"):
        assert store_and_decode(encode_image(stripes, file_format), 256)[:, 4:-4].std() < 4


def build_png_header(width, height):
    chunk = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n\0\0\0\r" + chunk + zlib.crc32(chunk).to_bytes(4) + b"\0\0\0\0IDAT"


@pytest.mark.parametrize("size", [None, 32, 72])
@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "unreadable"),
        (b"<!DOCTYPE html><html></html>", "unreadable"),
        (encode_image(IMAGE, "JPEG")[:-300], "truncated"),
        (encode_image(IMAGE, "JPEG")[:200], "truncated"),
        (encode_image(IMAGE, "JPEG", progressive=True)[:-300], "truncated"),
        (encode_image(IMAGE, "PNG")[:-100], "truncated"),
        (build_png_header(12_000, 11_000), "too_large"),
        (build_png_header(100_000, 100_000), "too_large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_files_are_rejected_with_a_reason(data, reason, size):
    with pytest.raises(UnreadableImageError) as caught:
        prepare_image(data, size)
    assert caught.value.reason == reason


def test_byte_limit_is_checked_before_decoding(monkeypatch):
    monkeypatch.setattr(decoding, "MAX_IMAGE_BYTES", 10)
    with pytest.raises(UnreadableImageError, match="over 10 bytes"):
        prepare_image(encode_image(IMAGE, "PNG"))


def test_corrupt_file_decodes_or_is_rejected():
    random, outcomes = np.random.default_rng(0), set()
    for file_format in ("JPEG", "PNG", "WEBP", "GIF"):
        clean = encode_image(IMAGE, file_format)
        for _ in range(40):
            data = bytearray(clean)
            data[random.integers(min(len(data), 900))] = random.integers(256)
            try:
                outcomes.add(min(store_and_decode(bytes(data), 72).shape[:2]) <= 72)
            except UnreadableImageError:
                outcomes.add("rejected")
    assert outcomes == {True, "rejected"}


@pytest.mark.parametrize("shape", [(1, 1), (32, 32), (5, 64), (64, 2), (65, 3)])
def test_stored_pixels_become_a_valid_png(shape):
    pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    stored = from_pixels(pixels).data
    png, extension = to_portable_file(stored)
    Image.open(io.BytesIO(png)).verify()
    assert extension == "png"
    assert np.array_equal(Image.open(io.BytesIO(png)), pixels)
    assert np.array_equal(decode_image(stored), pixels)
    with pytest.raises(UnreadableImageError):
        decode_image(stored[:-1])


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("size", [32, 80, 96, 120])
def test_a_jpeg_thumbnail_is_the_upright_centre_square(size, mode, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encode_image(IMAGE.convert(mode), "JPEG", quality=95, exif=exif)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")
    expected = ImageOps.fit(upright, (size, size))
    assert compute_mean_error(decode_thumbnail(data, size), expected) <= (
        0 if size == IMAGE.height else 1
    )


def test_squares_are_enlarged_only_to_share_a_size():
    small, large = (encode_image(IMAGE.resize((side + 10, side)), "PNG") for side in (20, 90))
    assert decode_squares([small, small], 64).shape == (2, 20, 20, 3)
    assert decode_squares([large], 64).shape == (1, 64, 64, 3)
    assert decode_squares([small, large], 64).shape == (2, 64, 64, 3)
