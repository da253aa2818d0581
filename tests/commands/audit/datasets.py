"""A text dataset with planted label errors, for `audit` and the commands that act on it."""

import numpy as np
import pandas as pd

from candidate_data.dataset import Verdict
from tests.texts import build_topic_table, generate_text

TOPIC_TABLE = build_topic_table()
MISLABELLED_IDS = set(TOPIC_TABLE.query("label != truth")["id"].astype(str))


def get_suspect_ids(dataset):
    rows = dataset.to_pandas()
    return set(rows["source_id"][rows["label_suspect"].eq(True)])


def add_label_verdicts(dataset, rows, decision, value=None):
    dataset.add_verdicts(
        Verdict(kind="label", subject=content, other=label, decision=decision, value=value)
        for content, label in zip(
            rows["content_sha256"], rows["original_label"].fillna(""), strict=True
        )
    )


def append_rows(topic, count, **columns):
    rng = np.random.default_rng(5)
    added = pd.DataFrame({"text": [generate_text(topic, rng) for _ in range(count)], **columns})
    return pd.concat([TOPIC_TABLE, added.assign(id=1000 + added.index, truth=topic)])
