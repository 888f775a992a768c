"""`weightport verify`: its options and its terminal output."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

import weightport
from weightport.cli.options import device_option, force_option, output_options, pairs, reading_options
from weightport.cli.runner import run
from weightport.cli.terminal import Terminal
from weightport.model.conventions import INPUT_PRESETS
from weightport.model.words import number

if TYPE_CHECKING:
    from weightport.api.verify import Verification
    from weightport.diagnosis.first_step import FirstStep

_SOURCE_OPTIONS = ("layout", "network", "mapping", "config", "input", "conventions")


@click.command()
@click.argument("checkpoint", metavar="CKPT", type=click.Path())
@click.option("--calib", type=click.Path(), metavar="DIR", help="Images to run on. Default: built-in ones.")
@click.option("--against", type=click.Path(), metavar="SOURCE", help="What CKPT was converted from.")
@click.option("--data", type=click.Path(), metavar="DATASET", help="Check classes, and the losses at step 0.")
@click.option("--report", type=click.Path(), metavar="FILE.html", help="Write one self-contained page.")
@click.option(
    "--images", type=int, metavar="N", help="How many to use. Default: 16; 4 to compare detections."
)
@click.option("--image-size", metavar="N|native", help="The short side, for detections and losses.")
@force_option
@device_option
@reading_options
@click.option("--against-from", "against_layout", metavar="LAYOUT", help="--from, for the source.")
@click.option("--against-network", metavar="NAME", help="--network, for the source.")
@click.option("--against-mapping", type=click.Path(), metavar="TABLE", help="--mapping, for the source.")
@click.option("--against-config", type=click.Path(), metavar="FILE", help="--config, for the source.")
@click.option(
    "--against-input",
    type=click.Choice(list(INPUT_PRESETS)),
    metavar="PRESET",
    help="--input, for the source.",
)
@click.option(
    "--against-set",
    "against_conventions",
    multiple=True,
    callback=pairs,
    metavar="NAME=VALUE",
    help="--set, for the source.",
)
@output_options
def command(as_json: bool, strict: bool, **options: Any) -> None:
    """Run the network; name the first bad layer, the cause and the fix.

    \b
    Examples:
      weightport verify r50.pkl --calib photos
      weightport verify r50.pkl --against hf://timm/resnet50.a1_in1k --report r50.html
      weightport verify model_final.pth --config my_config.yaml --data my-dataset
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
            [replace(finding, remedy="The fix above mends this too.") if is_repeat else finding]
        )
    terminal.line()
    terminal.table(result.facts, indent=0)
    if measured := [(rule, found) for rule, found in result.measurements.items() if found.verdict]:
        terminal.heading("What the weights show")
        terminal.table((rule, f"{found.verdict} ({found.confidence})") for rule, found in measured)
    if result.stages:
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
    header = ["stage", "RMS", "varies by image", "at or below 0", "misfit", "error against source"]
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
    terminal.heading("Outputs")
    terminal.table(([row[c] for c in filled] for row in rows), [header[c] for c in filled])


def _show_first_step(terminal: Terminal, step: "FirstStep") -> None:
    fresh = f", with fresh {', '.join(step.fresh)}" if step.fresh else ""
    terminal.heading(f"Step 0 of training, at size {step.size}{fresh}")
    terminal.table(
        (
            (
                name,
                number(loss),
                number(step.expected[name]) if step.expected[name] else "depends on the data",
            )
            for name, loss in step.losses.items()
        ),
        ("loss", "value", "expected of a fresh head"),
    )
    terminal.line(
        f"  {step.proposals:.0f} proposals per image, which cover {step.covered:.0%} of the objects"
    )
    terminal.line(
        f"  box deltas (RMS): {number(step.rpn_deltas)} in the RPN, {number(step.box_deltas)} in the head"
    )
