import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pandas as pd
import pytest
import torch

import candidate_data as api
from candidate_data.dataset import Dataset, Verdict
from candidate_data.dataset.rows import Rows
from candidate_data.errors import InputError
from candidate_data.ingest import streaming
from candidate_data.ingest.source_store import SourceStore
from candidate_data.models.classifier import Classifier
from candidate_data.settings import Pipeline
from tests.commands.train.test_train import (
    FAST_OPTIONS,
    SMALL_MODEL_ADDRESS,
    draw_image,
    write_images,
)
from tests.methods.fitting.test_loop import build_small_network
from tests.texts import build_topic_table, import_table, tiny_model  # noqa: F401


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A dataset, and the result of training on it. Images 0 to 2 are in its test set too."""
    directory = tmp_path_factory.mktemp("trained")
    dataset = Dataset(directory / "data")
    api.import_(dataset, write_images(directory / "train", range(120)))
    test = write_images(directory / "test", [0, 1, 2, *range(1000, 1030)])
    api.dedup(dataset, test=test, embed="none")
    return dataset, api.train(dataset, **FAST_OPTIONS | {"epochs": 8})


@pytest.fixture
def base_url(tmp_path):
    """Serves the working directory on the loopback interface."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def write_source(layout, base_url):
    """Every layout has a row that cannot be read, and the tables have a repeated one."""
    write_images("new", range(2000, 2020))
    Path("new/red/broken.png").write_bytes(b"not an image")
    paths = [*map(str, Path("new").glob("*/*.png")), "new/red/absent.png"]
    table = pd.DataFrame({"id": range(len(paths), 0, -1), "path": paths})
    table = pd.concat([table, table.head(1)]).assign(
        label=lambda t: t["path"].str.split("/").str[1]
    )
    if layout == "directory":
        return "new"
    if layout == "urls":
        table = table.assign(url=f"{base_url}/" + table["path"]).drop(columns="path")
    table.to_csv("table.csv", index=False)
    if layout in ("paths", "urls"):
        return "table.csv"
    api.import_(dataset := Dataset("other"), "table.csv")
    row = dataset.snapshot().kept.query("label == 'red'").iloc[0]
    subject = {"kind": "label", "subject": row["content_sha256"], "other": "red"}
    dataset.add_verdicts([Verdict(**subject, decision="relabel", value="blue")])
    if layout == "dataset":
        return "other"
    api.export(dataset, "export", format=layout)
    return "export"


def assert_equals_stored_source(table, dataset, spec, model=None):
    sources = SourceStore.from_pipeline(Pipeline.read(None))
    stored = sources.store(sources.locate(spec, "predict"), Path("stored"), strict=False)
    classifier = Classifier.from_run(dataset.snapshot().runs()[-1], model, torch.device("cpu"))
    predictions = classifier.predict_labels(classifier.model.load_inputs(Rows(stored, stored.kept)))
    expected = stored.rows.merge(predictions.assign(id=stored.kept["id"]), on="id", how="left")
    columns = ["source_id", "predicted", "confidence", "label", "reason"]
    pd.testing.assert_frame_equal(table, expected[columns], atol=0.01)


@pytest.mark.parametrize("layout", ["directory", "paths", "urls", "dataset", "hf", "webdataset"])
def test_streamed_images_give_the_rows_of_the_stored_source(trained, base_url, layout, monkeypatch):
    monkeypatch.setattr(streaming, "BATCH_ROWS", 3)
    monkeypatch.setattr("candidate_data.ingest.download.ROWS_PER_CONNECTION", 1)
    Path("candidate-data.toml").write_text("[import]\nallow_private = true\n")
    spec = write_source(layout, base_url)
    result = api.predict(trained[0], spec, model=build_small_network)
    assert result.labelled_rows == 20
    assert_equals_stored_source(result.table, trained[0], spec, build_small_network)


def test_streamed_texts_give_the_rows_of_the_stored_source(trained, tmp_path, request, monkeypatch):
    monkeypatch.setattr(streaming, "BATCH_ROWS", 50)
    table = build_topic_table(10)
    dataset = import_table(table, tmp_path)
    api.train(dataset, model=request.getfixturevalue("tiny_model"), recipe="paper", epochs=3)
    table.loc[7, "text"] = " "
    table.iloc[::-1].to_parquet("new.parquet", index=False)
    result = api.predict(dataset, "new.parquet")
    assert result.unread == {"empty_text": 1}
    assert_equals_stored_source(result.table, dataset, "new.parquet")
    with pytest.raises(InputError, match="labels image rows, not text rows"):
        api.predict(trained[0], "new.parquet", model=build_small_network)


def test_batches_are_limited_in_bytes(monkeypatch):
    monkeypatch.setattr(streaming, "BATCH_BYTES", 1)
    source = SourceStore.from_pipeline(Pipeline()).locate(write_images("new", range(5)))
    batches = []
    streaming.SourceStream(source, allow_private=False).process_batches(batches.append)
    assert [len(batch) for batch in batches if batch] == [1] * 5


def test_a_source_without_a_readable_row_is_refused(trained, base_url):
    pd.DataFrame({"path": ["absent.png"]}).to_csv("paths.csv", index=False)
    pd.DataFrame({"url": [f"{base_url}/absent.png"]}).to_csv("urls.csv", index=False)
    predict = partial(api.predict, trained[0], model=build_small_network)
    with pytest.raises(InputError, match=r"no row that can be read.*missing"):
        predict("paths.csv")
    with pytest.raises(InputError, match="allow_private"):
        predict("urls.csv")
    Path("candidate-data.toml").write_text("[import]\nallow_private = true\n")
    with pytest.raises(InputError, match="could not be read whole"):
        predict("urls.csv")


def test_predict_accounts_for_every_file(trained, cli):
    dataset, result = trained
    common = ["-d", dataset.path, "--model", SMALL_MODEL_ADDRESS, "--json"]
    assert (
        cli("predict", dataset.path.parent / "test", *common).json["accuracy"]
        == result.test_accuracy
    )
    Path("new").mkdir()
    draw_image(5000, "blue", size=90).save("new/=1+1.jpg")
    Path("new/broken.jpg").write_bytes(b"not an image")
    output = cli("predict", "new", "--out", "labels.csv", "--run", result.run_dir, *common).json
    table = pd.read_csv("labels.csv").set_index("source_id")
    assert (output["rows"], output["predicted"], output["accuracy"]) == (2, {"blue": 1}, None)
    assert table["predicted"]["'=1+1.jpg"] == "blue"
    assert table["reason"].notna().tolist() == [name == "broken.jpg" for name in table.index]
    assert result.run_dir.name in cli("predict", "new", "--run", "x", *common, expect=2).stderr
