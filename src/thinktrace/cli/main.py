"""The entry point: finds the command, and turns a user's errors into one message and exit 2."""

import os
import re
import sys
from importlib import import_module
from itertools import pairwise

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
_ADDRESS = re.compile(r"auto|local|\w+://.+|[\w.:\[\]-]+:\d+")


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
    except MemoryError:
        print("Error: Out of memory. A record takes several times its size.", file=sys.stderr)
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
    app(_with_ray_address(arguments), prog_name="thinktrace")


def _with_ray_address(arguments: list[str]) -> list[str]:
    """typer has no option whose value is optional, so a bare `--ray` gets an empty one."""
    return [
        "--ray=" if argument == "--ray" and not _ADDRESS.fullmatch(following) else argument
        for argument, following in pairwise([*arguments, ""])
    ]


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}."
    return str(error)
