"""`weightport diff`: its options and its terminal output."""

from typing import TYPE_CHECKING, Any

import click

import weightport
from weightport.cli.help import Command
from weightport.cli.options import force_option, json_option
from weightport.cli.runner import run, without_blas_threads
from weightport.cli.terminal import Terminal

if TYPE_CHECKING:
    from weightport.api.diff import Diff

_MOST_LINES = 40


@click.command("diff", cls=Command)
@click.argument("a", type=click.Path())
@click.argument("b", type=click.Path())
@click.option("--table", type=click.Path(), metavar="OUT", help="Write the rename table that turns A into B.")
@click.option(
    "--report",
    type=click.Path(),
    metavar="FILE.html",
    help="Write a page that draws how much each layer changed.",
)
@force_option
@json_option
@click.option(
    "--strict", is_flag=True, help="Exit with 1 unless all tensors are paired and no value changed."
)
def command(as_json: bool, **options: Any) -> None:
    """Say how the tensors of any two checkpoints differ.

    Tensors are paired by their values, so names, order and file formats do not matter. A and B are files,
    model folders or hf:// addresses.

    \b
    Examples:
      weightport diff pretrained.pth finetuned.pth --report change.html
      weightport diff original.pth ported.safetensors --table port.yaml
    """
    without_blas_threads()
    run(lambda progress: weightport.diff(progress=progress, **options), _show, as_json, options["strict"])


def _show(terminal: Terminal, result: "Diff") -> None:
    files, *sections = result._sections()
    terminal.table(files.rows, indent=0)
    terminal.table((note,) for note in result.notes)
    for title, rows, header in sections:
        terminal.section(title, rows[:_MOST_LINES], header)
        if rows[_MOST_LINES:]:
            terminal.line(
                f"  and {len(rows) - _MOST_LINES:,} more lines (--report and --json have all)", "dim"
            )
    terminal.line()
    terminal.findings(result.findings)
    terminal.line(result._headline(), "bold green" if result.same_values else "bold")
    if result.outputs:
        terminal.line(f"Wrote {' and '.join(map(str, result.outputs))}", "bold green")
