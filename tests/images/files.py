"""Encoders and colour profiles for tests, independent of the decoder."""

import io
import struct

import numpy as np
import tifffile
from PIL import Image, ImageDraw

# Columns are the red, green and blue primaries in XYZ under D50.
SRGB = [[0.43607, 0.38515, 0.14307], [0.22249, 0.71687, 0.06061], [0.01392, 0.09708, 0.71410]]
ADOBE_RGB = [[0.60974, 0.20528, 0.14919], [0.31111, 0.62567, 0.06322], [0.01947, 0.06087, 0.74457]]
DISPLAY_P3 = [[0.51512, 0.29198, 0.1571], [0.2412, 0.69225, 0.06657], [-0.00105, 0.04189, 0.78407]]
PROPHOTO = [[0.79767, 0.13519, 0.03134], [0.28804, 0.71188, 0.00009], [0, 0, 0.82491]]
D50 = [0.9642, 1, 0.8249]


def encode_image(image, file_format, **options):
    buffer = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(buffer, file_format, **options)
    return buffer.getvalue()


def encode_tiff(*pages, **options):
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as writer:
        for page in pages:
            photometric = "rgb" if page.shape[2:] == (3,) else None
            writer.write(page, **{"photometric": photometric, **options})
    return buffer.getvalue()


def draw_icon(corner_count, colour="white"):
    icon = Image.new("RGBA", (48, 48))
    ImageDraw.Draw(icon).regular_polygon((24, 24, 20), corner_count, fill=colour)
    return icon


def to_linear(srgb):
    values = srgb / 255
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def convert_from_srgb(pixels, primaries, gamma):
    linear = to_linear(pixels) @ (np.linalg.inv(primaries) @ SRGB).T
    return np.rint(255 * linear.clip(0, 1) ** (1 / gamma)).astype(np.uint8)


def build_rgb_profile(primaries, gamma):
    tags = {}
    for band, column in zip((b"r", b"g", b"b"), np.transpose(primaries), strict=True):
        tags |= {band + b"XYZ": _pack_xyz(column), band + b"TRC": _pack_gamma(gamma)}
    return _pack_profile(b"mntr", b"RGB ", b"XYZ ", tags)


def build_grey_profile(gamma):
    return _pack_profile(b"mntr", b"GRAY", b"XYZ ", {b"kTRC": _pack_gamma(gamma)})


def build_cmyk_profile():
    """Inks that all print neutral grey: L* is 100 times the product of 1 - ink."""
    corners = b"\xff\x80\x80" + b"\x00\x80\x80" * 15
    ramp = bytes(range(256))
    table = b"mft1" + bytes(4) + bytes([4, 3, 2, 0]) + _pack_fixed(np.eye(3).ravel())
    return _pack_profile(
        b"prtr", b"CMYK", b"Lab ", {b"A2B0": table + ramp * 4 + corners + ramp * 3}
    )


def _pack_fixed(values):
    return np.rint(np.multiply(values, 65536)).astype(">i4").tobytes()


def _pack_xyz(values):
    return b"XYZ " + bytes(4) + _pack_fixed(values)


def _pack_gamma(gamma):
    return b"curv" + struct.pack(">4xIH2x", 1, round(gamma * 256))


def _pack_profile(device_class, colour_space, connection_space, tags):
    tags = {b"wtpt": _pack_xyz(D50), **tags}
    offset, table = 132 + 12 * len(tags), b""
    for name, content in tags.items():
        table += name + struct.pack(">II", offset, len(content))
        offset += len(content)
    header = struct.pack(">I4xI", offset, 0x02100000) + device_class + colour_space
    header += connection_space + bytes(12) + b"acsp" + bytes(28) + _pack_fixed(D50) + bytes(48)
    return header + struct.pack(">I", len(tags)) + table + b"".join(tags.values())
