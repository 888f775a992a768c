"""`weightport predict`: its options and its terminal output."""

from collections import Counter
from typing import TYPE_CHECKING, Any

import click

import weightport
from weightport.cli.help import Command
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
    from weightport.api.predict import Predictions
    from weightport.export.predictions import Prediction

_IMAGES_SHOWN = 20


@click.command("predict", cls=Command)
@click.argument("source", metavar="CKPT", type=click.Path())
@click.argument("images", metavar="IMAGE...", nargs=-1, required=True, type=click.Path())
@click.option("-o", "--output", type=click.Path(), metavar="DIR", help="Default: a new folder under runs/.")
@click.option(
    "--image-size", metavar="N|native", help="The short side, or no resizing. Default: the checkpoint's own."
)
@click.option(
    "--min-score",
    type=float,
    default=0.5,
    metavar="X",
    help="Draw detections from this score. Default: the threshold stored with the weights, else 0.5. "
    "The JSON holds them from the detector's min_score, usually 0.05, or from X if that is lower.",
)
@click.option("--labels", type=click.Choice(["coco", "yolo"]), help="Also write what is drawn as a dataset.")
@click.option(
    "--focal-length",
    type=float,
    default=32,
    show_default=True,
    metavar="MM",
    help="For a Mesh R-CNN's meshes: the focal length in pixels * 32 / the image's width.",
)
@tile_options
@batch_option
@device_option
@force_option
@reading_options
@output_options
def command(as_json: bool, strict: bool, **options: Any) -> None:
    """Detect objects in images or folders, and draw them.

    CKPT is a checkpoint, a run's folder, or an ONNX file from `convert`.
    Writes a picture for each image, and predictions.json with the boxes, masks and keypoints.
    A Mesh R-CNN also gives an OBJ file and a picture for each object that is drawn.

    \b
    Examples:
      weightport predict runs/finetune photos
      weightport predict model_final.pkl street.jpg --config my.yaml -o out
      weightport predict runs/finetune new-photos --labels yolo
      weightport predict model.pth scans --image-size native --json
    """
    if click.get_current_context().get_parameter_source("min_score") is click.core.ParameterSource.DEFAULT:
        del options["min_score"]
    run(lambda progress: weightport.predict(progress=progress, **options), _show, as_json, strict)


def _show(terminal: Terminal, result: "Predictions") -> None:
    terminal.findings(result.findings)
    score = f"{result.min_score:g} or more{' (the stored threshold)' * result.is_threshold_stored}"
    terminal.heading(f"{result.checkpoint.architecture}: found with a score of {score}")
    terminal.table((p.image, _summary(p, result.min_score)) for p in result.predictions[:_IMAGES_SHOWN])
    if len(result.predictions) > _IMAGES_SHOWN:
        terminal.line(f"  and {len(result.predictions) - _IMAGES_SHOWN} more")
    terminal.line()
    meshes = sum(d.mesh is not None for p in result.predictions for d in p.detections)
    also = f", {counted(meshes, 'OBJ file')}" if meshes else ""
    terminal.line(f"Wrote the pictures{also} and predictions.json to {result.folder}")
    if result.dataset:
        terminal.line(f"The images with their labels, to correct and train on: {result.dataset}")


def _summary(prediction: "Prediction", min_score: float) -> str:
    counts = Counter(d.name for d in prediction.detections if d.score >= min_score)
    if counts:
        return ", ".join(f"{name} ({count})" for name, count in counts.most_common())
    best = prediction.detections[:1]
    return f"nothing (the best score is {best[0].score:.2f})" if best else "nothing"
