"""Builds a command's flags from its options, calls its public function and prints the result."""

import json
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext, redirect_stdout
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

import candidate_data as api
from candidate_data.commands import get_function_name, load_options_type
from candidate_data.errors import CandidateDataError, InputError
from candidate_data.options import Declaration, FilePath, option
from candidate_data.results import Result, escape_control_characters, format_blocks
from candidate_data.settings import PipelineOptions


class CommonOptions(PipelineOptions):
    """The flags that every command takes."""

    dataset: FilePath = option(
        Path("manifests/default"), "The dataset directory.", "DIR", "-d", "--dataset"
    )
    ray: str | None = option(None, "Download, embed and search on this Ray cluster.", "ADDRESS")
    as_json: bool = option(False, "Print one JSON object.", None, "--json")
    yes: bool = option(False, "Do not ask for confirmation.", None, "-y", "--yes")

    def require_confirmation(self, question: str) -> None:
        """For an action that the command line names. It asks only on a terminal."""
        if not self.yes and sys.stdin.isatty() and not typer.confirm(question, err=True):
            raise CandidateDataError("Cancelled; nothing was changed.")

    def ask_for_consent(self, question: str) -> bool:
        """For a deletion that the command line does not name. Off a terminal it needs --yes."""
        return self.yes or (sys.stdin.isatty() and typer.confirm(question, err=True))


def build_callback(command: str) -> Callable[..., None]:
    """A function whose signature gives Typer the flags. The public function validates them."""
    own = {item.name: item for item in load_options_type(command).list_declarations()}
    shared = {i.name: i for i in CommonOptions.list_declarations() if i.name != "pipeline"}
    listed = own | shared | {i.name: i for i in PipelineOptions.list_declarations()} | own

    def callback(**values: Any) -> None:
        common = CommonOptions(**{n: values[n] for n in shared if values[n] is not None})
        values["confirm"] = common.require_confirmation
        values["confirm_removal"] = common.ask_for_consent
        given = {name: value for name, value in values.items() if value is not None}
        options = {name: given.get(f"{name}_argument", given.get(name)) for name in own}
        _print_result(_call(command, common, options), common.as_json)

    parameters = [p for item in listed.values() for p in _build_parameters(item)]
    callback.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    callback.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return callback


def _build_parameters(item: Declaration) -> Iterator[Parameter]:
    value_type: Any = bool if item.is_switch else list[str] if item.is_repeatable else str
    metavar = None if item.is_switch else item.metavar
    infos = {}
    if item.usage.is_positional:
        infos[f"{item.name}_argument"] = typer.Argument(help=item.help, metavar=metavar)
    if item.usage.is_in_cli and (item.usage.flags or not item.usage.is_positional):
        infos[item.name] = typer.Option(*item.flags, help=item.help, metavar=metavar)
    for name, info in infos.items():
        annotation = Annotated[value_type | None, info]
        yield Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _call(command: str, common: CommonOptions, options: dict[str, Any]) -> Result:
    log = logging.getLogger("candidate_data")
    log.handlers = [_StderrHandler()]
    log.setLevel(logging.INFO)
    try:
        # Libraries print, and stdout is reserved for the result.
        with redirect_stdout(sys.stderr), api.on_ray(common.ray) if common.ray else nullcontext():
            return getattr(api, get_function_name(command))(api.Dataset(common.dataset), **options)
    except CandidateDataError as error:
        _exit_with_error(error, common.as_json)
    except OSError as error:
        path = f"{error.filename}: " if error.filename else ""
        message = f"{path}{error.strerror or error}. Fix that, then run the command again."
        path_errors = FileNotFoundError | NotADirectoryError | IsADirectoryError | FileExistsError
        error_type = InputError if isinstance(error, path_errors) else CandidateDataError
        _exit_with_error(error_type(message), common.as_json)


def _print_result(result: Result, as_json: bool) -> None:
    from candidate_data.progress import console

    if console.quiet:  # Under torchrun, only rank 0 prints.
        return
    typer.echo(json.dumps(result.to_json()) if as_json else format_blocks(result.render_blocks()))
    if incomplete := getattr(result, "incomplete", None):
        typer.echo(escape_control_characters(incomplete), err=True)
        raise typer.Exit(1)
    result.wait_until_stopped()


def _exit_with_error(error: CandidateDataError, as_json: bool) -> NoReturn:
    typer.echo(f"Error: {escape_control_characters(str(error))}", err=True)
    if as_json:
        typer.echo(json.dumps({"error": str(error)}))
    raise typer.Exit(error.exit_code)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from candidate_data.progress import console

        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        message = escape_control_characters(record.getMessage())
        console.print(prefix + message, markup=False, soft_wrap=True)
