"""TIFF pages and bands. Pillow reads neither extra bands nor 16-bit colour, so tifffile does."""

import io
import logging
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import tifffile
from PIL import ExifTags, Image

from candidate_data.images.depth import get_extremes, to_uint8
from candidate_data.images.frames import choose_frame

MAX_PAGES = 4096
MAX_BANDS_AS_PAGES = 32
# Sentinel-2 has 13 bands, or 12 after atmospheric correction. Red, green and blue are B4, B3, B2.
_SENTINEL_2_BAND_COUNTS, _SENTINEL_2_RGB = (12, 13), [3, 2, 1]
_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB = 0, 1, 2
_ASSOCIATED_ALPHA, _UNASSOCIATED_ALPHA = 1, 2

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # It logs corrupt metadata.


@dataclass(frozen=True)
class Page:
    """The page that represents a TIFF file. Its samples are decoded on request."""

    file: tifffile.TiffFile
    index: int
    stacked_shape: tuple[int, ...] | None = None  # (H, W, bands), if the pages form one image.

    @property
    def _page(self) -> Any:
        return self.file.pages[self.index]

    @property
    def size(self) -> tuple[int, int]:
        """Width and height, before the EXIF orientation is applied."""
        height, width = (self.stacked_shape or self._page.shaped[2:])[:2]
        return width, height

    @property
    def byte_count(self) -> int:
        return self.file.series[0].nbytes if self.stacked_shape else self._page.nbytes

    @property
    def is_pillow_readable(self) -> bool:
        """Palette, CMYK, YCbCr and Lab pages, and 8-bit ones without extra bands."""
        page = self._page
        if page.photometric not in (_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB):
            return True
        return (
            self.stacked_shape is None
            and page.dtype in (np.uint8, np.bool_)
            and page.samplesperpixel == (3 if page.photometric == _RGB else 1)
            and page.imagedepth == 1
        )

    def decode(self) -> tuple[Image.Image, object, object]:
        """An L or RGB image with any declared alpha band, its ICC profile and its orientation."""
        page = self._page
        samples = self.file.asarray(maxworkers=1) if self.stacked_shape else _read_samples(page)
        if self.stacked_shape and samples.shape != self.stacked_shape:
            samples = np.moveaxis(samples, 0, 2)
        band_count = samples.shape[2]
        colour_count = 3 if page.photometric == _RGB or band_count >= 3 else 1
        is_declared = page.dtype.kind == "u" and page.bitspersample in (10, 12, 14)
        value_range = (0, 2**page.bitspersample - 1) if is_declared else None
        colour = to_uint8(samples[..., _choose_bands(page, samples, colour_count)], value_range)
        if page.photometric == _MIN_IS_WHITE:
            colour = 255 - colour
        bands = [Image.fromarray(colour[..., band]) for band in range(colour_count)]
        mode = "RGB" if colour_count == 3 else "L"
        # Writers that omit ExtraSamples mean alpha. Grey with several extra bands has none.
        extra_samples = page.extrasamples or (_UNASSOCIATED_ALPHA,)
        has_alpha_position = band_count > colour_count and (
            page.photometric == _RGB or band_count == 2
        )
        if has_alpha_position and extra_samples[0] in (_ASSOCIATED_ALPHA, _UNASSOCIATED_ALPHA):
            bands.append(Image.fromarray(to_uint8(samples[..., colour_count])))
            mode += "a" if extra_samples[0] == _ASSOCIATED_ALPHA else "A"
        orientation = page.tags.valueof(ExifTags.Base.Orientation)
        return Image.merge(mode, bands), page.iccprofile, orientation


def choose_page(data: bytes, max_pixels: int, max_bytes: int) -> Page:
    """Thumbnails, pyramid levels, masks and blank pages are skipped."""
    file = tifffile.TiffFile(io.BytesIO(data))
    first = Page(file, 0, _find_stacked_shape(file))
    pages: list[Any] = list(islice(file.pages, MAX_PAGES))
    areas = {
        index: page.imagewidth * page.imagelength
        for index, page in enumerate(pages)
        if not page.is_mask
        and page.imagewidth * page.imagelength <= max_pixels
        and page.nbytes <= max_bytes
    }
    if first.stacked_shape or 0 not in areas:
        return first
    largest = max(areas.values())
    indices = [index for index, area in areas.items() if 2 * area >= largest]
    is_uniform = len({pages[index].dtype for index in indices}) == 1

    def read_page(index: int) -> np.ndarray:
        samples = _read_samples(pages[index])
        return samples if is_uniform else to_uint8(samples)

    return Page(file, choose_frame(indices, largest, read_page))


def _find_stacked_shape(file: tifffile.TiffFile) -> tuple[int, ...] | None:
    """By default, tifffile and scikit-image save an (H, W, 13) array as H pages of W x 13,
    and a (13, H, W) array as 13 pages. Other page counts, or a declared Z or T axis, are frames.
    """
    if not file.is_shaped or file.pages.first.samplesperpixel != 1:
        return None
    shape = file.series[0].shape
    is_bands_last = len(shape) == 3 and shape[2] <= MAX_BANDS_AS_PAGES and shape[2] < min(shape[:2])
    if is_bands_last:
        return shape if file.pages.first.imagewidth == shape[2] else None
    is_bands_first = file.series[0].axes in ("QYX", "CYX") and shape[0] in _SENTINEL_2_BAND_COUNTS
    return (*shape[1:], shape[0]) if is_bands_first else None


def _read_samples(page: Any) -> np.ndarray:
    """(H, W, bands). Of a volume, the middle slice."""
    planes = page.asarray(squeeze=False, maxworkers=1)[:, page.imagedepth // 2]
    return planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, 2)


def _choose_bands(page: Any, samples: np.ndarray, count: int) -> list[int]:
    band_count = samples.shape[2]
    if page.photometric == _RGB or band_count <= 3:
        return list(range(count))
    if band_count in _SENTINEL_2_BAND_COUNTS:
        return _SENTINEL_2_RGB
    is_blank = [np.ptp(get_extremes(samples[..., band])) == 0 for band in range(band_count)]
    return sorted(range(band_count), key=is_blank.__getitem__)[:count]
