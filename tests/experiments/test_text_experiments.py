import shutil
import tomllib
from pathlib import Path

import pandas as pd
import pytest

import candidate_data as api
from candidate_data.settings import list_shipped_pipelines
from tests.texts import build_topic_table, tiny_model  # noqa: F401


@pytest.fixture
def fast_options(request):
    """The shipped pipelines' data files, and settings that shorten the experiments."""
    Path("data").mkdir()
    table = build_topic_table(25).assign(label=lambda table: table["truth"])
    table["split"] = ["train", "train", "test"] * 100
    for name in ("newsgroups20", "toxicity"):
        table.to_parquet(f"data/{name}.parquet")
    return {"model": request.getfixturevalue("tiny_model"), "repeats": 1}


def test_flipped_labels_are_found_by_every_method(fast_options):
    dataset = api.Dataset("dataset")
    result = api.experiment(dataset, pipeline="flipped-labels", folds=2, **fast_options)
    summary = pd.DataFrame(result.summary)
    assert len(pd.read_csv(result.folder / "trials.csv")) == 10
    assert summary["data"].nunique() == 2
    assert (summary["flagged"][summary["method"].str.endswith("a tenth")] == 20).all()
    assert (summary["f_score"] > 0.6).all()


@pytest.mark.parametrize("fine_tune", [False, True])
def test_each_strategy_extends_each_seed_set(fast_options, fine_tune):
    options = {"seed_rows": 20, "budget": 12, "rows": 60, "fine_tune": fine_tune, **fast_options}
    result = api.experiment(api.Dataset("dataset"), pipeline="informative-samples", **options)
    summary = pd.DataFrame(result.summary).set_index(["seed_set", "strategy"])["accuracy"]
    assert summary.unstack().shape == (3, 6)
    assert summary["random"].min() > (0.2 if fine_tune else 0.6)


def test_too_little_data_is_explained(fast_options):
    settings = tomllib.loads(list_shipped_pipelines()["informative-samples"].read_text())[
        "experiment"
    ]
    with pytest.raises(api.InputError, match="needs 1,300 rows"):
        api.experiment(api.Dataset("dataset"), **settings | fast_options)


def test_data_sets_with_one_file_name_are_not_averaged_together(fast_options):
    data = [shutil.copy("data/toxicity.parquet", "."), "data/toxicity.parquet"]
    result = api.experiment(api.Dataset("d"), "flipped-labels", data=data, folds=2, **fast_options)
    assert {row["data"] for row in result.summary} == set(data)
