"""Bytes to upright 8-bit sRGB pixels, or an `UnreadableImageError` with a reason.

Stored images are decoded again on every use. A change to the resulting pixels needs a higher
`dataset.catalog.DECODER_VERSION`, and a file that an earlier version accepted must still decode.
"""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError
from PIL.ImageFile import ImageFile

from candidate_data.images.alpha import flatten_alpha, is_data_band
from candidate_data.images.depth import to_uint8
from candidate_data.images.frames import choose_frame, measure_contrast
from candidate_data.images.profiles import find_transform, to_srgb
from candidate_data.reasons import MAX_IMAGE_BYTES, Reason

if TYPE_CHECKING:
    from candidate_data.images.tiff import Page

MAX_PIXELS = 120_000_000
MAX_SAMPLE_BYTES = 8 * MAX_PIXELS  # Of all bands of one TIFF page.
BLANK_BELOW_CONTRAST = 4  # The standard deviation of an animation's frame, in 8-bit levels.
FORMATS = ("JPEG", "PPM", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")
# The other frames of a HEIF or MPO file are alternatives to its primary image.
_ANIMATION_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PPM_HEADER = re.compile(rb"P6\n([1-9]\d{0,3}) ([1-9]\d{0,3})\n255\n")
_PNG_BIT_DEPTH_OFFSET = 24
_DEFAULT_MAX_PNG_CHUNK_BYTES = 2**20  # Pillow's limit in other programs.
# ImageOps.exif_transpose also rewrites the metadata, which fails on many cameras' files.
_TRANSPOSE_BY_ORIENTATION: dict[object, Image.Transpose] = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

pillow_heif.register_heif_opener()
# Scanners and slide microscopes embed colour profiles of over 10 MB.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY
warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # MAX_PIXELS is the limit.
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # About corrupt metadata.


class UnreadableImageError(Exception):
    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail


class EncodedImage:
    """An image file of a known format, within the size limits. Its header is parsed once.

    If the chosen page of a TIFF is corrupt, `strict` rejects the file. Otherwise its first page
    is read, since decoder version 1 stored such files.
    """

    def __init__(self, data: bytes, strict: bool = False) -> None:
        if len(data) > MAX_IMAGE_BYTES:
            raise UnreadableImageError(Reason.TOO_LARGE, f"over {MAX_IMAGE_BYTES:,} bytes")
        self.data = data
        self._strict = strict
        self.raw_pixels = _read_raw_pixels(data)
        self._header: ImageFile | None = None
        self._page = _choose_tiff_page(data) if data.startswith(_TIFF_SIGNATURES) else None
        self.format: str | None
        if self.raw_pixels is not None:
            self.format, self.size = "PPM", (self.raw_pixels.shape[1], self.raw_pixels.shape[0])
        elif self._page:
            self.format, self.size = "TIFF", self._page.size
        else:
            self._header = self._open_header()
            self.format, self.size = self._header.format, self._header.size
        if self.size[0] * self.size[1] > MAX_PIXELS:
            raise UnreadableImageError(Reason.TOO_LARGE, f"over {MAX_PIXELS:,} pixels")

    def __len__(self) -> int:
        return len(self.data)

    @property
    def is_opaque_8_bit(self) -> bool:
        """Whether its first frame is shown as stored, apart from orientation and colour profile."""
        if self.raw_pixels is not None:
            return True
        if self._page and (self._page.index or not self._page.is_pillow_readable):
            return False
        header = self._get_header()
        return not (
            header.mode.startswith(("I", "F"))
            or header.has_transparency_data
            or self._has_16_bit_colour(header)
            or _is_animation(header)
        )

    @property
    def needs_conversion(self) -> bool:
        """Whether `decode` can differ from Pillow's `convert("RGB")`, apart from orientation."""
        if self.raw_pixels is not None:
            return False
        if not self.is_opaque_8_bit:
            return True
        header = self._get_header()
        return find_transform(header.info.get("icc_profile"), header.mode) is not None

    @property
    def is_portable(self) -> bool:
        """Whether this is a JPEG or PNG in which every reader sees the same pixels as `decode`."""
        if self.format not in ("JPEG", "PNG") or self.needs_conversion:
            return False
        header = self._get_header()
        return (
            header.mode in ("RGB", "L")
            and _get_orientation(header) not in _TRANSPOSE_BY_ORIENTATION
            and not (self.format == "PNG" and _has_large_chunk(header))
        )

    def decode(self, min_size: int | None = None) -> Image.Image:
        """`min_size` lets a JPEG shrink while it is decoded."""
        if self.raw_pixels is not None:
            return Image.frombytes("RGB", self.size, self.raw_pixels.tobytes())
        try:
            return self._decode_rgb(min_size)
        except UnreadableImageError:
            if self._strict or not (self._page and self._page.index):
                raise
        self._page = self._header = None
        return self._decode_rgb(min_size)

    def _decode_rgb(self, min_size: int | None) -> Image.Image:
        with _convert_decoder_errors():
            decoded = self._read_with_tifffile() or self._read_with_pillow(min_size)
            image, profile, orientation = decoded
            if (transposition := _TRANSPOSE_BY_ORIENTATION.get(orientation)) is not None:
                image = image.transpose(transposition)
            return _to_rgb(image, profile, self.format == "TIFF")

    def _get_header(self) -> ImageFile:
        if self._header is None:
            self._header = self._open_header()
        return self._header

    def _open_header(self) -> ImageFile:
        with _convert_decoder_errors():
            return Image.open(io.BytesIO(self.data), formats=FORMATS)

    def _read_with_tifffile(self) -> tuple[Image.Image, object, object] | None:
        page = self._page
        if page is None or page.is_pillow_readable:
            return None
        try:
            if page.byte_count > MAX_SAMPLE_BYTES:
                detail = f"over {MAX_SAMPLE_BYTES:,} bytes of samples"
                raise UnreadableImageError(Reason.TOO_LARGE, detail)
            return page.decode()
        except Exception:
            # libtiff tolerates more errors, in the layouts that Pillow supports.
            with suppress(UnreadableImageError):
                self._header = self._open_header()
                return None
            raise

    def _read_with_pillow(self, min_size: int | None) -> tuple[Image.Image, object, object]:
        """An 8-bit image, its ICC profile and its EXIF orientation."""
        image, self._header = self._get_header(), None  # It would retain the pixels.
        has_16_bit_colour = self._has_16_bit_colour(image)
        offset = image.tile[0].offset if has_16_bit_colour else 0
        if self._page:
            image.seek(self._page.index)
        if min_size:
            image.draft(None, (min_size, min_size))
        image.load()
        profile, orientation = image.info.get("icc_profile"), _get_orientation(image)
        result: Image.Image = image
        if has_16_bit_colour:
            result = _decode_16_bit_colour(self.data, image, offset)
        elif image.mode.startswith(("I", "F")):
            result = Image.fromarray(to_uint8(np.asarray(image)))
        elif _is_animation(image):
            result = self._skip_blank_frames(image)
        return result, profile, orientation

    def _has_16_bit_colour(self, header: ImageFile) -> bool:
        """Pillow keeps only the top 8 bits of such samples."""
        if header.mode not in ("RGB", "RGBA"):
            return False
        if self.format == "PPM":
            arguments = header.tile[0].args
            return isinstance(arguments, tuple) and arguments[-1] == 65535
        return self.format == "PNG" and self.data[_PNG_BIT_DEPTH_OFFSET] == 16

    def _skip_blank_frames(self, image: Image.Image) -> Image.Image:
        def read_frame(index: int) -> np.ndarray:
            image.seek(index)
            return np.asarray(_to_rgb(image))

        if measure_contrast(read_frame(0)) >= BLANK_BELOW_CONTRAST:
            return image
        index = 0
        with suppress(Exception):  # Counting the frames of a corrupt GIF can fail.
            indices = range(getattr(image, "n_frames", 1))
            index = choose_frame(indices, image.width * image.height, read_frame)
        image = self._open_header()
        image.seek(index)
        image.load()
        return image


def decode_image(data: bytes, min_size: int | None = None) -> Image.Image:
    """An upright, opaque sRGB image. `min_size` lets a JPEG shrink while it is decoded."""
    return EncodedImage(data).decode(min_size)


def format_ppm_header(width: int, height: int) -> bytes:
    return b"P6\n%d %d\n255\n" % (width, height)


def _read_raw_pixels(data: bytes) -> np.ndarray | None:
    """An (H, W, 3) view of a PPM from `from_pixels`, which Pillow takes 40 µs to open."""
    if header := _PPM_HEADER.match(data):
        width, height = map(int, header.groups())
        if len(data) == header.end() + 3 * width * height:
            return np.ndarray((height, width, 3), np.uint8, data, header.end())
    return None


@contextmanager
def _convert_decoder_errors() -> Iterator[None]:
    try:
        yield
    except UnreadableImageError:
        raise
    except Image.DecompressionBombError:
        raise UnreadableImageError(Reason.TOO_LARGE, f"over {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise UnreadableImageError(Reason.UNREADABLE, "not an image in a known format") from None
    except Exception as error:  # The parsers raise many types on corrupt input.
        reason = Reason.TRUNCATED if "truncated" in str(error).lower() else Reason.UNREADABLE
        raise UnreadableImageError(reason, str(error)) from None


def _choose_tiff_page(data: bytes) -> "Page | None":
    """None if tifffile cannot parse the file. Pillow then reads it, or reports the error."""
    from candidate_data.images.tiff import choose_page

    with suppress(Exception):
        page = choose_page(data, MAX_PIXELS, MAX_SAMPLE_BYTES)
        return page if min(page.size) > 0 else None
    return None


def _get_orientation(image: Image.Image) -> object:
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # Corrupt metadata must not reject valid pixels.
        return None


def _is_animation(image: Image.Image) -> bool:
    return image.format in _ANIMATION_FORMATS and getattr(image, "is_animated", False)


def _has_large_chunk(image: Image.Image) -> bool:
    sizes = (len(value) for value in image.info.values() if isinstance(value, bytes | str))
    return max(sizes, default=0) >= _DEFAULT_MAX_PNG_CHUNK_BYTES


def _decode_16_bit_colour(data: bytes, top_bits: Image.Image, offset: int) -> Image.Image:
    import imagecodecs

    if top_bits.format == "PPM":
        shape = (top_bits.height, top_bits.width, 3)
        samples = np.ndarray(shape, ">u2", data, offset)
    else:
        try:
            samples = imagecodecs.png_decode(data)
        except imagecodecs.PngError:  # libpng rejects some corrupt files that Pillow accepts.
            return top_bits
    if samples.shape[2] == 3:
        return Image.fromarray(to_uint8(samples))
    return Image.fromarray(np.dstack([to_uint8(samples[..., :-1]), to_uint8(samples[..., -1])]))


def _to_rgb(image: Image.Image, profile: object = None, is_tiff: bool = False) -> Image.Image:
    if not image.has_transparency_data:
        return to_srgb(image, profile)
    is_grey = image.mode in ("L", "LA", "La")
    is_premultiplied = image.mode in ("La", "RGBa")
    bands = image.split() if is_premultiplied else ()
    image = image.convert("LA" if is_grey else "RGBA")
    colour, alpha = image.convert("L" if is_grey else "RGB"), image.getchannel("A")
    if is_premultiplied and is_data_band(stored := Image.merge(colour.mode, bands[:-1]), alpha):
        return to_srgb(stored, profile)
    colour = to_srgb(colour, profile)
    return colour if is_tiff and is_data_band(colour, alpha) else flatten_alpha(colour, alpha)
