"""`weightport explain`: its options and its terminal output."""

from typing import TYPE_CHECKING

import click

import weightport
from weightport.cli.help import Command
from weightport.cli.options import output_options
from weightport.cli.runner import run
from weightport.cli.terminal import Terminal

if TYPE_CHECKING:
    from weightport.api.explain import Explanation


def _complete_rule(context: click.Context, argument: click.Parameter, typed: str) -> list[str]:
    return [name for name in weightport.explain().rules if name.startswith(typed)]


@click.command("explain", cls=Command)
@click.argument("rule", required=False, shell_complete=_complete_rule)
@output_options
def command(rule: str | None, as_json: bool, strict: bool) -> None:
    """Explain an error or warning by its name, or list them all.

    \b
    Example:
      weightport explain channel-order
    """
    run(lambda progress: weightport.explain(rule), _show, as_json, strict)


def _show(terminal: Terminal, result: "Explanation") -> None:
    if len(result.rules) > 1:
        terminal.table(((name, text.partition("\n")[0]) for name, text in result.rules.items()), indent=0)
        return
    for name, text in result.rules.items():
        terminal.line(name, "bold")
        for line in text.split("\n"):
            terminal.line(line)
