"""Synthetic texts on a few topics, and a tiny text model that needs no download."""

import numpy as np
import pandas as pd
import pytest

import candidate_data as api

TOPICS = ("cat", "dog", "ship", "junk")
WORDS = {
    topic: ["".join(letters) for letters in rng.choice(list("bcdfghklmnprstaeiou"), (8, 3))]
    for topic, rng in zip(TOPICS, np.random.default_rng(0).spawn(4), strict=True)
}
FILLER_WORDS = ["".join(w) for w in np.random.default_rng(1).choice(list("qvwxyzaeiou"), (500, 9))]


def generate_text(topic, rng):
    words = [*rng.choice(WORDS[topic], 9), *rng.choice(FILLER_WORDS, 5)]
    return " ".join(rng.permutation(words))


def build_topic_table(per_keyword=30, seed=0):
    """Three classes of four keywords. Every tenth row is of the next class; `truth` says which."""
    rng, rows = np.random.default_rng(seed), []
    for number, label in enumerate(TOPICS[:3]):
        for index in range(4 * per_keyword):
            truth = TOPICS[(number + 1) % 3] if index % 10 == 0 else label
            keyword = f"{label}{index // per_keyword}"
            rows.append({"text": generate_text(truth, rng), "label": label, "keyword": keyword})
            rows[-1]["truth"] = truth
    return pd.DataFrame(rows).rename_axis("id").reset_index()


def import_table(table, directory, name="rows"):
    directory.mkdir(exist_ok=True)
    table.to_parquet(directory / f"{name}.parquet")
    dataset = api.Dataset(directory / "dataset")
    api.import_(dataset, directory / f"{name}.parquet")
    return dataset


@pytest.fixture(scope="module")
def tiny_model(tmp_path_factory):
    """An untrained DistilBERT, whose mean output still depends on the words of a text."""
    import torch

    transformers = pytest.importorskip("transformers")
    directory = tmp_path_factory.mktemp("model")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(w for t in TOPICS for w in WORDS[t])]
    vocabulary = {word: number for number, word in enumerate(dict.fromkeys(words))}
    tokenizer = transformers.DistilBertTokenizer(vocab=vocabulary, model_max_length=32)
    tokenizer.save_pretrained(directory)
    config = transformers.DistilBertConfig(
        vocab_size=len(vocabulary), dim=32, n_layers=1, n_heads=2, hidden_dim=32
    )
    torch.manual_seed(0)
    transformers.DistilBertModel(config).save_pretrained(directory)
    return str(directory)
