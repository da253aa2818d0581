"""Seeded edits that make near-duplicates of an image, and synthetic classes of similar images."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps

Random = np.random.Generator
Edit = Callable[[Image.Image, Random], Image.Image]


def crop_image(image: Image.Image, rng: Random, area: float = 0.6) -> Image.Image:
    """Keep `area` of the image, in any shape from a full-width to a full-height strip."""
    across = area ** rng.uniform(0, 1)
    width, height = image.width * across, image.height * area / across
    left, top = rng.uniform(0, image.width - width), rng.uniform(0, image.height - height)
    box = (left, top, left + width, top + height)
    return image.resize((round(width), round(height)), Image.Resampling.BICUBIC, box)


def add_border(image: Image.Image, rng: Random) -> Image.Image:
    colour = [(0, 0, 0), (255, 255, 255), tuple(rng.integers(0, 256, 3).tolist())][rng.integers(3)]
    fraction = rng.uniform(0.03, 0.15)
    across, down = [(1, 1), (1, 1), (1, 0), (0, 1)][rng.integers(4)]
    widths = (round(image.width * fraction * across), round(image.height * fraction * down))
    return ImageOps.expand(image, widths, colour)


def add_watermark(image: Image.Image, rng: Random) -> Image.Image:
    layer = Image.new("RGBA", image.size)
    text = "".join(rng.choice(list("ABCDEFGHKMNPRSTW"), 8))
    font = ImageFont.load_default(max(6, image.width * rng.uniform(0.08, 0.16)))
    corner = (image.width * rng.uniform(0, 0.25), image.height * rng.uniform(0.05, 0.8))
    ImageDraw.Draw(layer).text(corner, text, (255, 255, 255, int(rng.integers(130, 256))), font)
    return Image.alpha_composite(image.convert("RGBA"), layer).convert("RGB")


def mirror_image(image: Image.Image, rng: Random) -> Image.Image:
    return ImageOps.mirror(image)


def to_grey(image: Image.Image, rng: Random) -> Image.Image:
    return image.convert("L").convert("RGB")


def recolour_image(image: Image.Image, rng: Random) -> Image.Image:
    hsv = np.array(image.convert("HSV"))
    hsv[..., 0] += np.uint8(rng.integers(256))
    hsv[..., 2] = 255 * (hsv[..., 2] / 255) ** np.exp(rng.uniform(-0.5, 0.5))
    edited = Image.frombytes("HSV", image.size, hsv.tobytes()).convert("RGB")
    return ImageEnhance.Contrast(edited).enhance(rng.uniform(0.6, 1.4))


def shrink_image(image: Image.Image, rng: Random) -> Image.Image:
    factor = min(1.0, max(rng.uniform(0.05, 0.3), 24 / min(image.size)))
    return image.resize((round(image.width * factor), round(image.height * factor)))


def stretch_image(image: Image.Image, rng: Random) -> Image.Image:
    return image.resize((round(image.width * 2 ** rng.uniform(-1, 1)), image.height))


def recompress_image(image: Image.Image, rng: Random) -> Image.Image:
    return Image.open(io.BytesIO(encode_jpeg(image, int(rng.integers(10, 40)))))


def apply_mixed_edits(image: Image.Image, rng: Random) -> Image.Image:
    """A crop of any strength, then three other edits."""
    image = crop_image(image, rng, rng.uniform(0.6, 1))
    others = [
        add_watermark,
        mirror_image,
        to_grey,
        recolour_image,
        shrink_image,
        stretch_image,
        recompress_image,
    ]
    for choice in rng.choice(len(others), 3, replace=False):
        image = others[choice](image, rng)
    return image


def simulate_retake(image: Image.Image, rng: Random) -> Image.Image:
    """Like the next shot of a series: rotated slightly, reframed, relit, and partly changed."""
    edited = image.rotate(rng.uniform(-4, 4), Image.Resampling.BICUBIC)
    fraction = rng.uniform(0.2, 0.5)
    size = (round(image.width * fraction), round(image.height * fraction))
    corner = [int(rng.integers(side - part)) for side, part in zip(image.size, size, strict=True)]
    edited.paste(ImageOps.flip(image).resize(size), (corner[0], corner[1]))
    return recolour_image(crop_image(edited, rng, rng.uniform(0.7, 0.95)), rng)


EDITS: dict[str, Edit] = {
    "crop": crop_image,
    "border": add_border,
    "watermark": add_watermark,
    "mirror": mirror_image,
    "grey": to_grey,
    "recolour": recolour_image,
    "shrink": shrink_image,
    "stretch": stretch_image,
    "recompress": recompress_image,
    "mixed": apply_mixed_edits,
    "retake": simulate_retake,
}


def encode_jpeg(image: Image.Image, quality: int = 75) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def draw_sky(rng: Random) -> Image.Image:
    """A blue gradient with faint haze and sensor noise."""
    top = np.array([110, 160, 225]) + rng.normal(0, 12, 3)
    ramp = np.linspace(0, rng.uniform(0, 50), 128)[:, None, None]
    haze = Image.fromarray(rng.normal(0, rng.uniform(0, 3), (5, 5)).astype(np.float32))
    clouds = np.asarray(haze.resize((128, 128), Image.Resampling.BICUBIC))[..., None]
    pixels = top + ramp + clouds + rng.normal(0, 2, (128, 128, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def draw_object_on_white(rng: Random) -> Image.Image:
    """A plain rounded shape with a patch on it, centred on white as in a catalogue."""
    image = Image.new("RGB", (128, 128), "white")
    draw = ImageDraw.Draw(image)
    across, down = rng.uniform(22, 52, 2)
    body, patch = (tuple(rng.integers(0, 220, 3).tolist()) for _ in range(2))
    box = (64 - across, 64 - down, 64 + across, 64 + down)
    draw.rounded_rectangle(box, int(rng.uniform(0, min(across, down))), body)
    x, y = 64 + rng.uniform(-0.5, 0.5, 2) * (across, down)
    half_width, half_height = rng.uniform(3, 12, 2)
    draw.ellipse((x - half_width, y - half_height, x + half_width, y + half_height), patch)
    return image.filter(ImageFilter.GaussianBlur(0.7))


def draw_dial(rng: Random) -> Image.Image:
    """A clock face with its own colours, size, marks and time."""
    wall, face = (tuple(rng.integers(low, 256, 3).tolist()) for low in (60, 190))
    image = Image.new("RGB", (128, 128), wall)
    draw = ImageDraw.Draw(image)
    centre, radius = 64 + rng.uniform(-5, 5, 2), rng.uniform(42, 60)
    draw.circle(centre.tolist(), radius, face, "black", int(rng.integers(1, 8)))
    marks = np.linspace(0, 2 * np.pi, rng.choice([4, 12, 24]), endpoint=False)
    inner = rng.uniform(0.65, 0.85)
    strokes = [(angle, inner, 0.92, 2) for angle in marks]
    strokes += [(rng.uniform(0, 2 * np.pi), 0, length, 4) for length in (0.5, 0.75)]
    for angle, start, end, width in strokes:
        ray = radius * np.array([np.cos(angle), np.sin(angle)])
        draw.line([*(centre + start * ray), *(centre + end * ray)], "black", width)
    return image


LOOK_ALIKES: dict[str, Callable[[Random], Image.Image]] = {
    "sky": draw_sky,
    "object_on_white": draw_object_on_white,
    "dial": draw_dial,
}
