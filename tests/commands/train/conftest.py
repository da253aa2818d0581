import pytest

import candidate_data as api
from candidate_data.dataset import Dataset
from tests.commands.train.test_train import (
    write_images,
)


@pytest.fixture
def dataset():
    dataset = Dataset("data")
    api.import_(dataset, write_images("train", range(120)))
    dataset.save_settings("dedup", {"embed": "none"})
    return dataset


@pytest.fixture
def checked_dataset(dataset):
    """Images 0 to 2 are in the test set too."""
    api.dedup(dataset, test=write_images("test", [0, 1, 2, *range(1000, 1030)]), embed="none")
    return dataset
