"""Apply a function to encoded images in a thread pool."""

import os
from collections.abc import Callable, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Encoded = TypeVar("Encoded", bound=Sized)
Result = TypeVar("Result")

# Pillow releases the GIL while it decodes; for smaller files, threads only contend for it.
THREADED_FROM_BYTES = 8192
THREAD_COUNT = min(os.cpu_count() or 1, 16)


def map_images(function: Callable[[Encoded], Result], images: Sequence[Encoded]) -> list[Result]:
    if sum(map(len, images)) < THREADED_FROM_BYTES * len(images):
        return [function(image) for image in images]
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        return list(pool.map(function, images))
