"""What `audit` and `prepare` share: their options, and the reading of training data."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from thinktrace.cli.progress import reading
from thinktrace.core.errors import InputError
from thinktrace.data.conversations import COLUMNS
from thinktrace.data.rows import files_in, read_rows
from thinktrace.data.source import Skipped
from thinktrace.templates.detection import resolve
from thinktrace.templates.loading import read_template
from thinktrace.templates.rendering import Renderer
from thinktrace.templates.template import Template

Data = Annotated[
    list[str], typer.Argument(help="Training data: files or folders. - is standard input.")
]
ChatTemplate = Annotated[
    Path | None, typer.Option(help="A .jinja file to use in place of the model's own template.")
]


def renderer_for(tokenizer: Any, chat_template: Path | None, tag: str | None) -> Renderer:
    template = Template(tokenizer, read_template(chat_template) if chat_template else None)
    return Renderer(template, resolve(template, None, tag))


def training_rows(
    paths: Sequence[str], skipped: Skipped, max_record_mb: int
) -> Iterator[tuple[str, Any]]:
    files = [file for path in paths for file in files_in(Path(path))]
    columns, limit = (*COLUMNS, "input_ids", "text"), max_record_mb * 2**20
    empty = True
    with reading(files) as on_read:
        for file in files:
            for row in read_rows(file, columns, skipped.add, limit=limit, on_read=on_read):
                empty = False
                yield row
    if empty:
        raise InputError(f"{', '.join(paths)} holds no rows.")


def warn_of(skipped: Skipped) -> None:
    if skipped.count:
        print(f"Warning: {skipped}", file=sys.stderr)
