"""`weightport evaluate`: its options and its terminal output."""

from typing import TYPE_CHECKING, Any

import click

import weightport
from weightport.cli.help import Command
from weightport.cli.metrics import MOST_CLASSES_SHOWN, show_metrics, shown
from weightport.cli.options import (
    batch_option,
    device_option,
    force_option,
    output_options,
    reading_options,
    tile_options,
)
from weightport.cli.runner import run
from weightport.cli.terminal import Terminal
from weightport.model.words import counted

if TYPE_CHECKING:
    from weightport.api.evaluate import Evaluation


@click.command(cls=Command)
@click.argument("checkpoint", metavar="CKPT", type=click.Path())
@click.option("--data", type=click.Path(), required=True, metavar="DATASET", help="The labelled images.")
@click.option("--split", metavar="NAME", help="train, val, test or all. Default: what was held out.")
@click.option("--image-size", type=int, metavar="N", help="The short side. Default: the checkpoint's own.")
@click.option(
    "--threshold",
    type=float,
    metavar="X",
    help="The score from which a detection counts, for precision and recall. "
    "Default: the stored one, else the best.",
)
@click.option(
    "--seed",
    type=int,
    default=0,
    metavar="N",
    help="For weights that do not record their images: the seed that held out the validation split.",
)
@click.option("-o", "--output", type=click.Path(), metavar="DIR", help="Default: a new folder under runs/.")
@force_option
@tile_options
@batch_option
@device_option
@reading_options
@output_options
def command(as_json: bool, strict: bool, **options: Any) -> None:
    """Score a detector, and show what it gets wrong.

    Gives COCO's AP, precision and recall at a recommended threshold, and what each kind of error costs.
    Writes COCO results, tables, and report.html with the worst images and the likeliest label mistakes.

    CKPT is a checkpoint, a run's folder, or an ONNX file from `convert`.

    \b
    Examples:
      weightport evaluate runs/finetune --data my-dataset --split test
      weightport evaluate model_final.pkl --data instances_val2017.json --json
    """
    run(lambda progress: weightport.evaluate(progress=progress, **options), _show, as_json, strict)


def _show(terminal: Terminal, result: "Evaluation") -> None:
    terminal.findings(result.findings)
    terminal.not_checked(result.not_checked)
    terminal.heading(result.scored)
    show_metrics(terminal, result.metrics, result.per_class, by_class=False)
    _show_analysis(terminal, result)
    terminal.line()
    terminal.line(f"COCO results, curves and tables: {result.folder}")
    doubted = len(result.analysis.suspects)
    also = f" and {counted(doubted, 'possible label mistake')}" if doubted else ""
    terminal.line(f"The worst images{also}: {result.report}")


def _show_analysis(terminal: Terminal, result: "Evaluation") -> None:
    from weightport.evaluation.analysis import THRESHOLD_SOURCES

    analysis = result.analysis
    terminal.heading(
        f"At a threshold of {analysis.threshold:g}, {THRESHOLD_SOURCES[analysis.threshold_source]}"
    )
    rows = [
        [
            name,
            f"{own.objects:7,}",
            *(shown(ap[name]) for ap in result.per_class.values()),
            *map(shown, (own.precision, own.recall, own.f1)),
        ]
        for name, own in analysis.per_class.items()
        if own.objects or own.wrong
    ]
    means = [
        "mean",
        "",
        *(shown(values["AP"]) for values in result.metrics.values()),
        *map(shown, analysis.mean.values()),
    ]
    header = [
        "class",
        "objects",
        *(f"{task} AP" for task in result.per_class),
        "precision",
        "recall",
        "   F1",
    ]
    terminal.table(rows[:MOST_CLASSES_SHOWN] + [means] * (len(rows) > 1), header)
    if len(rows) > MOST_CLASSES_SHOWN:
        terminal.line(f"  and {len(rows) - MOST_CLASSES_SHOWN} more in per_class.csv")
    if analysis.threshold_source == "these-images":
        terminal.line(f"  To store it with the weights: convert --threshold {analysis.threshold:g}", "dim")
    costs = sorted(analysis.errors.items(), key=lambda item: -item[1].ap_lost)
    if lost := ", ".join(f"{kind} {cost.ap_lost:.1f}" for kind, cost in costs if cost.ap_lost >= 0.05):
        terminal.line()
        terminal.line(f"Box AP50 lost to each kind of error: {lost}")
