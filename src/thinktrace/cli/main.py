"""The entry point: finds the command, and turns a user's errors into one message and exit 2."""

import os
import sys
from importlib import import_module

from thinktrace import __version__
from thinktrace.core.errors import InputError, MissingExtraError, require

COMMANDS = (
    "detect",
    "strip",
    "stats",
    "compare",
    "audit",
    "prepare",
    "eval",
    "distill",
    "probe",
    "repair",
    "serve",
    "skill",
)


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Always ends in `SystemExit`."""
    arguments = sys.argv[1:] if arguments is None else arguments
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        _run(arguments)
    except BrokenPipeError:
        # The reader has gone, as `head` does. Keep Python's own last flush from failing too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (InputError, MissingExtraError, OSError) as error:
        print(f"Error: {_describe(error)}", file=sys.stderr)
        sys.exit(2)


def _run(arguments: list[str]) -> None:
    typer = require("typer", "")
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

    def show_version(wanted: bool) -> None:
        if wanted:
            print(f"thinktrace {__version__}")
            raise typer.Exit

    def root(
        version: bool = typer.Option(
            False, "--version", callback=show_version, is_eager=True, help="Show the version."
        ),
    ) -> None:
        """Split, measure and protect the think blocks of reasoning models."""

    app.callback()(root)
    # Only the command in use is imported, so that each starts as fast as its own needs allow.
    for name in [name for name in COMMANDS if arguments[:1] == [name]] or COMMANDS:
        app.command(name)(import_module(f"thinktrace.cli.{name}").command)
    app(arguments, prog_name="thinktrace")


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}."
    return str(error)
