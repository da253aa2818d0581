"""Each file is made from known 8-bit sRGB pixels, which every decode path must return."""

import io

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, ImageOps

import candidate_data as cd
from candidate_data.images import (
    UnreadableImageError,
    decode_image,
    decode_squares,
    decode_thumbnail,
    prepare_image,
    to_portable_file,
)
from tests.images import files
from tests.images.files import draw_icon, encode_image, encode_tiff
from tests.photos import draw_photo

COLOUR = np.asarray(ImageOps.autocontrast(Image.fromarray(draw_photo(0, 96, 80))))
GREY = np.asarray(ImageOps.autocontrast(Image.fromarray(COLOUR).convert("L")))
INFRARED = draw_photo(1, 96, 80)[..., 0]
ROWS, COLUMNS = np.indices((80, 96))
SMOOTH = np.dstack([40 + 2 * COLUMNS, 220 - 2 * ROWS, 40 + ROWS]).astype(np.uint8)


def compute_mean_error(actual, expected):
    expected = np.asarray(Image.fromarray(np.asarray(expected)).convert("RGB"))
    assert np.shape(actual) == expected.shape
    return np.abs(np.asarray(actual, float) - expected).mean()


def assert_decoded_pixels(data, expected, tolerance=0.0):
    assert compute_mean_error(decode_image(data), expected) <= tolerance
    exported = Image.open(io.BytesIO(to_portable_file(data)[0]))
    assert "icc_profile" not in exported.info
    assert np.array_equal(exported.convert("RGB"), decode_image(data))
    image = Image.fromarray(expected)
    for size in (32, 72, 80):
        square = ImageOps.fit(image, (size, size))
        assert compute_mean_error(decode_thumbnail(data, size), square) <= tolerance + 1
        assert (
            compute_mean_error(decode_image(prepare_image(data, size, "crop").data), square)
            <= tolerance + 6
        )
    assert np.array_equal(decode_squares([data], 72)[0], decode_thumbnail(data, 72))


def widen_samples(pixels, bits):
    return np.rint(pixels * ((2**bits - 1) / 255)).astype(np.uint16 if bits <= 16 else np.uint32)


@pytest.mark.parametrize("pixels", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_wide_integers_equal_the_8_bit_original(pixels, bits):
    samples = widen_samples(pixels, bits)
    netpbm_header = b"P%d\n96 80\n65535\n" % (5 if pixels is GREY else 6)
    for data in (
        imagecodecs.png_encode(samples),
        encode_tiff(samples, compression="lzw"),
        encode_tiff(samples.astype(np.int32)),
        encode_tiff(pixels.astype(np.uint16) << (bits - 8)),
        netpbm_header + samples.astype(">u2").tobytes(),
    ):
        assert compute_mean_error(decode_image(data), pixels) == 0
    assert_decoded_pixels(imagecodecs.png_encode(samples), pixels)


@pytest.mark.parametrize("convert", [lambda p: widen_samples(p, 16), lambda p: p / 255, np.float32])
def test_dark_image_equals_the_8_bit_original(convert):
    assert compute_mean_error(decode_image(encode_tiff(convert(COLOUR // 10))), COLOUR // 10) == 0


@pytest.mark.parametrize("pixels", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        (np.int16, -1024, 3071),
        (np.int8, -128, 127),
        (np.uint16, 29_000, 31_000),
        (np.uint32, 0, 2**32 - 1),
        (np.int32, -(2**31), 2**31 - 1),
        (np.float16, -1, 1),
        (np.float32, 0, 2.5),
        (np.float32, -40, -5),
        (np.float64, 1e-9, 3e-9),
    ],
)
def test_any_range_keeps_its_contrast(pixels, dtype, low, high):
    samples = (low + pixels / 255 * (high - low)).astype(dtype)
    photometric = "rgb" if pixels is COLOUR else "minisblack"
    assert (
        compute_mean_error(decode_image(encode_tiff(samples, photometric=photometric)), pixels) < 4
    )


@pytest.mark.parametrize("fill", [np.nan, np.inf, -np.inf, -9999, -3.4e38, 65535])
def test_missing_values_do_not_set_the_range(fill):
    samples = GREY.astype(np.float32) * 4.01
    samples[:20] = fill
    pixels = np.asarray(decode_image(encode_tiff(samples)))
    assert np.unique(pixels[:20]).tolist() == [255 if fill > 0 else 0]
    assert np.corrcoef(pixels[20:, :, 0].ravel(), GREY[20:].ravel())[0, 1] > 0.99
    assert np.ptp(pixels[20:]) > 200


@pytest.mark.parametrize(("value", "expected"), [(np.nan, 0), (0, 0), (-5, 0), (1e30, 255)])
def test_a_constant_image_decodes(value, expected):
    data = encode_tiff(np.full((8, 8), value, np.float32))
    assert np.unique(decode_image(data)).tolist() == [expected]


@pytest.mark.parametrize("pixels", [SMOOTH[..., 0].copy(), SMOOTH], ids=["grey", "colour"])
def test_10_bit_heif_and_avif_keep_their_contrast(pixels):
    heif, mode = io.BytesIO(), "RGB;16" if pixels is SMOOTH else "I;16"
    pillow_heif.from_bytes(mode, (96, 80), widen_samples(pixels, 16).tobytes()).save(
        heif, quality=90
    )
    avif = imagecodecs.avif_encode(widen_samples(pixels, 10), level=90, bitspersample=10, speed=10)
    for data in (heif.getvalue(), bytes(avif)):
        assert compute_mean_error(decode_image(data), pixels) < 3


def test_16_bit_tiff_is_upright_and_not_inverted():
    options = {"photometric": "miniswhite", "extratags": [(0x0112, "H", 1, 6)]}
    data = encode_tiff(widen_samples(255 - GREY, 16), **options)
    assert compute_mean_error(decode_image(data), np.rot90(GREY, -1)) == 0


@pytest.mark.parametrize("extra_sample", ["unspecified", "unassalpha", "assocalpha"])
@pytest.mark.parametrize("bits", [8, 12])
def test_an_infrared_band_is_not_alpha(extra_sample, bits):
    samples = np.dstack([COLOUR, INFRARED])
    samples = samples if bits == 8 else widen_samples(samples, bits)
    assert_decoded_pixels(
        encode_tiff(samples, photometric="rgb", extrasamples=[extra_sample]), COLOUR
    )


@pytest.mark.parametrize("convert", [np.uint8, lambda p: widen_samples(p, 16)])
def test_a_mask_is_alpha(convert):
    samples = convert(np.dstack([COLOUR, 255 * (COLUMNS < 30)]))
    expected = np.where((COLUMNS < 30)[..., None], COLOUR, 255).astype(np.uint8)
    for data in (encode_tiff(samples, photometric="rgb"), imagecodecs.png_encode(samples)):
        assert compute_mean_error(decode_image(data), expected) == 0


@pytest.mark.parametrize("layout", ["contig", "separate", None])
def test_13_bands_give_true_colour(layout):
    bands = np.zeros((80, 96, 13), np.uint16)
    bands[..., [3, 2, 1]] = widen_samples(COLOUR, 12)
    bands = np.moveaxis(bands, 2, 0) if layout == "separate" else bands
    data = encode_tiff(bands, photometric="minisblack", planarconfig=layout, compression="lzw")
    assert compute_mean_error(decode_image(data), COLOUR) == 0


@pytest.mark.parametrize(
    "pages",
    [
        [np.full_like(GREY, 255), GREY, INFRARED],
        [widen_samples(INFRARED // 64, 12), widen_samples(GREY, 12)],
        [GREY[::4, ::4], GREY, GREY[::2, ::2]],
        [GREY, INFRARED],
    ],
    ids=["blank", "dark noise", "thumbnail", "two images"],
)
def test_a_tiff_gives_its_first_full_page_with_content(pages):
    assert_decoded_pixels(encode_tiff(*pages), GREY)


@pytest.mark.parametrize("file_format", ["GIF", "PNG", "WEBP"])
def test_an_animation_gives_its_first_frame_with_content(file_format):
    frames = [Image.fromarray(pixels) for pixels in (GREY, INFRARED)]
    blank = Image.new("L", (96, 80))
    data = encode_image(blank, file_format, save_all=True, append_images=frames, lossless=True)
    assert_decoded_pixels(data, GREY)


def test_tiff_with_a_corrupt_main_page_is_rejected_but_decodes_if_stored():
    data = encode_tiff(GREY[:8, :8], GREY)[:-1000]
    with pytest.raises(UnreadableImageError):
        prepare_image(data)
    assert compute_mean_error(decode_image(data), GREY[:8, :8]) == 0


def test_truncated_16_bit_file_is_rejected():
    samples = widen_samples(COLOUR, 12)
    for data in (encode_tiff(samples), imagecodecs.png_encode(samples)):
        with pytest.raises(UnreadableImageError):
            prepare_image(data[: len(data) // 2])


@pytest.mark.parametrize(("colour", "level"), [("white", 255), ("black", 0)])
@pytest.mark.parametrize(
    ("mode", "file_format"), [("RGBA", "PNG"), ("LA", "PNG"), ("RGBA", "GIF"), ("RGBA", "TIFF")]
)
def test_a_shape_drawn_in_alpha_is_visible(colour, level, mode, file_format):
    icon = Image.new("RGBA", (48, 48), colour)
    icon.putalpha(draw_icon(3).getchannel("A"))
    expected = np.where(np.asarray(icon)[..., 3], level, 255 - level).astype(np.uint8)
    assert (
        compute_mean_error(decode_image(encode_image(icon.convert(mode), file_format)), expected)
        == 0
    )


def test_a_pale_product_and_a_page_with_round_corners_stay_on_white():
    page = np.full((48, 48, 4), 255, np.uint8)
    page[20:24, 8:40, :3], page[:2, :2, 3] = 0, 0
    product = np.array(draw_icon(5, "#e8e8e8"))
    product[..., :3] = np.linspace(220, 244, 48)[:, None]
    for image in (product, draw_icon(5, "#c8c8c8"), page):
        assert decode_image(encode_image(image, "PNG")).getpixel((0, 0)) == (255, 255, 255)


def test_a_light_grey_icon_is_put_on_black():
    image = decode_image(encode_image(draw_icon(5, "#ebebeb"), "PNG"))
    assert (image.getpixel((0, 0)), image.getpixel((24, 24))) == ((0, 0, 0), (235, 235, 235))


@pytest.mark.parametrize("gain", [1.8, 4])
def test_a_saturated_infrared_band_is_not_alpha(gain):
    infrared = (COLOUR[..., 1] * float(gain)).clip(0, 255).astype(np.uint8)
    assert compute_mean_error(decode_image(encode_tiff(np.dstack([COLOUR, infrared]))), COLOUR) == 0


@pytest.mark.parametrize("fills", [(-9999, -3.4e38), (-9999, -9998), (65535, 1e36), (-9999, 1e36)])
def test_two_missing_values_do_not_set_the_range(fills):
    samples = GREY.astype(np.float32) / 255
    samples[:10], samples[10:20] = fills
    assert compute_mean_error(np.asarray(decode_image(encode_tiff(samples)))[20:], GREY[20:]) < 8


def test_13_pages_are_bands_unless_they_are_declared_as_slices():
    bands = np.stack([widen_samples(GREY, 12)] * 13)
    bands[[3, 2, 1]] = np.moveaxis(widen_samples(COLOUR, 12), 2, 0)
    assert_decoded_pixels(encode_tiff(bands), COLOUR)
    assert compute_mean_error(decode_image(encode_tiff(bands, metadata={"axes": "ZYX"})), GREY) == 0


def test_an_unused_alpha_channel_is_ignored():
    data = encode_image(np.dstack([COLOUR, np.zeros_like(GREY)]), "PNG")
    assert compute_mean_error(decode_image(data), COLOUR) == 0


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize(
    "space", [(files.ADOBE_RGB, 2.2), (files.DISPLAY_P3, 2.2), (files.PROPHOTO, 1.8)]
)
def test_an_rgb_profile_is_applied(space, file_format):
    stored = files.convert_from_srgb(SMOOTH, *space)
    assert compute_mean_error(stored, SMOOTH) > 6
    profile = files.build_rgb_profile(*space)
    data = (
        encode_image(stored, file_format, icc_profile=profile, quality=98)
        if file_format != "TIFF"
        else encode_tiff(widen_samples(stored, 16), iccprofile=profile)
    )
    assert_decoded_pixels(data, SMOOTH, tolerance=3)


def test_grey_and_cmyk_profiles_are_applied():
    expected = SMOOTH[..., 0].copy()
    linear = files.to_linear(expected)
    stored = np.rint(255 * linear).astype(np.uint8)
    data = encode_image(stored, "JPEG", icc_profile=files.build_grey_profile(1), quality=98)
    assert_decoded_pixels(data, expected, tolerance=2)

    inks = np.zeros((80, 96, 4), np.uint8)
    inks[..., 0] = np.rint(255 * (1 - (1.16 * np.cbrt(linear) - 0.16)))
    image = Image.frombytes("CMYK", (96, 80), inks.tobytes())
    data = encode_image(image, "JPEG", icc_profile=files.build_cmyk_profile(), quality=98)
    assert_decoded_pixels(data, expected, tolerance=2)


@pytest.mark.parametrize(
    "profile",
    [
        ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(),
        files.build_rgb_profile(files.PROPHOTO, 1.8)[:150],
        files.build_grey_profile(1),
    ],
    ids=["sRGB", "truncated", "other colour space"],
)
def test_a_profile_without_effect_leaves_the_file_as_it_is(profile):
    data = encode_image(COLOUR, "PNG", icc_profile=profile)
    assert compute_mean_error(decode_image(data), COLOUR) == 0
    assert to_portable_file(data)[0] == data


def test_a_png_with_a_large_profile_is_kept_and_exported_without_it():
    assert_decoded_pixels(encode_image(COLOUR, "PNG", icc_profile=bytes(range(256)) * 6000), COLOUR)


def test_dedup_finds_converted_copies_and_separates_icons(tmp_path):
    originals = [draw_photo(seed, 64, 64) for seed in range(4)]
    space = files.PROPHOTO, 1.8
    wide = [files.convert_from_srgb(pixels, *space) for pixels in originals]
    profile = files.build_rgb_profile(*space)
    pairs = [
        (
            encode_tiff(originals[0] * 8.0 - 1000, photometric="rgb"),
            encode_image(originals[0], "PNG"),
        ),
        (encode_image(wide[1], "PNG", icc_profile=profile), encode_image(originals[1], "PNG")),
        (
            encode_image(wide[2], "PNG", icc_profile=profile),
            encode_image(wide[2], "PNG"),
        ),  # Profile stripped.
        (
            encode_image(originals[3], "PNG", icc_profile=bytes(2**21)),
            encode_image(originals[3], "PNG"),
        ),
        (encode_image(draw_icon(3), "PNG"), encode_image(draw_icon(20), "PNG")),
    ]
    for name, contents in zip(("train", "test"), zip(*pairs, strict=True), strict=True):
        (tmp_path / name).mkdir()
        for index, data in enumerate(contents):
            (tmp_path / name / f"{index}.png").write_bytes(data)
    cd.import_(dataset := cd.Dataset("d"), "train")
    cd.dedup(dataset, test="test", embed="none")
    assert list(dataset.to_pandas()["overlap"]) == [*["duplicate"] * 4, "clear"]
