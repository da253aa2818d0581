"""What a user's type checker, `help` and notebook show of the public functions."""

import inspect
import pydoc
import re
from pathlib import Path

import pytest
from IPython.core.formatters import DisplayFormatter
from mypy import api as mypy

import candidate_data as cd
from candidate_data.commands import COMMANDS, get_function_name, load_options_type
from tests.samples import write_images

CHECKOUT = Path(__file__).parents[2]
# mypy must report exactly the marked lines, each with that error code.
USER_SCRIPT = """
from pathlib import Path
from typing import assert_type

import candidate_data as cd

d = cd.Dataset("pets")
cd.crawl(d, classes=Path("pets.toml"), since="2020-01-01", licenses=["cc0"], pipeline="job.toml")
cd.import_(d, "photos/", confirm_removal=lambda question: True)
cd.dedup(d, test=["a", Path("b")])
cd.dedup(train="a", test=d, embed="none")
cd.drop_keyword(d, "jaguar", class_name="cat")
cd.experiment(d, "replacement", epochs=3)
assert_type(cd.export(dataset=d, out="handoff", format="hf").out, Path)
assert_type(cd.train(d, epochs=10).test_accuracy, float | None)
assert_type(cd.status(d).classes["cat"].usable, int)
assert_type(cd.audit(d).keywords[0]["precision"], float)
assert_type(cd.crawl(d).kept, int)
assert_type(cd.crawl(d, dry_run=True).hours, float)
with cd.sandbox(photos=10) as sandbox, cd.review_page(d) as url:
    assert_type(sandbox.endpoint + url, str)

cd.train(d, epochs="ten")  # arg-type
cd.train(d, recipe="papr")  # arg-type
cd.dedup(d, tset="x")  # call-arg
cd.train(d).test_acuracy  # attr-defined
cd.status(d).runs[0]["stail"]  # typeddict-item
cd.trian(d)  # attr-defined
"""


def test_mypy_accepts_documented_calls_and_rejects_mistakes(monkeypatch):
    Path("script.py").write_text(USER_SCRIPT)
    monkeypatch.setenv("MYPYPATH", str(CHECKOUT))
    # The project's configuration has no plugin, and lets this run reuse the cache of `make lint`.
    cache = ["--cache-dir", str(CHECKOUT / ".mypy_cache")]
    report, *_ = mypy.run(["--config-file", str(CHECKOUT / "pyproject.toml"), *cache, "script.py"])
    errors = re.findall(r"^script\.py:(\d+): error: .*\[([a-z-]+)\]$", report, re.MULTILINE)
    lines = enumerate(USER_SCRIPT.split("\n"), start=1)
    assert errors == [(str(n), line.split("# ")[1]) for n, line in lines if "# " in line], report


@pytest.mark.parametrize("command", COMMANDS)
def test_one_declaration_gives_the_keyword_the_flag_and_their_help(command, cli):
    function = getattr(cd, get_function_name(command))
    python_help = " ".join(pydoc.render_doc(function, renderer=pydoc.plaintext).split())
    cli_help = re.sub(r"\s", "", cli(command, "--help").stdout)
    for item in load_options_type(command).list_declarations():
        assert item.field.description
        assert inspect.signature(function).parameters[item.name].default == item.default
        assert f"{item.name}: {item.help}" in python_help
        assert (item.help.replace(" ", "") in cli_help) == item.usage.is_in_cli


def test_bad_arguments_are_named_before_any_work():
    with pytest.raises(cd.InputError, match="epochs cannot be 'ten'"):
        cd.train(cd.Dataset("d"), epochs="ten")
    with pytest.raises(cd.InputError, match=r"no setting 'tset'. It takes: train, test"):
        cd.dedup(cd.Dataset("d"), tset="x")
    with pytest.raises(cd.InputError, match=r"dataset must be a Dataset.*not 'photos'"):
        cd.import_("photos")
    with pytest.raises(TypeError, match="'out' twice"):
        cd.export(cd.Dataset("d"), "a", out="b")
    assert not list(Path().iterdir())


def test_a_result_displays_as_the_command_prints_it_and_labels_stay_text(cli):
    write_images(Path("in"), {"<b>cat/1.png": 0, "dog/1.png": 1})
    cli("import", "in", "-d", "d")
    result = cd.status(cd.Dataset("d"))
    displayed, _ = DisplayFormatter(active_types=["text/plain", "text/html"]).format(result)
    assert displayed["text/plain"] + "\n" == f"{result}\n" == cli("status", "-d", "d").stdout
    assert "<td>&lt;b&gt;cat</td>" in displayed["text/html"]
    assert result.to_json() == cli("status", "-d", "d", "--json").json
