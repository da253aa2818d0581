"""Each directory here was written by a release and is never regenerated. All must stay readable."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from torch import nn

import candidate_data as cd
from candidate_data.test_sets import load_default_test_set

VERSIONS = sorted(Path(__file__).parent.glob("format-*"))


def build_tiny_network(class_count):
    return nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, class_count))


def to_records(frame):
    return json.loads(frame.to_json(orient="records", date_format="iso"))


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda path: path.name)
def test_stored_dataset_is_fully_readable(stored):
    expected = json.loads((stored / "expected.json").read_text())
    dataset = cd.Dataset(shutil.copytree(stored / "dataset", "d"))
    assert not cd.verify(dataset).damaged

    rows = dataset.to_pandas()
    assert to_records(rows[list(expected["rows"][0])]) == expected["rows"]
    assert to_records(dataset.overlaps()[list(expected["pairs"][0])]) == expected["pairs"]
    for id, total in expected["pixel_sums"].items():
        assert np.asarray(dataset.image(id)).sum() == total
    snapshot = dataset.snapshot()
    assert [verdict.decision for verdict in snapshot.verdicts] == expected["decisions"]
    assert len(snapshot.load_test_set(snapshot.checks[0]).kept) == expected["test_rows"]
    default = load_default_test_set(snapshot)
    assert (default.name, len(default.copy.kept)) == ("test-set", expected["test_rows"])

    (run,) = snapshot.runs()
    assert run.stale
    assert len(run.curves()) == run.summary["epochs_run"] == 2
    assert set(run.rows()["id"]) <= set(rows["id"])
    predicted = cd.predict(
        dataset, dataset.tests_dir / snapshot.checks[0].test_copy, model=build_tiny_network
    )
    assert list(predicted.table["predicted"]) == list(run.test_predictions()["predicted"])
    cd.report(dataset)
    cd.export(dataset, "out", format="hf")
    assert len(pd.read_parquet("out/manifest.parquet")) == dataset.to_pandas()["usable"].sum()
    assert cd.status(dataset).default_test == "test-set"
