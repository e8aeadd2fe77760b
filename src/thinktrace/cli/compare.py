"""`thinktrace compare`"""

from dataclasses import replace
from typing import Annotated

import typer

from thinktrace.cli import options as o
from thinktrace.cli.runs import read_run, reads_runs, write_page
from thinktrace.core.comparison import DEFAULT_TOLERANCE, Verdict, check_tolerance
from thinktrace.data.changes import compare_runs
from thinktrace.data.output import check_output
from thinktrace.data.summary import ReadOptions
from thinktrace.report.figures import compare_json, worst
from thinktrace.report.terminal import print_comparison


@reads_runs
def command(
    base: Annotated[str, typer.Argument(help="The base model's outputs: a file or a folder.")],
    tuned: Annotated[list[str], typer.Argument(help="The outputs of each checkpoint, in order.")],
    *,
    options: ReadOptions,
    tolerance: Annotated[
        float, typer.Option(help="The drop in VR that is still fine.")
    ] = DEFAULT_TOLERANCE,
    strict: Annotated[bool, typer.Option("--strict", help='Exit 1 on "can\'t tell" too.')] = False,
    unpaired: Annotated[
        bool, typer.Option("--unpaired", help="The runs are on different tasks.")
    ] = False,
    markers_kept: Annotated[
        bool, typer.Option("--markers-kept", help="Decoding kept the markers: trust their absence.")
    ] = False,
    as_json: o.AsJson = False,
    html: o.Html = None,
) -> None:
    """Say whether a fine-tune has lost its reasoning. Exits 1 on a collapse."""
    check_tolerance(tolerance)
    if html:
        check_output(html, [base, *tuned])
    first = read_run([base], options)
    # A collapsed run shows no markers of its own.
    options = replace(options, fallback=first.info)
    changes = [
        compare_runs(
            first,
            read_run([path], options),
            tolerance,
            unpaired=unpaired,
            markers_kept=markers_kept,
        )
        for path in tuned
    ]
    if html:
        write_page(html, first, changes)
    if as_json:
        o.print_json(compare_json(first, changes, tolerance))
    else:
        print_comparison(first, changes)
    verdict = worst(changes).verdict
    if verdict is Verdict.COLLAPSE or (strict and verdict is Verdict.CANT_TELL):
        raise typer.Exit(1)
