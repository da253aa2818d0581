import numpy as np
import pytest

from tests.commands.dedup.sources import import_sources, write_images
from tests.photos import crop_image, draw_photo, shift_image


@pytest.fixture
def dataset():
    """Duplicates of images 0 to 3 of the directory `test`, and images 10 to 15."""
    write_images("test", {f"t{seed}": draw_photo(seed) for seed in range(5)})
    pixels_by_name = {
        "same": draw_photo(0),
        "shifted": shift_image(draw_photo(1)),
        "cropped": crop_image(draw_photo(2)),
        "mirrored": np.fliplr(draw_photo(3)),
    }
    pixels_by_name |= {f"p{n}": draw_photo(n) for n in range(10, 16)}
    return import_sources(
        write_images("train", {f"cat/{name}": x for name, x in pixels_by_name.items()})
    )
