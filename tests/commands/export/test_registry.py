import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq

import candidate_data
from candidate_data import verify
from tests.docs.examples import EXAMPLE_MODULES
from tests.samples import create_dataset

FORMAT_MODULE = EXAMPLE_MODULES["candidate_data/commands/export/formats/jsonl.py"]
REGISTRY_LINE = '    "jsonl": "JSON Lines",\n'


def run_python(*arguments):
    """The working directory comes first on the import path."""
    command, environment = [sys.executable, *arguments], os.environ | {"COLUMNS": "300"}
    return subprocess.check_output(command, text=True, env=environment)


def test_new_format_is_one_module_and_one_registry_line():
    package = shutil.copytree(Path(candidate_data.__file__).parent, Path("candidate_data"))
    registry = package / "commands/export/formats/__init__.py"
    registry.with_name("jsonl.py").write_text(FORMAT_MODULE)
    registry.write_text(registry.read_text().replace("\n}", f"\n{REGISTRY_LINE}}}"))
    dataset = create_dataset("d", ["cat", "dog"])

    help_text = run_python("-m", "candidate_data", "export", "--help")
    assert "npz|jsonl" in help_text and "JSON Lines" in " ".join(help_text.split())
    run_python("-m", "candidate_data", "export", "out", "-d", "d", "--format", "jsonl")

    lines = Path("out/rows.jsonl").read_text().splitlines()
    assert sorted(json.loads(line)["label"] for line in lines) == ["cat", "dog"]
    card = Path("out/README.md").read_text()
    assert "path: rows.jsonl" in card and 'pandas.read_json("rows.jsonl", lines=True)' in card
    files = json.loads(Path("out/croissant.json").read_text())["distribution"]
    assert [file["@id"] for file in files] == ["manifest.parquet", "rows.jsonl"]
    info = pq.read_schema("out/manifest.parquet").metadata[b"candidate_data"]
    assert json.loads(info)["format"] == "jsonl"
    assert not verify(dataset, "out").damaged


def test_options_import_no_format_module():
    program = "import sys, candidate_data.commands.export.options; print(*sys.modules)"
    modules = set(run_python("-c", program).split())
    assert not modules & {"numpy", "pyarrow", "PIL", "candidate_data.commands.export.formats.base"}
