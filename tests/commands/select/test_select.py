import pandas as pd
import pytest

import candidate_data as api
from tests.commands.audit.datasets import TOPIC_TABLE, add_label_verdicts
from tests.texts import build_topic_table, import_table


@pytest.mark.parametrize("strategy", ["default", "core-set", "certainty", "uncertainty", "random"])
def test_selected_rows_are_distinct_and_duplicate_no_labelled_row(
    cli, tmp_path, tiny_model, strategy
):
    pool = build_topic_table(5, seed=1)[["text"]]
    import_table(TOPIC_TABLE, tmp_path)
    dataset = import_table(
        pd.concat([pool, pool, TOPIC_TABLE[["text"]]], ignore_index=True), tmp_path, "p"
    )
    select = ("select", "-d", dataset.path, "--embed", tiny_model, "--strategy", strategy, "--json")
    result = cli(*select, "--budget", 25).json
    selected = dataset.to_pandas().set_index("id").loc[result["ids"]]
    assert (result["pool"], result["pool_rows"], selected["text"].nunique()) == (
        "unlabelled",
        60,
        25,
    )
    assert selected["label"].isna().all()
    assert selected["text"].isin(pool["text"]).all()
    assert dataset.snapshot().get_attachment("selection")["id"].to_pylist() == result["ids"]
    assert cli(*select, "--budget", 25).json == result | {"up_to_date": True}
    add_label_verdicts(dataset, selected, "relabel", "cat")
    remaining = cli(*select, "--budget", 100).json["ids"]
    assert len(remaining) == 35
    assert not set(remaining) & set(result["ids"])


def test_a_fully_labelled_dataset_selects_unverified_usable_rows(topic_dataset, tiny_model):
    rows = topic_dataset.to_pandas()
    add_label_verdicts(topic_dataset, rows[:50], "confirm")
    add_label_verdicts(topic_dataset, rows[50:100], "reject")
    result = api.select(topic_dataset, budget=400, embed=tiny_model)
    assert (result.pool, result.labelled_rows) == ("unverified", 50)
    assert set(result.ids) == set(rows["id"][100:])


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [([], "--budget"), (["--budget", 5, "--pool", "unlabelled"], "no unlabelled rows")],
)
def test_invalid_arguments_are_reported_and_change_nothing(cli, topic_dataset, arguments, expected):
    assert expected in cli("select", *arguments, "-d", topic_dataset.path, expect=2).stderr
    assert not topic_dataset.snapshot().verdicts
