"""Options that several commands share."""

import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from thinktrace.core.errors import InputError
from thinktrace.core.format import Format
from thinktrace.core.model import ModelInfo, info_for
from thinktrace.data.inference import with_usual_stops
from thinktrace.templates.detection import get_model_info
from thinktrace.templates.loading import load_tokenizer

if TYPE_CHECKING:
    from thinktrace.data.spreading import Scale

MODEL_HELP = "A hub name, a model folder, a .jinja or a .gguf file."


def _option(panel: str, *names: str, help: str, **more: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, show_default=False, **more)


Model = Annotated[
    str | None, _option("Format", "--model", help=f"{MODEL_HELP} Inferred if not given.")
]
Tag = Annotated[
    str | None, _option("Format", "--tag", help="The opening marker, such as '<reasoning>'.")
]
Close = Annotated[
    str | None, _option("Format", "--close", help="The closing marker, if --tag doesn't imply it.")
]
StartsInside = Annotated[
    bool | None,
    _option("Format", "--starts-inside/--starts-outside", help="Did the prompt open the block?"),
]
Anywhere = Annotated[
    bool, _option("Format", "--anywhere", help="Let a block open in the middle of a line.")
]
Switch = Annotated[
    list[str] | None,
    _option(
        "Format", "--switch", metavar="NAME=VALUE", help="For the template: enable_thinking=false."
    ),
]
Column = Annotated[
    str | None,
    _option("Input", "--column", help="The column of outputs; dots reach into objects."),
]
IdColumn = Annotated[str | None, _option("Input", "--id-column", help="The column of task ids.")]
PromptColumn = Annotated[
    str | None, _option("Input", "--prompt-column", help="The column of prompts.")
]
CorrectColumn = Annotated[
    str | None, _option("Input", "--correct-column", help="The column of grades.")
]
ReferenceColumn = Annotated[
    str | None, _option("Input", "--reference-column", help="The column of right answers.")
]
GraderName = Annotated[
    str | None,
    _option(
        "Input",
        "--grader",
        help="Grade afresh: auto, exact, number, choice, math, module:function or none. "
        "Without it, auto grades the samples that have a reference and no grade.",
    ),
]
ServedModel = Annotated[
    str | None, _option("Input", "--served-model", help="In a proxy's store, read this model only.")
]
SkipBad = Annotated[
    bool, _option("Input", "--skip-bad", help="Count damaged records and go on without them.")
]
MaxRecord = Annotated[
    int, _option("Input", "--max-record-mb", min=1, help="The largest record, in MiB (64).")
]
Workers = Annotated[
    int | None,
    _option("Scale", "--workers", min=1, help="Processes to use (all cores, on a large input)."),
]
Ray = Annotated[
    str | None,
    _option(
        "Scale",
        "--ray",
        metavar="[ADDRESS]",
        help="Run on Ray Data: at HOST:PORT, auto, RAY_ADDRESS, or else a new local cluster.",
    ),
]
Prompts = Annotated[str, typer.Option(help="A file of prompts, in any layout that eval takes.")]
System = Annotated[str | None, typer.Option(help="A system message for rows that have none.")]
AsJson = Annotated[bool, _option("Output", "--json", help="Print JSON.")]
Html = Annotated[
    Path | None, _option("Output", "--html", help="Also write a self-contained page here.")
]


def chosen_format(model: str | None, tag: str | None, close: str | None) -> ModelInfo | None:
    """The format that the options name, or None to infer it."""
    if close is not None and tag is None:
        raise InputError("--close needs the opening marker too. Give it with --tag.")
    tokenizer = None if model is None else load_tokenizer(model)
    try:
        info = get_model_info(tokenizer, tag) if tokenizer is not None else None
        if tag is not None and close is not None:
            return info_for(with_usual_stops(Format(tag, close)), bool(info and info.prefixed))
        if tag is not None and info is None:
            return info_for(with_usual_stops(ModelInfo(False).with_tag(tag).format))
    except ValueError as error:
        raise InputError(str(error)) from None
    return info


def scale(workers: int | None, ray: str | None) -> "Scale":
    # Every command imports this module, and most need no workers.
    from thinktrace.data.spreading import Scale

    if ray is not None and workers is not None:
        raise InputError("Ray chooses the number of workers. Give --ray or --workers, not both.")
    return Scale(workers, None if ray is None else ray or os.environ.get("RAY_ADDRESS") or "local")


def switches(given: list[str] | None) -> dict[str, Any]:
    return dict(map(_switch, given or ()))


def _switch(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not name or not equals:
        raise InputError(f"--switch takes NAME=VALUE, such as enable_thinking=false, not {text!r}.")
    # A template would take the text "False" for true.
    spelled = value.lower() if value.lower() in ("true", "false") else value
    try:
        return name, json.loads(spelled)
    except ValueError:
        return name, value


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def piped_input(wanted: str) -> str:
    """Standard input in place of a missing argument, unless a person would be left waiting."""
    if sys.stdin.isatty():
        raise InputError(f"Name {wanted}, or pipe one in.")
    return "-"
