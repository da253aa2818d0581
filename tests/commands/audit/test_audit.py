import numpy as np
import pandas as pd
import pytest

import candidate_data as api
from candidate_data.embeddings import text_encoder
from candidate_data.fake_flickr.drawing import draw_image
from tests.commands.audit.datasets import (
    MISLABELLED_IDS,
    TOPIC_TABLE,
    add_label_verdicts,
    append_rows,
    get_suspect_ids,
)
from tests.texts import import_table


@pytest.mark.parametrize("method", ["default", "confident-learning", "confidence-certainty"])
def test_each_method_finds_planted_errors_and_changes_no_label(
    cli, topic_dataset, tiny_model, method
):
    before = topic_dataset.to_pandas()
    result = cli(
        "audit", "-d", topic_dataset.path, "--embed", tiny_model, "--method", method, "--json"
    ).json
    after, suspect_ids = topic_dataset.to_pandas(), get_suspect_ids(topic_dataset)
    assert len(suspect_ids & MISLABELLED_IDS) > 0.7 * len(MISLABELLED_IDS)
    assert len(suspect_ids - MISLABELLED_IDS) < 0.25 * len(MISLABELLED_IDS)
    assert result["suspects"] == len(suspect_ids)
    assert result["low"] < 0.1 < result["high"]
    pd.testing.assert_frame_equal(before[["label", "usable"]], after[["label", "usable"]])
    fixed = after[after["source_id"].isin(suspect_ids & MISLABELLED_IDS)]
    truth = TOPIC_TABLE["truth"][fixed["source_id"].astype(int)].to_numpy()
    assert (fixed["suggested_label"] == truth).mean() > 0.9


def test_a_second_audit_loads_no_model_and_equals_the_first(topic_dataset, tiny_model, monkeypatch):
    first = api.audit(topic_dataset, embed=tiny_model)
    monkeypatch.setattr(text_encoder, "TextEmbedder", lambda *_: pytest.fail("loaded"))
    assert api.audit(topic_dataset, embed=tiny_model).up_to_date
    assert not api.audit(topic_dataset, embed=tiny_model, method="confident-learning").up_to_date
    second = api.audit(topic_dataset, embed=tiny_model)
    assert second.audit == first.audit == 1
    pd.testing.assert_frame_equal(first.scores, second.scores)


def test_share_fixes_the_number_of_suspects_but_not_the_error_rate(topic_dataset, tiny_model):
    result = api.audit(topic_dataset, embed=tiny_model, share=0.25)
    assert result.suspects == 90
    assert result.error_rate < 0.15


def test_max_error_rate_fails_until_the_wrong_labels_are_rejected(cli, topic_dataset, tiny_model):
    arguments = ("audit", "-d", topic_dataset.path, "--embed", tiny_model, "--max-error-rate", 0.05)
    assert "above the limit of 5.00%" in cli(*arguments, expect=1).stderr
    assert get_suspect_ids(topic_dataset)
    rows = topic_dataset.to_pandas()
    add_label_verdicts(topic_dataset, rows[rows["source_id"].isin(MISLABELLED_IDS)], "reject")
    assert cli(*arguments).stdout.startswith("Audit 2: 324 rows")


def test_an_inconclusive_audit_fails_max_error_rate(cli, tmp_path, tiny_model):
    labels = np.random.default_rng(0).permutation(TOPIC_TABLE["label"].to_numpy())
    dataset = import_table(TOPIC_TABLE.assign(label=labels), tmp_path)
    for _ in range(2):  # The second call reads the stored audit.
        arguments = (
            "audit",
            "-d",
            dataset.path,
            "--embed",
            tiny_model,
            "--max-error-rate",
            0.9,
            "--json",
        )
        assert "cannot separate these classes" in cli(*arguments, expect=1).json["inconclusive"]


def test_a_corrected_label_is_no_longer_a_suspect(topic_dataset, tiny_model, tmp_path):
    api.audit(topic_dataset, embed=tiny_model)
    import_table(TOPIC_TABLE.assign(label=TOPIC_TABLE["truth"]), tmp_path)
    assert not get_suspect_ids(topic_dataset) & MISLABELLED_IDS


def test_a_relabelled_row_does_not_make_its_keyword_weak(topic_dataset, tiny_model):
    rows = topic_dataset.to_pandas().explode("keywords").query("keywords == 'cat1'")
    add_label_verdicts(topic_dataset, rows.sort_values("content_sha256").tail(1), "relabel", "ship")
    keywords = pd.DataFrame(api.audit(topic_dataset, embed=tiny_model).keywords).set_index(
        "keyword"
    )
    assert keywords["precision"]["cat1"] > 0.75


def test_a_confirmed_row_is_not_suspected_again(topic_dataset, tiny_model):
    worst = api.audit(topic_dataset, embed=tiny_model).scores["id"][0]
    add_label_verdicts(topic_dataset, topic_dataset.to_pandas().query("id == @worst"), "confirm")
    row = api.audit(topic_dataset, embed=tiny_model).scores.set_index("id").loc[worst]
    assert (row["label_suspect"], row["label_score"]) == (False, 1)


def test_an_ambiguous_keyword_ranks_first_and_verdicts_set_its_interval(cli, tmp_path, tiny_model):
    dataset = import_table(append_rows("junk", 40, label="cat", keyword="jaguar"), tmp_path)
    first, *others = api.audit(dataset, embed=tiny_model).keywords
    assert (first["keyword"], first["class_name"], first["rows"]) == ("jaguar", "cat", 40)
    assert first["precision"] < min(other["precision"] for other in others)
    assert all(k["low"] <= 0.9 <= k["high"] and not k["weak"] for k in others)
    rows = dataset.to_pandas().set_index("id").loc[first["examples"]]
    assert len(rows) == 12
    assert all(list(keywords) == ["jaguar"] for keywords in rows["keywords"])
    add_label_verdicts(dataset, rows, "reject")
    first = api.audit(dataset, embed=tiny_model).keywords[0]
    assert (first["verdicts"], first["low"], first["weak"]) == (12, 0, True)
    assert first["high"] < 0.3
    assert "jaguar" in cli("audit", "-d", dataset.path, "--embed", tiny_model).stdout


def test_synonymous_classes_overlap_most(tmp_path, tiny_model):
    dataset = import_table(append_rows("cat", 100, label="kitten"), tmp_path)
    pair = api.audit(dataset, embed=tiny_model).overlapping_classes[0]
    assert {pair["class_a"], pair["class_b"]} == {"cat", "kitten"}
    api.merge_classes(dataset, ["cat", "kitten"])
    assert api.audit(dataset, embed=tiny_model).overlapping_classes[0]["overlap"] < pair["overlap"]


def test_too_few_rows_are_rejected_before_any_model_loads(tmp_path):
    with pytest.raises(api.InputError, match="20 labelled rows"):
        api.audit(import_table(TOPIC_TABLE.iloc[::40], tmp_path), embed="no-such-model")


def test_images_are_audited_and_selected(pretrained, tmp_path):
    true_classes = ["cat", "ship", "frog"] * 40
    labels = [
        true_classes[(n + 1) % 3] if n % 10 == 0 else true_class
        for n, true_class in enumerate(true_classes)
    ]
    for index, (true_class, label) in enumerate(zip(true_classes, labels, strict=True)):
        (tmp_path / "images" / label).mkdir(parents=True, exist_ok=True)
        (tmp_path / "images" / label / f"{index}.jpg").write_bytes(
            draw_image(true_class, seed=str(index))
        )
    dataset = api.Dataset(tmp_path / "dataset")
    api.import_(dataset, tmp_path / "images")
    api.audit(dataset, embed="mobilenetv3-small")
    worst = dataset.to_pandas().nsmallest(12, "label_score")["source_id"]
    assert worst.str.endswith("0.jpg").sum() >= 9
    assert len(set(api.select(dataset, budget=9, embed="mobilenetv3-small").ids)) == 9


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--max-error-rate", 5], "max_error_rate"),
        (["--method", "magic"], "confident-learning"),
        (["--run", "latest"], "no finished run"),
    ],
)
def test_invalid_arguments_are_reported_and_change_nothing(cli, topic_dataset, arguments, expected):
    assert expected in cli("audit", *arguments, "-d", topic_dataset.path, expect=2).stderr
    assert not topic_dataset.snapshot().verdicts
