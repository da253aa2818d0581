import pandas as pd
import pytest

import candidate_data as api
from candidate_data.commands.review import queues
from tests.commands.audit.datasets import get_suspect_ids


def test_merging_classes_is_reversible(cli, topic_dataset):
    before = topic_dataset.to_pandas()
    for _ in range(2):
        cli("merge-classes", "cat", "dog", "--into", "pet", "-d", topic_dataset.path)
    merged = topic_dataset.to_pandas()
    assert merged["label"].value_counts().to_dict() == {"pet": 240, "ship": 120}
    pd.testing.assert_frame_equal(
        merged[["id", "original_label"]], before[["id", "original_label"]]
    )
    assert (
        "already merged"
        in cli("merge-classes", "cat", "ship", "-d", topic_dataset.path, expect=2).stderr
    )
    cli("merge-classes", "pet", "--undo", "-d", topic_dataset.path)
    pd.testing.assert_frame_equal(topic_dataset.to_pandas(), before)


def test_a_merge_clears_the_suspects_between_its_classes_until_it_is_undone(
    topic_dataset, tiny_model
):
    api.audit(topic_dataset, embed=tiny_model)
    before = topic_dataset.to_pandas()
    is_resolved = before[["label", "suggested_label"]].isin(["cat", "dog"]).all(axis=1)
    api.merge_classes(topic_dataset, ["cat", "dog"], into="pet")
    remaining = before["label_suspect"] & ~is_resolved
    assert is_resolved.any()
    assert get_suspect_ids(topic_dataset) == set(before["source_id"][remaining])
    assert set(topic_dataset.to_pandas()["suggested_label"].dropna()) == {"pet", "ship"}
    assert len(queues.select_suspect_labels(topic_dataset.snapshot())) == remaining.sum()
    api.merge_classes(topic_dataset, "pet", undo=True)
    pd.testing.assert_frame_equal(topic_dataset.to_pandas(), before)


def test_no_suggestion_names_a_merge_that_was_undone(topic_dataset, tiny_model):
    api.merge_classes(topic_dataset, ["cat", "dog"], into="pet")
    assert "pet" in set(api.audit(topic_dataset, embed=tiny_model).scores["suggested_label"])
    api.merge_classes(topic_dataset, "pet", undo=True)
    assert topic_dataset.to_pandas()["suggested_label"].isna().all()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["cat", "dgo"], "'dgo'"),
        (["cat", "Cat"], "two classes"),
        (["cat", "--undo"], "no merged class"),
    ],
)
def test_invalid_arguments_are_reported_and_change_nothing(cli, topic_dataset, arguments, expected):
    assert expected in cli("merge-classes", *arguments, "-d", topic_dataset.path, expect=2).stderr
    assert not topic_dataset.snapshot().verdicts
