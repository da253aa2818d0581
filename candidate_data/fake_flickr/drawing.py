"""Draws a figure in a random scene, and makes edited copies."""

import cmath
import colorsys
import io
from random import Random

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from candidate_data.fake_flickr.catalogue import encode_jpeg
from candidate_data.fake_flickr.figures import FIGURES, Figure

SIZE = 32
_CANVAS_SIZE = 96
_GROUND_HUES = {"sky": (0.45, 0.7), "road": (0.5, 1), "grass": (0.12, 0.4), "water": (0.48, 0.64)}
Colour = tuple[int, int, int]


def draw_image(name: str, seed: str) -> bytes:
    """A 32x32 JPEG of one of `FIGURES`; the same seed gives the same image."""
    random, figure = Random(seed), FIGURES[name]
    canvas = _draw_background(figure, random)
    _draw_figure(figure, ImageDraw.Draw(canvas), random)
    small = np.asarray(canvas.reduce(_CANVAS_SIZE // SIZE), dtype=np.float32)
    noise = np.random.default_rng(random.getrandbits(64)).normal(0, 4, (SIZE, SIZE, 1))
    return encode_jpeg(Image.fromarray((small + noise).clip(0, 255).astype(np.uint8)))


def edit_image(data: bytes, seed: int) -> bytes:
    """A mirrored, shifted, cropped or brightened copy."""
    image = Image.open(io.BytesIO(data)).convert("RGB")
    match seed % 4:
        case 0:
            return encode_jpeg(ImageOps.mirror(image))
        case 1:
            shifted = np.pad(np.asarray(image), ((0, 0), (2, 0), (0, 0)), mode="edge")
            return encode_jpeg(Image.fromarray(shifted[:, :SIZE]))
        case 2:
            return encode_jpeg(ImageOps.crop(image, 1).resize(image.size))
    return encode_jpeg(ImageEnhance.Brightness(image).enhance(1.15))


def _hsv_to_rgb(hue: float, saturation: float, value: float) -> Colour:
    red, green, blue = colorsys.hsv_to_rgb(hue % 1, saturation, value)
    return int(red * 255), int(green * 255), int(blue * 255)


def _draw_background(figure: Figure, random: Random) -> Image.Image:
    uniform = random.uniform
    sky_hue = uniform(0, 1) if figure.ground == "room" else random.gauss(0.59, 0.08)
    corners = [_hsv_to_rgb(sky_hue + uniform(-0.05, 0.05), uniform(0.1, 0.7), uniform(0.55, 1))
               for _ in range(9)]  # fmt: skip
    sky = Image.fromarray(np.array(corners, dtype=np.uint8).reshape(3, 3, 3))
    canvas = sky.resize((_CANVAS_SIZE, _CANVAS_SIZE), Image.Resampling.BILINEAR)
    pen = ImageDraw.Draw(canvas)
    for _ in range(random.randint(3, 7)):  # Clouds, suns, windows and far trees.
        x, y, radius = uniform(0, _CANVAS_SIZE), uniform(0, 60), uniform(4, 18)
        shape = pen.rectangle if figure.ground in ("room", "road") else pen.ellipse
        colour = _hsv_to_rgb(sky_hue + uniform(-0.3, 0.3), uniform(0, 0.4), uniform(0.55, 1))
        shape((x - radius, y - radius * uniform(0.3, 1.3), x + radius, y + radius * 0.6), colour)
    hue = uniform(*_GROUND_HUES.get(figure.ground, (0, 1)))
    saturation = uniform(0, 0.2) if figure.ground == "road" else uniform(0.3, 0.8)
    horizon = uniform(60, 90) if figure.ground == "sky" else uniform(35, 72)
    while horizon < _CANVAS_SIZE:
        ridge = [(x, horizon + uniform(-7, 7)) for x in range(0, _CANVAS_SIZE + 1, 24)]
        colour = _hsv_to_rgb(hue + uniform(-0.03, 0.03), saturation, uniform(0.35, 0.85))
        pen.polygon([*ridge, (_CANVAS_SIZE, _CANVAS_SIZE), (0, _CANVAS_SIZE)], colour)
        horizon += uniform(8, 22)
    return canvas


def _draw_figure(figure: Figure, pen: ImageDraw.ImageDraw, random: Random) -> None:
    uniform = random.uniform
    hue, saturation = uniform(*figure.hue), uniform(*figure.saturation)
    colours = {
        "body": _hsv_to_rgb(hue, saturation, uniform(0.85 if figure.ground == "sky" else 0.45, 1)),
        "trim": _hsv_to_rgb(hue + uniform(-0.06, 0.06), max(saturation, 0.4), uniform(0.3, 0.8)),
    }
    scale = uniform(2.7, 4.2)
    rotation = cmath.rect(scale, random.gauss(0, 0.17))
    stretch = random.choice((-1, 1)) * uniform(0.85, 1.15)
    centre = complex(uniform(36, 60), uniform(38, 58))
    for shape in figure.shapes.split(";"):
        kind, colour, *numbers = shape.split()
        corners = [
            complex(float(x), float(y)) for x, y in zip(numbers[::2], numbers[1::2], strict=True)
        ]
        # Each part is jittered: two drawings of a rigid figure would be near-duplicates.
        offset = _sample_offset(random, 0.4)
        corners = [corner + offset + _sample_offset(random, 0.2) for corner in corners]
        vertices = [complex(p.real * stretch, p.imag) for p in _to_polygon(kind, corners)]
        transformed = [centre + rotation * vertex for vertex in vertices]
        points, fill = [(p.real, p.imag) for p in transformed], colours.get(colour, colour)
        if kind in ("line", "bar"):
            pen.line(points, fill, round(scale * (1.8 if kind == "bar" else 0.9)))
        else:
            pen.polygon(points, fill)


def _sample_offset(random: Random, sigma: float) -> complex:
    return complex(random.gauss(0, sigma), random.gauss(0, sigma))


def _to_polygon(kind: str, points: list[complex]) -> list[complex]:
    """Boxes and ovals are given by two corners, and become polygons so that they can rotate."""
    if kind not in ("box", "oval"):
        return points
    middle, half = (points[0] + points[1]) / 2, (points[1] - points[0]) / 2
    unit = [1 + 1j, 1 - 1j, -1 - 1j, -1 + 1j]
    if kind == "oval":
        unit = [cmath.rect(1, cmath.tau * step / 16) for step in range(16)]
    return [middle + complex(u.real * half.real, u.imag * half.imag) for u in unit]
