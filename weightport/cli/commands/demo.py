"""`weightport demo`: its options and its terminal output."""

from typing import TYPE_CHECKING, Any

import click

import weightport
from weightport.cli.commands.finetune import show as show_run
from weightport.cli.help import Command
from weightport.cli.options import device_option, output_options
from weightport.cli.runner import run
from weightport.cli.terminal import Terminal

if TYPE_CHECKING:
    from weightport.api.demo import Demo


@click.command(cls=Command)
@click.option("-o", "--output", type=click.Path(), metavar="DIR", help="Default: a new folder under runs/.")
@click.option("--steps", type=int, metavar="N", help="Training steps. Default: 100.")
@device_option
@output_options
def command(as_json: bool, strict: bool, **options: Any) -> None:
    """Convert, verify and fine-tune a small example.

    Takes ResNet-18 from the Hugging Face hub (47 MB), converts it for Detectron2, verifies the result against
    its source, and trains a detector on generated shapes. It needs no files.

    \b
    Example:
      weightport demo
    """
    run(lambda progress: weightport.demo(progress=progress, **options), _show, as_json, strict)


def _show(terminal: Terminal, result: "Demo") -> None:
    terminal.findings(finding for finding in result.findings if finding not in result.trained.findings)
    show_run(terminal, result.trained)
    terminal.line(f"To see what it learnt, open {result.trained.run / 'predictions.jpg'}")
