"""How much data, and how many epochs, each GPU benchmark uses."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scale:
    row_limit: int | None
    """Of every CIFAR table."""
    epoch_count: int | None
    """None is the default of `train`."""
    speed_epoch_count: int
    photo_count: int
    photo_epoch_count: int
    search_shape: tuple[int, int]
    embedding_count: int
    table1_epoch_count: int
    rival_epoch_count: int
    flipped_epoch_count: int
    control_epoch_count: int


FULL = Scale(
    row_limit=None,
    epoch_count=None,
    speed_epoch_count=10,
    photo_count=15_360,
    photo_epoch_count=3,
    search_shape=(2000, 426_500),
    embedding_count=200_000,
    table1_epoch_count=20,
    rival_epoch_count=50,
    flipped_epoch_count=50,
    control_epoch_count=200,
)
TRIAL = Scale(100, 1, 2, 8, 2, (4, 120), 1500, 1, 1, 1, 1)
