"""Synthetic images with a photograph's mix of edges and texture, at any size."""

import numpy as np
from PIL import Image, ImageDraw


def draw_photo(seed, width=32, height=32):
    rng = np.random.default_rng([seed, 41])
    canvas = Image.new("RGB", (128, 128), "grey")
    draw = ImageDraw.Draw(canvas)
    for layer in range(1, 120):
        corners = rng.uniform(0, 128, 2) + rng.normal(0, 90 / layer**0.5, (4, 2))
        colour = rng.integers(0, 170) + rng.integers(0, 85, 3)
        draw.polygon(corners.ravel().tolist(), tuple(colour.tolist()))
    return np.asarray(canvas.resize((width, height), Image.Resampling.BICUBIC))


def draw_photos(seeds):
    return np.stack([draw_photo(seed) for seed in seeds])


def shift_image(pixels, dx=2, dy=0):
    padded = np.pad(pixels, ((dy, 0), (dx, 0), (0, 0)), mode="edge")
    return padded[: pixels.shape[0], : pixels.shape[1]]


def crop_image(pixels, margin=1):
    inner = Image.fromarray(pixels[margin:-margin, margin:-margin])
    return np.asarray(inner.resize(pixels.shape[1::-1], Image.Resampling.BICUBIC))


def add_noise(pixels, seed, sigma=3):
    noise = np.random.default_rng(seed).normal(0, sigma, pixels.shape)
    return (pixels + noise).clip(0, 255).astype(np.uint8)
