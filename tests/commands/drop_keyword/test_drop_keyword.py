import pandas as pd
import pytest

import candidate_data as api
from tests.commands.audit.datasets import append_rows
from tests.texts import import_table


def test_dropping_a_keyword_is_reversible(cli, topic_dataset, tiny_model):
    before = topic_dataset.to_pandas()
    assert (
        cli("drop-keyword", "CAT1", "dog0", "-d", topic_dataset.path, "--json").json["usable"]
        == 300
    )
    assert topic_dataset.to_pandas()["excluded_because"].value_counts()["keyword_dropped"] == 60
    result = api.audit(topic_dataset, embed=tiny_model)
    assert (result.rows, len(result.keywords)) == (300, 12)
    failure = cli(
        "drop-keyword", "cat1", "--class", "cat", "--undo", "-d", topic_dataset.path, expect=2
    )
    assert "every class" in failure.stderr
    assert (
        "Restored" in cli("drop-keyword", "cat1", "dog0", "--undo", "-d", topic_dataset.path).stdout
    )
    pd.testing.assert_series_equal(topic_dataset.to_pandas()["usable"], before["usable"])


def test_a_keyword_can_be_dropped_from_one_class(tmp_path):
    dataset = import_table(append_rows("dog", 10, label="dog", keyword="cat0"), tmp_path)
    assert api.drop_keyword(dataset, "cat0", class_name="Dog").usable == 360
    assert api.drop_keyword(dataset, "cat0", undo=True).usable == 370


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [(["cat1", "catt2"], "Did you mean 'cat2'"), (["cat1", "--class", "dog"], "'dog'")],
)
def test_invalid_arguments_are_reported_and_change_nothing(cli, topic_dataset, arguments, expected):
    assert expected in cli("drop-keyword", *arguments, "-d", topic_dataset.path, expect=2).stderr
    assert not topic_dataset.snapshot().verdicts
