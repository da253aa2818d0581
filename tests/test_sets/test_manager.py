"""Every test set that a command or the settings name is checked."""

import json
import shutil
from pathlib import Path

import pytest

import candidate_data as cd
from tests.samples import create_dataset, write_images


@pytest.fixture
def dataset():
    """Four rows. The test sets `A` and `B` each contain one of them."""
    write_images(Path(), {"A/cat/0.png": 0, "B/dog/0.png": 1})
    dataset = create_dataset("d", ["cat", "dog"] * 2)
    dataset.save_settings("dedup", {"embed": "none"})
    return dataset


def write_settings(text):
    Path("candidate-data.toml").write_text(text)


def test_dedup_checks_each_repeated_test_set(dataset, cli):
    command = ("dedup", "-d", "d", "--test", "A", "--test", "B", "--test", "A/", "--json")
    result = cli(*command, "--check", expect=1).json
    assert [check["name"] for check in result["checks"]] == ["A", "B"]
    assert (result["duplicates"], result["up_to_date"]) == (2, False)
    assert cli(*command).json["up_to_date"]


def test_two_sources_are_compared_with_each_repeated_test_set(dataset):
    pairs = cd.dedup(train=dataset, test=[Path("A"), "B"], embed="none").pairs
    assert sorted((pair["test"], pair["source_id"]) for pair in pairs) == [("A", "0"), ("B", "1")]


def test_a_misspelled_test_set_records_no_check(dataset):
    with pytest.raises(cd.InputError, match="does not exist"):
        cd.dedup(dataset, test=["A", "nowhere"])
    assert not dataset.snapshot().checks


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train --test A --test B", "names 2: A, B"),
        ("train --clean A --clean B", "not A, B"),
        ("experiment random-features --set test=A --set test=B", "test twice"),
        ("dedup --test A --forget B", "cannot be combined"),
    ],
)
def test_other_commands_refuse_a_source_that_they_would_drop(dataset, cli, command, message):
    assert message in cli(*command.split(), "-d", "d", expect=2).stderr


@pytest.mark.parametrize(
    ("settings", "default"),
    [
        ('[dedup]\ntest = ["A", "B"]', "B"),
        ('[[dedup]]\ntest = "A"\n[[dedup]]\ntest = "B"', "B"),
        ('[dedup]\ntest = "A"\n[train]\ntest = "B"', "A"),
    ],
)
def test_export_checks_the_test_sets_of_the_settings(dataset, settings, default):
    write_settings(settings)
    result = cd.export(dataset, "out")
    assert (result.checked_against, result.rows) == (["A", "B"], 2)
    assert cd.status(dataset).default_test == default


def test_the_loader_checks_the_test_set_of_the_settings(dataset):
    write_settings('[dedup]\ntest = "A"')
    assert len(cd.TorchDataset(dataset)) == 3


def test_train_checks_and_scores_the_test_set_of_the_settings(dataset):
    write_settings('[dedup]\ntest = "A"')
    run = cd.train(dataset, model="resnet9", epochs=1, input_size=32, embed="none", stop="none")
    assert (run.test, run.train_rows) == ("A", 3)


def test_an_absent_test_set_of_the_settings_must_have_been_checked(dataset):
    cd.dedup(dataset, test=["A", "B"])
    shutil.rmtree("A")
    write_settings('[dedup]\ntest = "A"')
    assert cd.export(dataset, "out").rows == 2
    assert cd.status(dataset).default_test == "A"
    write_settings('[dedup]\ntest = "nowhere"')
    with pytest.raises(cd.InputError, match="'nowhere' of the settings"):
        cd.export(dataset, "out")


def test_the_test_set_of_the_settings_can_itself_be_exported(dataset):
    write_settings('[dedup]\ntest = "d"')
    assert cd.export(dataset, "out").rows == 4


@pytest.mark.parametrize("spec", ["test", "test.csv#split=test"])
def test_check_follows_a_moved_project(spec, caplog):
    def write_test_set(project, seeds):
        write_images(project / "test", {f"{seed}.png": seed for seed in seeds})
        lines = [f"test/{seed}.png,test\n" for seed in seeds]
        (project / "test.csv").write_text("path,split\n" + "".join(lines))

    project = Path("project")
    write_test_set(project, [100])
    cd.dedup(create_dataset(project / "d", ["cat"] * 3), test=project / spec, embed="none")
    for count in (1, 2):
        project = project.rename(f"moved-{count}")
        write_test_set(project, [100, *range(count)])
        result = cd.export(cd.Dataset(project / "d"), f"out-{count}")
        assert (len(result.checked_against), result.rows) == (1, 3 - count)
    assert "has missing files" not in caplog.text
    dataset = cd.Dataset(project.rename("last") / "d")
    cd.dedup(dataset, forget=f"last/{spec}")
    assert (cd.status(dataset).checks, cd.status(dataset).default_test) == ([], None)


def test_forget_lists_checks_with_equal_names_by_hash(dataset):
    cd.dedup(dataset, test=["A", write_images(Path("other/A"), {"0.png": 2})])
    with pytest.raises(cd.InputError, match=r"Name one of: A@\w{8}, A@\w{8}"):
        cd.dedup(dataset, forget="misspelled")


def list_test_sets(dataset):
    return sorted(check["test"] for check in cd.status(dataset).checks)


@pytest.mark.parametrize("is_released_catalog", [False, True])
@pytest.mark.parametrize(("forgotten", "remaining"), [("A", "copy"), ("copy", "A")])
def test_forget_keeps_another_test_set_with_the_same_images(
    dataset, forgotten, remaining, is_released_catalog
):
    cd.dedup(dataset, test=["A", shutil.copytree("A", "copy")])
    if is_released_catalog:
        path = dataset.path / "dataset.json"
        catalog = json.loads(path.read_text())
        del catalog["checks"][0]["aliases"]
        path.write_text(json.dumps(catalog))
    assert list_test_sets(dataset) == ["A", "copy"]
    assert cd.dedup(dataset, forget=forgotten).still_checked == [remaining]
    assert cd.status(dataset).default_test == (None if forgotten == "copy" else "copy")
    write_images(Path(forgotten), {"1.png": 2})  # It is no longer watched.
    result = cd.export(dataset, "out")
    assert (result.checked_against, result.rows) == ([remaining], 3)
    cd.dedup(dataset, forget=remaining)
    assert cd.export(dataset, "out").rows == 4


@pytest.mark.parametrize(("edited", "deleted"), [("A", "copy"), ("copy", "A")])
def test_a_shared_check_stays_for_the_test_set_that_did_not_change(dataset, edited, deleted):
    cd.dedup(dataset, test=["A", shutil.copytree("A", "copy")])
    shutil.rmtree(deleted)
    write_images(Path(edited), {"1.png": 2})
    assert cd.export(dataset, "out").rows == 2
    cd.dedup(dataset, forget=edited)
    result = cd.export(dataset, "out")
    assert (result.checked_against, result.rows) == ([deleted], 3)


def test_forget_needs_the_source_where_names_and_images_are_equal(dataset):
    cd.dedup(dataset, test=["A", shutil.copytree("A", "other/A")])
    with pytest.raises(cd.InputError, match="Several test sets"):
        cd.dedup(dataset, forget="A")
    cd.dedup(dataset, forget="other/A")
    assert cd.export(dataset, "out").rows == 3


def test_forget_keeps_the_earlier_version_of_another_test_set(dataset):
    cd.dedup(dataset, test="A")
    write_images(Path(), {"A/cat/0.png": 100, "scratch/0.png": 0, "scratch/1.png": 101})
    cd.dedup(dataset)
    cd.dedup(dataset, test="scratch")
    cd.dedup(dataset, forget="scratch")
    assert cd.export(dataset, "out").rows == 3


def test_forget_keeps_an_imported_test_set_with_the_same_images(dataset):
    sender = create_dataset("sender", ["cat"], first_seed=50)
    cd.dedup(sender, test="A", embed="none")
    cd.dedup(dataset, test=shutil.copytree("A", "scratch"))
    cd.import_(dataset, cd.export(sender, "sent", format="folder").out)
    cd.dedup(dataset, forget="scratch")
    result = cd.export(dataset, "out")
    assert (result.checked_against, result.rows) == (["A"], 4)
