"""A file's test rows reach training only when `#split=` names them."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import candidate_data as cd
from candidate_data import Dataset, InputError
from candidate_data.experiments.context import ExperimentContext
from candidate_data.experiments.image_sets import SetOptions, load_image_sets
from candidate_data.readers import Source
from candidate_data.settings import Pipeline, SourceOptions
from tests.samples import encode_image, make_image, read_column, write_images

each_format = pytest.mark.parametrize("name", ["data.parquet", "data.npz"])


def write_source(name, splits):
    images = [make_image(seed) for seed in range(len(splits))]
    labels = np.resize(["cat", "dog"], len(splits))
    if name.endswith(".npz"):
        np.savez(name, images=images, labels=labels, split=splits)
    else:
        columns = {"image": list(map(encode_image, images)), "label": labels, "split": splits}
        pd.DataFrame(columns).to_parquet(name)
    return name


@each_format
def test_import_reads_the_training_rows_and_counts_the_others(name, cli):
    write_source(name, ["Train", "test", "", "val", "test"])
    assert "2 test, 1 val" in " ".join(cli("import", name).stderr.split())
    assert list(read_column(Dataset(), "label")) == ["0", "2"]
    cli("import", f"{name}#split=val")
    assert read_column(Dataset(), "usable") == {"0": True, "2": True, "3": True}


@each_format
@pytest.mark.parametrize("splits", [["0", "1", "2"], ["", "test"]])
def test_splits_without_a_training_split_are_refused(name, splits):
    with pytest.raises(InputError, match="none is named train"):
        cd.import_(Dataset(), write_source(name, splits))
    assert not Dataset().exists


@each_format
def test_file_with_one_split_is_read_whole(name):
    assert cd.import_(Dataset(), write_source(name, ["extra"] * 2)).kept == 2


@pytest.mark.parametrize("name", ["data.parquet", "data.npz", "arrays.npz"])
def test_file_of_test_rows_is_imported_only_if_its_split_is_named(name):
    if name == "arrays.npz":
        np.savez(name, x_test=[make_image(0), make_image(1)], y_test=["cat", "dog"])
    else:
        write_source(name, ["Test", "test"])
    with pytest.raises(InputError, match=r"(?i)#split=test"):
        cd.import_(Dataset(), name)
    assert cd.import_(Dataset(), f"{name}#split=test").kept == 2
    assert cd.dedup(Dataset(), test=name, embed="none").duplicates == 2


@each_format
def test_test_set_is_the_test_split_and_predict_reads_every_row(name):
    cd.import_(Dataset(), write_source(name, ["train", "Test", "", "val"]))
    assert cd.dedup(Dataset(), test=name, embed="none").duplicates == 0
    assert cd.status(Dataset()).checks[0]["test_rows"] == 1
    assert Source.from_spec(name, "predict", SourceOptions()).read_contents().item_count == 4


@each_format
@pytest.mark.parametrize("splits", [["train", "val"], ["train", "train"]])
def test_test_set_without_a_test_split_is_refused(name, splits):
    cd.import_(Dataset(), write_source(name, splits))
    with pytest.raises(InputError, match=f"{name}#split="):
        cd.dedup(Dataset(), test=name, embed="none")


@each_format
@pytest.mark.parametrize(("suffix", "new_split"), [("", "test"), ("#split=train", "val")])
def test_row_moved_to_another_split_is_left_out_until_it_returns(name, suffix, new_split):
    cd.import_(Dataset(), write_source(name, ["train"] * 3) + suffix)
    result = cd.import_(Dataset(), write_source(name, ["train", new_split]) + suffix)
    assert (result.changes.left_out, result.unlisted) == (1, 1)
    assert read_column(Dataset(), "usable") == {"0": True, "1": False, "2": True}
    assert cd.import_(Dataset(), write_source(name, ["train"] * 3) + suffix).changes.restored == 1


@pytest.mark.parametrize("source", ["root#split=train", "arrays.npz"])
def test_image_moved_to_the_test_directory_or_array_is_left_out(source):
    for seeds in ({"train": [0, 1, 2], "test": [3]}, {"train": [0], "test": [3, 1]}):
        shutil.rmtree("root", ignore_errors=True)
        write_images(Path("root"), {f"{s}/{n}.png": n for s in seeds for n in seeds[s]})
        np.savez("arrays.npz", **{f"x_{s}": list(map(make_image, seeds[s])) for s in seeds})
        cd.import_(Dataset(), source)
    assert list(read_column(Dataset(), "reason").values()) == [None, "unlisted", None]


@pytest.mark.parametrize(
    ("test_lines", "reason"),
    [("1,edited,test\n", "unlisted"), ("0,other,test\n1,edited,test\n", None)],
)
def test_table_id_identifies_a_moved_row_unless_ids_restart_in_each_split(test_lines, reason):
    for lines in ("1,second,train\n", test_lines):
        Path("t.csv").write_text(f"id,text,split\n0,first,train\n{lines}")
        cd.import_(Dataset(), "t.csv")
    assert read_column(Dataset(), "reason") == {"0": None, "1": reason}


def test_split_array_of_another_length_is_refused():
    np.savez("data.npz", images=[make_image(0)], split=["train", "test"])
    with pytest.raises(InputError, match="`split` has 2 values"):
        cd.import_(Dataset(), "data.npz")


@pytest.mark.parametrize("name", ["data.parquet", "data.npz", "arrays.npz"])
def test_experiment_trains_on_the_training_split(name):
    if name == "arrays.npz":
        images, labels = [make_image(seed) for seed in range(6)], ["cat", "dog"]
        np.savez(name, x_train=images[:4], y_train=labels * 2, x_test=images[4:], y_test=labels)
    else:
        write_source(name, ["train"] * 4 + ["test"] * 2)
    write_images(Path("test"), {"cat/a.png": 100, "dog/a.png": 101})
    Path("candidate-data.toml").write_text('[dedup]\nembed = "none"\n')
    options = SetOptions(name="random-features", candidates=name, clean=name, test="test")
    sets = load_image_sets(ExperimentContext(Dataset(), Pipeline.read(None)), options)
    for rows in (sets.candidates, sets.clean):
        assert sorted(rows.frame["source_id"]) == ["0", "1", "2", "3"]
