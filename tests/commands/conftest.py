import pytest

from tests.commands.audit.datasets import TOPIC_TABLE
from tests.texts import import_table, tiny_model  # noqa: F401


@pytest.fixture
def topic_dataset(tmp_path):
    return import_table(TOPIC_TABLE, tmp_path)
