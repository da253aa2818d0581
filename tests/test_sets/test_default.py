"""Only `dedup --test` and the settings change the test set that `train` scores by default."""

import json
import shutil
from pathlib import Path

import pytest

import candidate_data as cd
from candidate_data.test_sets import load_default_test_set
from tests.samples import create_dataset, refresh_checks, write_images

FAST_TRAIN_OPTIONS = {"model": "resnet9", "epochs": 1, "input_size": 32, "embed": "none"}


def write_test_set(name, first_seed):
    return write_images(Path(name), {"cat/0.png": first_seed, "dog/0.png": first_seed + 1})


def get_default(dataset):
    """Its name and source ids, once the checks are up to date."""
    default = load_default_test_set(refresh_checks(dataset))
    return default and (default.name, sorted(default.copy.kept["source_id"]))


MAIN_TEST_SET = ("main", ["cat/0.png", "dog/0.png"])


@pytest.fixture
def dataset():
    """Checked against `old`, then `main`."""
    dataset = create_dataset("project/d", ["cat", "dog"] * 4)
    tests = [write_test_set("project/old", 100), write_test_set("project/main", 110)]
    cd.dedup(dataset, test=tests, embed="none")
    return dataset


def test_train_with_another_test_set_keeps_the_default(dataset, cli):
    assert cd.train(dataset, test="project/old", **FAST_TRAIN_OPTIONS).test == "old"
    assert cd.train(dataset, **FAST_TRAIN_OPTIONS).test == "main"
    assert "Default test set: main." in cli("status", "-d", dataset.path).stdout
    cd.dedup(dataset, test="project/old")
    assert cd.status(dataset).default_test == "old"


def test_train_with_a_first_test_set_creates_no_default():
    dataset = create_dataset("d", ["cat"])
    dataset.save_settings("dedup", {"embed": "none"})
    assert refresh_checks(dataset, test=write_test_set("test", 100)).checks
    assert get_default(dataset) is None


def test_the_same_images_with_other_labels_do_not_replace_the_default(dataset):
    relabelled = write_images(Path("relabelled"), {"dog/a.png": 110, "cat/b.png": 111})
    refresh_checks(dataset, test=relabelled)
    assert get_default(dataset) == MAIN_TEST_SET


def test_updating_another_check_keeps_the_default(dataset):
    cd.dedup(dataset, test=[shutil.copytree("project/old", "backup"), "project/main"])
    write_images(Path("project/old"), {"cat/1.png": 120})
    assert get_default(dataset) == MAIN_TEST_SET
    assert len(dataset.snapshot().checks) == 3


@pytest.mark.parametrize("project", ["project", "moved"])
def test_the_default_follows_edits_to_its_files(dataset, project):
    Path("project").rename(project)
    Path(project, "main/cat/0.png").unlink()
    write_images(Path(project), {"main/cat/1.png": 120})
    assert get_default(cd.Dataset(f"{project}/d")) == ("main", ["cat/1.png", "dog/0.png"])


def test_importing_a_checked_dataset_keeps_the_default(dataset):
    sender = create_dataset("sender", ["cat"], first_seed=50)
    cd.dedup(sender, test=[write_test_set("imported", 130), "project/old"], embed="none")
    cd.import_(dataset, sender)
    assert get_default(dataset) == MAIN_TEST_SET
    assert [check.name for check in dataset.snapshot().checks] == ["old", "main", "imported"]


def test_an_imported_check_of_an_earlier_version_of_the_default_stays_separate(dataset):
    sender = cd.Dataset(shutil.copytree(dataset.path, "sender"))
    Path("project/main/dog/0.png").unlink()
    earlier = refresh_checks(dataset).checks[1]
    cd.dedup(dataset, forget=earlier.name)
    cd.import_(dataset, sender)
    assert get_default(dataset) == ("main", ["cat/0.png"])
    assert [check.name for check in dataset.snapshot().checks] == ["old", "main", earlier.name]


def test_forgetting_the_default_leaves_none(dataset):
    cd.dedup(dataset, forget="main")
    assert get_default(dataset) is None


def test_the_settings_choose_the_default(dataset):
    Path("candidate-data.toml").write_text('[dedup]\ntest = "project/old"\n')
    assert get_default(dataset)[0] == "old"


def test_a_catalog_of_release_0_2_0_defaults_to_its_last_stored_test_set(dataset):
    path = dataset.path / "dataset.json"
    catalog = json.loads(path.read_text())
    del catalog["default_test"]
    exported = catalog["checks"][0] | {"source": None, "test_hash": "0", "test_copy": "absent"}
    catalog["checks"].append(exported)
    path.write_text(json.dumps(catalog))
    refresh_checks(dataset, test=write_test_set("new", 120))
    assert get_default(dataset) == MAIN_TEST_SET


def test_a_run_is_stale_once_a_label_of_its_test_set_is_corrected(dataset):
    cd.train(dataset, **FAST_TRAIN_OPTIONS)
    Path("project/old/cat/0.png").rename("project/old/dog/1.png")
    cd.dedup(dataset)
    assert not cd.status(dataset).runs[0]["stale"]
    Path("project/main/cat/0.png").rename("project/main/dog/1.png")
    cd.dedup(dataset)
    assert dataset.snapshot().runs()[0].stale_reason == "its test set has changed"
