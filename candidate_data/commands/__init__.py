"""The command registry. Importing it loads no command.

The package of a command has its summary as the docstring, `options.py` with the class
`<Name>Options`, and `command.py` with the public function.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from candidate_data.options import Options

# In the order of `--help`.
COMMANDS = (
    "crawl",
    "extract",
    "import",
    "dedup",
    "review",
    "train",
    "predict",
    "audit",
    "compare-audits",
    "drop-keyword",
    "merge-classes",
    "select",
    "export",
    "report",
    "status",
    "verify",
    "remove",
    "run",
    "experiment",
    "sandbox",
    "check-flickr",
)
# The commands that `run` executes, in order.
STEPS = (
    "crawl",
    "extract",
    "import",
    "dedup",
    "train",
    "audit",
    "select",
    "experiment",
    "export",
    "report",
)
# These two call other commands, so their packages are a layer above.
_PACKAGES = {"run": "candidate_data.pipeline", "experiment": "candidate_data.experiments"}


def get_function_name(command: str) -> str:
    return "import_" if command == "import" else command.replace("-", "_")


def get_summary(command: str) -> str:
    return import_module(_get_package(command)).__doc__ or ""


def load_options_type(command: str) -> "type[Options]":
    module = import_module(f"{_get_package(command)}.options")
    return getattr(module, f"{command.title().replace('-', '')}Options")


def _get_package(command: str) -> str:
    return _PACKAGES.get(command, f"{__name__}.{get_function_name(command)}")
