"""`weightport map`: its options and its terminal output."""

from typing import TYPE_CHECKING, Any

import click

import weightport
from weightport.cli.help import Command
from weightport.cli.options import force_option, output_options
from weightport.cli.runner import run, without_blas_threads
from weightport.cli.terminal import Terminal
from weightport.model.shell import quote

if TYPE_CHECKING:
    from weightport.api.draft_table import DraftedTable


@click.command("map", cls=Command)
@click.argument("source", type=click.Path())
@click.argument("target", type=click.Path())
@click.option("-o", "--output", required=True, type=click.Path(), metavar="TABLE", help="The table to write.")
@click.option("--network", metavar="NAME", help="The network to take, where SOURCE holds several.")
@click.option(
    "--as-mapping",
    is_flag=True,
    help="Draft a --mapping table. TARGET is the same network in a known layout.",
)
@force_option
@output_options
def command(as_json: bool, strict: bool, **options: Any) -> None:
    """Draft a table that renames the tensors of any network.

    The table goes from SOURCE's names to TARGET's.
    TARGET may hold a fresh initialisation: only its names, shapes and order count.

    \b
    Examples:
      weightport map theirs.safetensors mine-untrained.pth -o table.yaml
      weightport map mine.npz resnet18.pth --as-mapping -o mynet.yaml
    """
    without_blas_threads()
    run(
        lambda progress: weightport.draft_table(**options),
        lambda terminal, result: _show(terminal, result, options["as_mapping"]),
        as_json,
        strict,
    )


def _show(terminal: Terminal, result: "DraftedTable", as_mapping: bool) -> None:
    guesses = len(result.guesses)
    rows = [
        (
            "paired",
            f"{len(result.pairs):,} tensors: {len(result.pairs) - guesses:,} sure, {guesses:,} guessed",
        ),
        ("filled in", result.filled and f"{len(result.filled):,} (counters and index buffers)"),
        ("left over", f"{len(result.unfilled):,} of the target, {len(result.unused):,} of the source"),
    ]
    terminal.line(f"{result.source} -> {result.target}", "bold")
    terminal.table(row for row in rows[: 1 if as_mapping else None] if row[1])
    if result.findings:
        terminal.line()
        terminal.findings(result.findings)
    terminal.not_checked(result.not_checked)
    source, table = quote(result.source), quote(str(result.outputs[0]))
    command = f"convert {source} --rename {table} --to safetensors"
    terminal.line()
    terminal.line(f"Wrote {result.outputs[0]}", "bold")
    terminal.line(f"Next: weightport {f'verify {source} --mapping {table}' if as_mapping else command}")
