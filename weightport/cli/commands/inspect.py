"""`weightport inspect`: its options and its terminal output."""

from typing import TYPE_CHECKING, Any

import click

import weightport
from weightport.cli.help import Command
from weightport.cli.options import output_options, reading_options
from weightport.cli.runner import run, without_blas_threads
from weightport.cli.terminal import Terminal

if TYPE_CHECKING:
    from weightport.api.inspect import Inspection

_NAMES_SHOWN = 8


@click.command("inspect", cls=Command)
@click.argument("checkpoint", metavar="CKPT", type=click.Path())
@click.option("--keys", is_flag=True, help="List every tensor, and how it was read.")
@reading_options
@output_options
def command(as_json: bool, strict: bool, **options: Any) -> None:
    """Say what a checkpoint is, and what input it expects.

    \b
    Examples:
      weightport inspect hf://facebook/detr-resnet-50
      weightport inspect model_final.pkl --keys
    """
    without_blas_threads()
    run(lambda progress: weightport.inspect(**options), _show, as_json, strict)


def _show(terminal: Terminal, result: "Inspection") -> None:
    from weightport.cli.checkpoint_rows import convention_rows, tensor_summary

    names = ", ".join(result.class_names[:_NAMES_SHOWN]) + ", ..." * (len(result.class_names) > _NAMES_SHOWN)
    rows = [
        ("container", f"{result.container}: {result.tensors:,} tensors, {result.parameters:,} parameters"),
        *(("", note) for note in result.notes),
        ("wrapper", result.wrapper),
        ("layout", result.layout or "unknown"),
        ("architecture", result.architecture),
        ("classes", result.classes and f"{result.classes}{': ' * bool(names)}{names}"),
        ("threshold", result.threshold),
        ("config", result.config),
        *(tensor_summary(result.components, result.dropped) if result.components else ()),
    ]
    terminal.line(result.source, "bold")
    terminal.table(row for row in rows if row[1])
    if result.conventions:
        terminal.section("Conventions", convention_rows(result.conventions, result.shown_conventions))
    terminal.section("Measured from the weights", result.measured.items())
    terminal.section("Keys", ((key.key, key.shape, key.dtype, key.reading) for key in result.keys))
    if result.findings:
        terminal.line()
        terminal.findings(result.findings)
