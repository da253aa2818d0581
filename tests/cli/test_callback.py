import subprocess
import sys
from pathlib import Path

import pytest

import candidate_data
from candidate_data.commands import COMMANDS, STEPS, get_function_name
from candidate_data.commands.declaration import load_pipeline
from candidate_data.settings import list_shipped_pipelines
from tests.samples import create_dataset, write_images


@pytest.mark.parametrize("arguments", [["--help"], ["status", "-d", "d"]])
def test_quick_commands_import_nothing_heavy(arguments):
    create_dataset("d", ["cat"])
    command = [sys.executable, "-X", "importtime", "-m", "candidate_data", *arguments]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not {"torch", "faiss", "numba"} & set(imports.split())


def test_each_command_has_a_function_and_the_shared_options(cli):
    assert "export" in cli("--help").stdout
    assert "...\n" not in cli("--help").stdout.partition("Commands:")[2]
    for name in COMMANDS:
        assert callable(getattr(candidate_data, get_function_name(name)))
        text = cli(name, "--help").stdout
        assert all(option in text for option in ("--dataset", "--json", "--yes", "--pipeline"))


def test_bad_input_is_one_message_and_exit_2(cli):
    result = cli("import", "nowhere", "--json", expect=2)
    assert "does not exist" in result.json["error"]
    assert result.stderr.count("\n") == 1
    assert not Path("manifests").exists()


def test_flags_beat_the_pipeline_file(cli, tmp_path):
    write_images(tmp_path / "in", {"cat/a.png": 0})
    Path("candidate-data.toml").write_text('\ufeff[Import]\r\nsource = "in"\r\nname = "file"\r\n')
    assert cli("import", "--json").json["source"] == "file"
    assert cli("import", "--name", "flag", "--json").json["source"] == "flag"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[improt]", "not a known table"),
        ('[import]\nsource = "x"\nsise = 3', "no setting 'sise'"),
        ('[import]\nsource = "x"\nsize = -3', "size cannot be -3"),
        ("[import]\nsource = x", "line 2"),
        ("[import]\nsize = 1\nSize = 2", "'Size' twice"),
        ('[[import]]\ndataset = "d"', "Give --dataset"),
        ("[import]", "give SOURCE"),
        ('[sources]\nmiror = "x"\n[import]', "p.toml: sources has no setting 'miror'"),
        ('[import]\nsource = "x"\n[train]\nepochs = -1', "epochs cannot be -1"),
        ('[import]\nsource = "x"\n[export]', "give OUT"),
        ("[[sources]]\n[import]", "Write [sources]"),
    ],
)
def test_mistake_in_a_pipeline_is_named(cli, content, message):
    Path("p.toml").write_text(content)
    assert message in cli("run", "p.toml", expect=2).stderr


def test_run_skips_what_is_up_to_date(cli, tmp_path):
    write_images(tmp_path, {"a/cat/1.png": 0, "b/dog/1.png": 1, "test/cat/1.png": 2})
    Path("p.toml").write_text(
        '[export]\nout = "out"\n[[import]]\nsource = "a"\n[[import]]\nsource = "b"\n'
        '[dedup]\ntest = "test"\nembed = "none"\n'
    )

    def skipped():
        return [step["skipped"] for step in cli("run", "p.toml", "--json").json["steps"]]

    assert skipped() == [False] * 4
    assert skipped() == [True] * 4
    write_images(tmp_path, {"b/dog/2.png": 3})
    assert skipped() == [True, False, False, False]
    assert "export: up to date" in cli("run", "p.toml").stdout


def test_shipped_pipelines_parse():
    assert {"cifar10", "imagenet100"} <= set(list_shipped_pipelines())
    assert all(load_pipeline(name).tables for name in list_shipped_pipelines())


@pytest.mark.parametrize("step", sorted(set(STEPS) - {"experiment"}))
def test_run_names_a_misspelled_setting_before_its_first_step(cli, step):
    write_images(Path("in"), {"cat/a.png": 0})
    Path("job.toml").write_text(f'[[import]]\nsource = "in"\n[[{step}]]\nsede = 1\n')
    assert f"{step} has no setting 'sede'" in cli("run", "job.toml", "-d", "d", expect=2).stderr
    assert not Path("d").exists()


def test_an_empty_argument_is_not_taken_for_an_omitted_one(cli):
    """An unset shell variable must not make `dedup TRAIN` check the default dataset."""
    create_dataset("manifests/default", ["cat"])
    write_images(Path("test"), {"a.png": 100})
    assert "'' does not exist" in cli("dedup", "", "--test", "test", "--check", expect=2).stderr


def test_a_negated_switch_overrides_the_pipeline_file(cli):
    write_images(Path("in"), {"cat/a.png": 0, "cat/b.png": 1})
    Path("candidate-data.toml").write_text("[import]\nsync = true\n")
    cli("import", "in")
    Path("in/cat/b.png").unlink()
    assert cli("import", "in", "--no-sync", "--json").json["unlisted"] == 1
    assert cli("import", "in", "--json").json["changes"]["left_out"] == 1


def test_a_misspelled_test_key_stops_an_export(cli):
    create_dataset("manifests/default", ["cat"])
    Path("candidate-data.toml").write_text('[dedup]\ntset = "test"\n')
    assert "dedup has no setting 'tset'" in cli("export", "out", expect=2).stderr
    with pytest.raises(candidate_data.InputError, match="tset"):
        candidate_data.TorchDataset(candidate_data.Dataset())


def test_only_a_standalone_command_warns_of_repeated_steps(cli):
    write_images(Path("in"), {"cat/a.png": 0})
    Path("candidate-data.toml").write_text('[[import]]\nsource = "in"\n')
    assert "Only `run` executes [[import]]" in cli("import", "in").stderr
    assert "Only `run`" not in cli("run").stderr


def test_an_incomplete_result_shows_its_reason_once(cli):
    write_images(Path(), {"train/a.png": 0, "test/a.png": 0})
    result = candidate_data.dedup(train="train", test="test", embed="none", check=True)
    assert isinstance(result, candidate_data.DedupResult)
    assert str(result).endswith(result.incomplete)
    printed = cli("dedup", "train", "--test", "test", "--embed", "none", "--check", expect=1)
    assert result.incomplete in printed.stderr
    assert result.incomplete not in printed.stdout
