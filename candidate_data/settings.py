"""Settings: flags, then the pipeline file, then the dataset's saved settings, then defaults."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypeVar

from candidate_data.errors import InputError
from candidate_data.options import Converted, OptionalPath, Options, StrPath, option

DEFAULT_PIPELINE = Path("candidate-data.toml")

OptionsT = TypeVar("OptionsT", bound=Options)


@dataclass(frozen=True)
class Pipeline:
    """A parsed pipeline file. `[name]` is a dictionary in `tables`, and `[[name]]` a list."""

    path: Path = DEFAULT_PIPELINE
    tables: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, name: StrPath | None) -> Self:
        """A file or a shipped pipeline. None means ./candidate-data.toml, if it exists."""
        if name is None and not DEFAULT_PIPELINE.is_file():
            return cls()
        path = Path(name or DEFAULT_PIPELINE)
        if not path.is_file():
            shipped = list_shipped_pipelines()
            if str(name) not in shipped:
                raise InputError(
                    f"There is no pipeline {str(name)!r}. "
                    f"Give a TOML file or one of: {', '.join(shipped)}."
                )
            path = shipped[str(name)]
        tables = read_toml(path, "Text needs quotes, and a Windows path single ones.")
        return cls(path, {name: _parse_table(name, table, path) for name, table in tables.items()})

    def list_steps(self, table: str) -> list[dict[str, Any]]:
        """The values of `[table]`, or of each `[[table]]`."""
        steps = self.tables.get(table, [])
        return steps if isinstance(steps, list) else [steps]

    def get_values(self, table: str) -> dict[str, Any]:
        """The values of `[table]`. Those of `[[table]]` apply only to their own step."""
        values = self.tables.get(table, {})
        return values if isinstance(values, dict) else {}

    def resolve(
        self,
        options_type: type[OptionsT],
        table: str,
        flags: Mapping[str, Any] | None = None,
        saved: Mapping[str, Any] | None = None,
    ) -> OptionsT:
        """The options of `options_type`, which may declare only some of the table's keys."""
        takes_all = options_type.model_config["extra"] == "allow"
        from_file, saved = (
            {n: v for n, v in values.items() if takes_all or n in options_type.model_fields}
            for values in (self.get_values(table), saved or {})
        )
        return options_type.resolve(table, flags or {}, from_file, saved)


class PipelineOptions(Options):
    """The base of the options of each command that reads the pipeline file."""

    pipeline: Converted[StrPath | None, Pipeline] = option(
        None,
        f"A settings file, or the name of a shipped one. Default: ./{DEFAULT_PIPELINE}.",
        "FILE|NAME",
        is_in_pipeline=False,
        exclude=True,
    )


class SourceOptions(Options):
    """The `[sources]` table of a pipeline."""

    cache_dir: OptionalPath = option(None, "For named data sets. Default: the user's cache.", "DIR")
    mirror: str | None = option(None, "A URL or directory with their files.", "URL|DIR")
    checksums: dict[str, str] = option({}, "The SHA-256 of each file that differs.", "TABLE")


def get_user_cache_directory() -> Path:
    """For downloads and other state that belongs to no single dataset."""
    from platformdirs import user_cache_path

    directory = os.environ.get("CANDIDATE_DATA_CACHE")
    return Path(directory).expanduser() if directory else user_cache_path("candidate-data")


def list_shipped_pipelines() -> dict[str, Path]:
    package = Path(__file__).parent
    # A wheel has them inside the package, and a checkout beside it.
    directory = next(p for p in (package / "pipelines", package.parent / "pipelines") if p.is_dir())
    return {path.stem: path for path in sorted(directory.glob("*.toml"))}


def _parse_table(name: str, table: Any, path: Path) -> Any:
    steps = table if isinstance(table, list) else [table]
    if not all(isinstance(step, dict) for step in steps):
        raise InputError(
            f"{path}: {name!r} is not a known table. Put it under its command, such as [train]."
        )
    steps = [_fold_keys(step, path) for step in steps]
    if reserved := [key for step in steps for key in step if key in ("dataset", "pipeline")]:
        raise InputError(f"{path} cannot set the {reserved[0]}. Give --{reserved[0]} instead.")
    return steps if isinstance(table, list) else steps[0]


def read_toml(path: Path, hint: str) -> dict[str, Any]:
    """Top-level keys are case-folded. `hint` is the remedy for a syntax error."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        return _fold_keys(tomllib.loads(text), path)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"at line (\d+), column \d+\)$", str(error))
        line = text.split("\n")[int(number[1]) - 1] if number else ""
        if line.startswith("```"):
            hint = "Delete the lines of the Markdown fence."
        elif re.search("[\u00a0\u2018\u2019\u201c\u201d]", line):
            hint = "Retype its curly quotes or no-break spaces as plain ones."
        shown = f" in {line[:80]!r}" if line else ""
        raise InputError(f"{path} is not valid TOML: {error}{shown}. {hint}") from None


def _fold_keys(table: dict[str, Any], path: Path) -> dict[str, Any]:
    folded = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_")
        if name in folded:
            raise InputError(f"{path} has {key!r} twice, spelled in two ways. Keep one.")
        folded[name] = value
    return folded
