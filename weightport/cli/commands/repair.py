"""`weightport repair`: its options and its terminal output."""

from typing import TYPE_CHECKING, Any

import click

import weightport
from weightport.cli.help import Command
from weightport.cli.options import device_option, force_option, output_options, reading_options
from weightport.cli.runner import run
from weightport.cli.terminal import Terminal
from weightport.model.words import counted, number

if TYPE_CHECKING:
    from weightport.api.repair import Repair


@click.command(cls=Command)
@click.argument("checkpoint", metavar="CKPT", type=click.Path())
@click.option(
    "--calib",
    type=click.Path(),
    required=True,
    metavar="DIR",
    help="Images like those that it was trained on.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(),
    required=True,
    metavar="OUT",
    help="The repaired copy, in the same format.",
)
@click.option(
    "--images", type=int, default=96, show_default=True, metavar="N", help="The most images to use."
)
@force_option
@device_option
@reading_options
@output_options
def command(as_json: bool, strict: bool, **options: Any) -> None:
    """Rebuild lost batch-norm statistics from images.

    The result is an estimate. If you still have the source checkpoint, convert it again instead.

    \b
    Example:
      weightport repair r50.pkl --calib photos -o r50-repaired.pkl
    """
    run(lambda progress: weightport.repair(progress=progress, **options), _show, as_json, strict)


def _show(terminal: Terminal, result: "Repair") -> None:
    how = f"from {counted(result.images, 'image')}" if result.images else "by swapping mean and variance back"
    terminal.line(f"Repaired the statistics of {counted(len(result.norms), 'batch norm')}, {how}.", "bold")
    terminal.line()
    rows = (
        (old.name, *(number(s.rms) for s in (old, new)), *(number(s.dependence, ".0%") for s in (old, new)))
        for old, new in zip(result.before, result.after, strict=True)
    )
    terminal.table(rows, ("stage", "RMS before", "after", "varies by image before", "after"))
    terminal.line()
    terminal.findings(result.findings)
    for path in result.outputs:
        terminal.line(f"Wrote {path}")
