"""`weightport verify`: its options and its terminal output."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

import weightport
from weightport.cli.help import Command
from weightport.cli.options import device_option, force_option, output_options, pairs, reading_options
from weightport.cli.runner import run
from weightport.cli.terminal import Terminal
from weightport.model.conventions import INPUT_PRESETS
from weightport.model.words import number

if TYPE_CHECKING:
    from weightport.api.verify import Verification
    from weightport.diagnosis.first_step import FirstStep

_SOURCE_OPTIONS = ("layout", "network", "body", "mapping", "config", "input", "conventions")
_COLUMNS = {
    "RMS": "the size of the output; trained networks keep between 0.01 and 10",
    "varies by image": "near 0%, the output ignores the image",
    "at or below 0": "the share that a ReLU zeroes",
    "misfit": "how far the norms' inputs are from their stored statistics",
    "error against source": "as a share of its output; a copy is under 0.001",
}

_GROUPS = {
    "How to read the SOURCE of --against": "--against-from --against-network --against-body "
    "--against-mapping --against-config --against-input --against-set",
}


def _for_source(flag: str, name: str, **settings: Any) -> Any:
    return click.option(
        f"--against-{flag}", f"against_{name}", help=f"Like --{flag}, but for SOURCE.", **settings
    )


@click.command(cls=Command, groups=_GROUPS)
@click.argument("checkpoint", metavar="CKPT", type=click.Path())
@click.option("--calib", type=click.Path(), metavar="DIR", help="Images to run on. Default: built-in ones.")
@click.option(
    "--against",
    type=click.Path(),
    metavar="SOURCE",
    help="Compare each layer with the checkpoint that CKPT was made from.",
)
@click.option(
    "--data",
    type=click.Path(),
    metavar="DATASET",
    help="Also check the classes, and the losses at the start of training.",
)
@click.option("--report", type=click.Path(), metavar="FILE.html", help="Write a page with charts.")
@click.option(
    "--images",
    type=int,
    metavar="N",
    help="How many images to use. Default: 16, and 4 to compare detections.",
)
@click.option("--image-size", metavar="N|native", help="The short side, for detections and losses.")
@force_option
@device_option
@reading_options
@_for_source("from", "layout", metavar="LAYOUT")
@_for_source("network", "network", metavar="NAME")
@_for_source("body", "body", metavar="NAME")
@_for_source("mapping", "mapping", metavar="TABLE", type=click.Path())
@_for_source("config", "config", metavar="FILE", type=click.Path())
@_for_source("input", "input", metavar="PRESET", type=click.Choice(list(INPUT_PRESETS)))
@_for_source("set", "conventions", metavar="NAME=VALUE", multiple=True, callback=pairs)
@output_options
def command(as_json: bool, strict: bool, **options: Any) -> None:
    """Check that weights are sound, or name the fault and its fix.

    \b
    Examples:
      weightport verify r50.pkl --calib photos
      weightport verify r50.pkl --against original.pth --report r50.html
      weightport verify model_final.pth --config my.yaml --data my-dataset
    """
    options["against_reading"] = {name: options.pop(f"against_{name}") for name in _SOURCE_OPTIONS}
    run(lambda progress: weightport.verify(progress=progress, **options), _show, as_json, strict)


def _show(terminal: Terminal, result: "Verification") -> None:
    doubtful = any(finding.severity == "warning" for finding in result.findings)
    terminal.line(result.verdict, f"bold {'red' if not result.ok else 'yellow' if doubtful else 'green'}")
    remedies = [finding.remedy for finding in result.findings]
    for index, finding in enumerate(result.findings):
        is_repeat = finding.remedy and finding.remedy in remedies[:index]
        terminal.line()
        terminal.findings(
            [replace(finding, remedy="The fix above also fixes this.") if is_repeat else finding]
        )
    terminal.line()
    terminal.table(result.facts, indent=0)
    told = ((rule, f"{m.verdict} ({m.confidence})") for rule, m in result.measurements.items() if m.verdict)
    terminal.section("What the weights show", told)
    _show_stages(terminal, result)
    if result.detections:
        terminal.heading("Detections against the source's")
        terminal.line(f"  {result.detections}")
    if result.first_step:
        _show_first_step(terminal, result.first_step)
    terminal.not_checked(result.not_checked)
    if result.report:
        terminal.line()
        terminal.line(f"Report: {result.report}")


def _show_stages(terminal: Terminal, result: "Verification") -> None:
    header = ["stage", *_COLUMNS]
    rows = [
        [
            stage.name,
            number(stage.rms),
            number(stage.dependence, ".0%"),
            number(stage.zeros, ".0%"),
            number(stage.misfit, ".2f"),
            number(result.errors.get(stage.name), ".2g"),
        ]
        for stage in result.stages
    ]
    filled = [column for column in range(len(header)) if any(row[column] != "-" for row in rows)]
    terminal.section("Outputs", ([row[c] for c in filled] for row in rows), [header[c] for c in filled])
    if rows:
        terminal.line()
    for name in (header[column] for column in filled[1:]):
        terminal.line(f"  {name}: {_COLUMNS[name]}", "dim")


def _show_first_step(terminal: Terminal, step: "FirstStep") -> None:
    fresh = f", with fresh {', '.join(step.fresh)}" if step.fresh else ""
    expected = {name: number(loss) if loss else "depends on the data" for name, loss in step.expected.items()}
    terminal.section(
        f"Step 0 of training, at size {step.size}{fresh}",
        ((name, number(loss), expected[name]) for name, loss in step.losses.items()),
        header=("loss", "value", "expected of a fresh head"),
    )
    rpn, head = number(step.rpn_deltas), number(step.box_deltas)
    terminal.line(
        f"  {step.proposals:.0f} proposals per image, which cover {step.covered:.0%} of the objects"
    )
    terminal.line(f"  box deltas (RMS): {rpn} {step.delta_places[0]}, {head} {step.delta_places[1]}")
