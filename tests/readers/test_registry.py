from pathlib import Path

import pytest

from candidate_data import Dataset, InputError, import_, readers
from candidate_data.readers import registry
from tests.docs.examples import EXAMPLE_MODULES
from tests.samples import read_column, write_images

FASTTEXT_READER = EXAMPLE_MODULES["candidate_data/readers/fasttext.py"]


@pytest.fixture
def fasttext_reader(tmp_path, monkeypatch):
    """One new file in the package, and one entry in the registry."""
    (tmp_path / "fasttext.py").write_text(FASTTEXT_READER)
    monkeypatch.setattr(readers, "__path__", [*readers.__path__, str(tmp_path)])
    monkeypatch.setattr(registry, "READERS", ["fasttext", *registry.READERS])


def test_path_without_a_reader_is_refused():
    Path("reviews.fasttext").write_text("__label__good Great film\n")
    with pytest.raises(InputError, match="not in a supported format"):
        import_(Dataset(), "reviews.fasttext")


def test_new_reader_needs_one_file_and_one_registry_entry(fasttext_reader):
    Path("reviews.fasttext").write_text("__label__good Great film\n__label__bad Too long\n")
    assert import_(Dataset(), "reviews.fasttext").kept == 2
    assert read_column(Dataset(), "label") == {"0": "good", "1": "bad"}
    assert read_column(Dataset(), "text") == {"0": "Great film", "1": "Too long"}
    assert import_(Dataset(), "reviews.fasttext").up_to_date


def test_readers_after_the_first_match_are_not_imported(monkeypatch):
    monkeypatch.setattr(registry, "READERS", ["directories", "absent_module"])
    assert import_(Dataset(), write_images(Path("pets"), {"cat/a.png": 0})).kept == 1


def test_column_option_is_refused_for_a_layout_without_columns():
    with pytest.raises(InputError, match="pets has no columns"):
        import_(Dataset(), write_images(Path("pets"), {"cat/a.png": 0}), label_column="kind")
