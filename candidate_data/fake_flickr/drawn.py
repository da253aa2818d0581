"""A drawn photo collection and test set, with planted wrong labels and test-set copies."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image

from candidate_data.fake_flickr.catalogue import Catalogue
from candidate_data.fake_flickr.drawing import SIZE, draw_image, edit_image
from candidate_data.fake_flickr.figures import FIGURES


@dataclass(frozen=True)
class DrawnPhotos:
    catalogue: Catalogue
    filed_under: list[str]  # The class of each photo's keyword.
    shows: list[str]  # The true class of each photo.
    exact_copies: dict[int, int]  # Photo index -> the index of the test image that it copies.
    edited_copies: dict[int, int]
    test_labels: list[str]
    seed: int

    def draw_test_image(self, index: int) -> bytes:
        return _draw_test_image(self.test_labels, index, self.seed)

    def write_test_set(self, output_directory: Path) -> None:
        """Write `output_directory/<class>/<index>.jpg`."""
        for index, label in enumerate(self.test_labels):
            (output_directory / label).mkdir(parents=True, exist_ok=True)
            (output_directory / label / f"{index:05}.jpg").write_bytes(self.draw_test_image(index))

    def write_as_cifar10_1(self, output_directory: Path) -> tuple[Path, Path]:
        """Write the test set under the names, and in the layout, of CIFAR-10.1's two files."""
        output_directory.mkdir(parents=True, exist_ok=True)
        data = output_directory / "cifar10.1_v6_data.npy"
        labels = output_directory / "cifar10.1_v6_labels.npy"
        files = map(self.draw_test_image, range(len(self.test_labels)))
        np.save(data, np.stack([np.asarray(Image.open(io.BytesIO(file))) for file in files]))
        np.save(labels, np.array([list(FIGURES).index(name) for name in self.test_labels], "<i4"))
        return data, labels


def draw_photos(
    keywords: Mapping[str, Sequence[str]],
    *,
    photos: int = 4000,
    test_images: int = 500,
    wrong_labels: float = 0.15,
    copies: int = 20,
    seed: int = 0,
) -> DrawnPhotos:
    """`keywords` maps CIFAR-10 class names to keywords. Every second copy is edited."""
    random, names = Random(seed), list(keywords)
    filed_under = [names[photo % len(names)] for photo in range(photos)]
    shows = [
        random.choice([other for other in FIGURES if other != name])
        if random.random() < wrong_labels
        else name
        for name in filed_under
    ]
    # A class's first keywords are its most frequent.
    weights = {name: [1 / (rank + 3) for rank in range(len(keywords[name]))] for name in names}
    tags = [random.choices(keywords[name], weights[name]) for name in filed_under]
    test_labels = [names[index % len(names)] for index in range(test_images)]
    # Photo i and test image i have the same label.
    shared_indices = range(min(photos, test_images))
    copied = random.sample(shared_indices, min(copies, len(shared_indices)))
    exact, edited = ({photo: photo for photo in copied[start::2]} for start in (0, 1))
    for photo in copied:
        shows[photo] = filed_under[photo]

    def draw_photo(photo: int) -> bytes:
        if photo in exact:
            return _draw_test_image(test_labels, photo, seed)
        if photo in edited:
            return edit_image(_draw_test_image(test_labels, photo, seed), copied.index(photo) // 2)
        return draw_image(shows[photo], f"photo {seed} {photo}")

    catalogue = Catalogue(tags, draw_photo, size=(SIZE, SIZE))
    return DrawnPhotos(catalogue, filed_under, shows, exact, edited, test_labels, seed)


def _draw_test_image(labels: Sequence[str], index: int, seed: int) -> bytes:
    return draw_image(labels[index], f"test {seed} {index}")
