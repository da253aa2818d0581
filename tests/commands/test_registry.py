import json
import shutil
import subprocess
import sys
from pathlib import Path

import candidate_data
from tests.docs.examples import EXAMPLE_MODULES
from tests.samples import create_dataset


def run_cli(*arguments):
    """The working directory comes first on the import path."""
    return subprocess.check_output([sys.executable, "-m", "candidate_data", *arguments], text=True)


def test_new_command_is_one_package_and_two_registry_lines():
    package = shutil.copytree(Path(candidate_data.__file__).parent, Path("candidate_data"))
    (package / "commands/count").mkdir()
    for path, source in EXAMPLE_MODULES.items():
        Path(path).write_text(source)
    registry, stub = package / "commands/__init__.py", package / "__init__.pyi"
    registry.write_text(registry.read_text().replace("COMMANDS = (", 'COMMANDS = ("count",'))
    stub.write_text(stub.read_text() + "from .commands.count.command import count as count\n")
    create_dataset("d", ["cat", "cat", "dog"])

    assert "Count the usable rows of each class." in run_cli("--help")
    assert run_cli("count", "-d", "d").split() == ["class", "rows", "cat", "2", "dog", "1"]
    output = run_cli("count", "-d", "d", "--min-rows", "2", "--json")
    assert json.loads(output) == {"classes": {"cat": 2}}
