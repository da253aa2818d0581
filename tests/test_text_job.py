"""A text table goes through every stage."""

import pandas as pd
import pytest

import candidate_data as api
from tests.texts import build_topic_table, import_table, tiny_model  # noqa: F401

TRAIN_TABLE = build_topic_table()
TEST_TABLE = build_topic_table(5, seed=1).assign(label=lambda table: table["truth"])


@pytest.fixture
def model(request):
    return request.getfixturevalue("tiny_model")


def build_test_copies():
    first, second, third = TEST_TABLE["text"][:3]
    texts = [first, f"  {second.upper()}!!", third + " and two more"]
    return pd.DataFrame({"id": ["same", "uppercase", "longer"], "text": texts, "label": "cat"})


def test_copies_of_test_texts_never_reach_train_or_export(cli, tmp_path, model):
    dataset = import_table(TRAIN_TABLE, tmp_path)
    TEST_TABLE.to_csv("test.csv", index=False)
    assert cli("dedup", "-d", dataset.path, "--test", "test.csv", "--json").json["suspects"] == 0
    import_table(build_test_copies(), tmp_path, "late")

    run = cli("train", "-d", dataset.path, "--model", model, "--embed", model, "--json").json
    status = dataset.to_pandas().set_index("source_id")["overlap"]
    assert status[["same", "uppercase", "longer"]].tolist() == ["duplicate", "duplicate", "suspect"]
    assert (status == "clear").sum() == len(TRAIN_TABLE)
    assert set(dataset.overlaps()["test_id"]) == {"0", "1", "2"}
    assert len(pd.read_parquet(f"{run['run_dir']}/rows.parquet")) == len(TRAIN_TABLE)
    assert run["pretrained_models"] == [model]
    assert run["test_accuracy"] > 0.9
    cli("export", "out", "-d", dataset.path)
    assert set(pd.read_parquet("out/manifest.parquet")["text"]) == set(TRAIN_TABLE["text"])
    assert api.predict(dataset, "test.csv").accuracy == run["test_accuracy"]


def test_near_duplicates_share_a_group_and_stay_on_one_side_of_the_holdout(tmp_path, model):
    duplicated_table = pd.concat(
        [
            TRAIN_TABLE,
            TRAIN_TABLE.assign(id=TRAIN_TABLE["id"] + 1000, text=TRAIN_TABLE["text"] + "!"),
        ]
    )
    dataset = import_table(duplicated_table, tmp_path)
    rows = pd.read_parquet(
        api.train(dataset, model=model, embed=model, epochs=1).run_dir / "rows.parquet"
    )
    split_counts = rows.groupby(rows["source_id"].astype(int) % 1000)["split"].nunique()
    assert (rows["split"] == "holdout").any()
    assert split_counts.max() == 1
    assert api.dedup(dataset, within=True).within.groups == len(TRAIN_TABLE)


def test_fine_tuning_learns_and_its_weights_load_again(tmp_path, model):
    dataset = import_table(TRAIN_TABLE, tmp_path)
    TEST_TABLE.to_parquet("test.parquet")
    options = {"frozen": False, "epochs": 5, "learning_rate": 5e-3, "recipe": "paper"}
    run = api.train(dataset, model=model, test="test.parquet", **options)
    assert run.test_accuracy > 0.9
    assert api.predict(dataset, "test.parquet").accuracy == run.test_accuracy


@pytest.mark.parametrize("method", ["default", "confidence-certainty", "confident-learning"])
def test_an_audit_can_use_a_training_run(tmp_path, model, method):
    dataset = import_table(TRAIN_TABLE, tmp_path)
    run = api.train(dataset, model=model, frozen=True, recipe="paper", epochs=8)
    result = api.audit(dataset, run="latest", method=method)
    assert (result.rows, result.not_audited) == (run.train_rows, run.holdout_rows)
    rows = dataset.to_pandas()
    suspects = rows["source_id"][rows["label_suspect"].eq(True)].astype(int)
    assert len(suspects) > 15
    assert (suspects % 10 == 0).mean() > 0.75


def test_an_unknown_model_is_explained(cli, tmp_path):
    pytest.importorskip("transformers")
    failed = cli(
        "audit", "-d", import_table(TRAIN_TABLE, tmp_path).path, "--embed", "a/b/c", expect=1
    )
    assert "Could not load the text model a/b/c" in failed.stderr


def test_distilbert_embeds_a_text_equally_in_any_batch(pretrained):
    import numpy as np
    import torch

    from candidate_data.embeddings.text_encoder import TextEmbedder

    embed = TextEmbedder("distilbert/distilbert-base-uncased", 32, torch.device("cpu"))
    batch_embeddings = embed(["The ship sailed.", "A boat left port.", "word " * 100_000])
    embedding = embed(["The ship sailed."])[0]
    cosines = (
        batch_embeddings
        @ embedding
        / np.linalg.norm(batch_embeddings, axis=1)
        / np.linalg.norm(embedding)
    )
    assert cosines[0] > 0.999 > cosines[1] > cosines[2]


def test_every_trainable_weight_of_a_model_with_a_pooler_gets_a_gradient(tmp_path, model):
    """DDP fails otherwise."""
    import torch
    import transformers

    from candidate_data.embeddings.text_encoder import build_text_classifier

    transformers.AutoTokenizer.from_pretrained(model).save_pretrained(tmp_path)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 50}
    transformers.BertModel(transformers.BertConfig(**sizes)).save_pretrained(tmp_path)
    network = build_text_classifier(str(tmp_path), 8, 3)
    network(torch.tensor([[2, 7, 3]])).sum().backward()
    assert network[0].transformer.pooler is not None
    assert all(weight.grad is not None for weight in network.parameters() if weight.requires_grad)
