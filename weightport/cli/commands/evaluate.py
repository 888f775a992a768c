"""`weightport evaluate`: its options and its terminal output."""

from typing import TYPE_CHECKING, Any

import click

import weightport
from weightport.cli.metrics import show_metrics
from weightport.cli.options import device_option, force_option, output_options, reading_options, tile_options
from weightport.cli.runner import run
from weightport.cli.terminal import Terminal
from weightport.model.words import counted

if TYPE_CHECKING:
    from weightport.api.evaluate import Evaluation


@click.command()
@click.argument("checkpoint", metavar="CKPT", type=click.Path())
@click.option("--data", type=click.Path(), required=True, metavar="DATASET", help="The labelled images.")
@click.option("--split", metavar="NAME", help="train, val, test or all. Default: what was held out.")
@click.option("--image-size", type=int, metavar="N", help="The short side. Default: the checkpoint's own.")
@click.option("--seed", type=int, default=0, metavar="N", help="Of an older run, for its held-out images.")
@click.option("-o", "--output", type=click.Path(), metavar="DIR", help="Default: a new folder under runs/.")
@force_option
@tile_options
@device_option
@reading_options
@output_options
def command(as_json: bool, strict: bool, **options: Any) -> None:
    """Score a detector: COCO AP for boxes, masks and keypoints, and mesh AP.

    Writes the detections as COCO results with the dataset's own ids, AP by class, precision-recall curves,
    and predictions beside the truth.

    \b
    Examples:
      weightport evaluate runs/finetune/weights/best.safetensors --data my-dataset --split test
      weightport evaluate model_final.pkl --data instances_val2017.json --json
    """
    run(lambda progress: weightport.evaluate(progress=progress, **options), _show, as_json, strict)


def _show(terminal: Terminal, result: "Evaluation") -> None:
    terminal.findings(result.findings)
    terminal.not_checked(result.not_checked)
    which = "" if result.split == "all" else f" of the {result.split} split"
    size = f"at short side {result.image_size}" if result.image_size else "at full resolution"
    size = f"in tiles of {result.tile}" if result.tile else size
    terminal.heading(f"{counted(result.images, 'image')}{which}, {size}")
    show_metrics(terminal, result.metrics, result.per_class)
    terminal.line()
    terminal.line(f"COCO results, curves and pictures: {result.folder}")
