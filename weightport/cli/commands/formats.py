"""`weightport formats`: its options and its terminal output."""

from typing import TYPE_CHECKING

import click

import weightport
from weightport.cli.help import Command
from weightport.cli.options import output_options
from weightport.cli.runner import run
from weightport.cli.terminal import Terminal

if TYPE_CHECKING:
    from weightport.api.formats import Formats


@click.command("formats", cls=Command)
@output_options
def command(as_json: bool, strict: bool) -> None:
    """List the frameworks' formats, for --from and --to.

    \b
    Example:
      weightport formats --json
    """
    run(lambda progress: weightport.formats(), _show, as_json, strict)


def _show(terminal: Terminal, result: "Formats") -> None:
    from weightport.tables.layouts import ENDINGS

    rows = ((layout.name, layout.format or "(read only)", layout.description) for layout in result.layouts)
    terminal.table(rows, header=("--from", "--to", "what"), indent=0)
    terminal.line()
    terminal.line(f"--to takes any of these file endings, as in detectron2-pth: {', '.join(ENDINGS)}.")
    terminal.line("With --keep-names, --to is the ending alone.")
