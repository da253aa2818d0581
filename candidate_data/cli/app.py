"""The entry point."""

import gc
import sys
from collections.abc import Sequence

import typer

import candidate_data
from candidate_data.commands import COMMANDS, get_summary


def create_app(arguments: Sequence[str]) -> typer.Typer:
    """Only the command that `arguments` names is built, so that the others load nothing."""
    app = typer.Typer(
        help=candidate_data.__doc__,
        epilog="Options, such as -d DIR and --json, go after the command. See COMMAND --help.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,  # Its tracebacks print variables, such as the API key.
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    selected = next((argument for argument in arguments if not argument.startswith("-")), None)
    for name in COMMANDS:
        register = app.command(name, help=get_summary(name), short_help=get_summary(name))
        if name == selected:
            from candidate_data.cli.callback import build_callback

            register(build_callback(name))
        else:
            register(lambda: None)
    return app


def main() -> None:
    try:
        create_app(sys.argv[1:])(prog_name="candidate-data")
    finally:
        gc.freeze()  # Collecting torch's and Numba's objects at exit would take a second.
