"""`weightport convert`: its options and its terminal output."""

from typing import TYPE_CHECKING, Any

import click

import weightport
from weightport.cli.help import Command
from weightport.cli.options import force_option, in_channels_option, output_options, reading_options
from weightport.cli.runner import run, without_blas_threads
from weightport.cli.terminal import Terminal

if TYPE_CHECKING:
    from weightport.api.convert import Conversion

_GROUPS = {
    "Changing the network": "--only --fold-input --image-size --in-channels --threshold",
    "With --to onnx": "--calib --precision --plain-resize",
    "For any network, also one that weightport cannot build": "--keep-names --rename --reverse",
}


def _complete_format(context: click.Context, option: click.Parameter, typed: str) -> list[str]:
    formats = (layout.format for layout in weightport.formats().layouts)
    return [name for name in formats if name and name.startswith(typed)]


@click.command("convert", cls=Command, groups=_GROUPS)
@click.argument("checkpoint", metavar="CKPT", type=click.Path())
@click.option(
    "--to",
    required=True,
    metavar="FORMAT",
    shell_complete=_complete_format,
    help="Such as detectron2-pkl, mmdet-pth or onnx. `weightport formats` lists them.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(),
    help="A file or a folder. Default: here, named after CKPT and FORMAT.",
)
@click.option("--only", type=click.Choice(["backbone"]), help="Take the backbone out of any detector.")
@click.option(
    "--fold-input",
    is_flag=True,
    help="Change the first layer to suit the target's usual mean, std and channel order.",
)
@click.option("--image-size", type=int, metavar="N", help="Build a ViT or Swin for images of N x N.")
@click.option("--threshold", type=float, metavar="X", help="Store this confidence threshold with a detector.")
@click.option(
    "--calib",
    type=click.Path(),
    metavar="DIR",
    help="Your images, on which the file is checked and int8 is calibrated.",
)
@click.option(
    "--precision",
    type=click.Choice(["float32", "float16", "int8"]),
    default="float32",
    help="The number type of the layers. int8 needs --calib.",
)
@click.option("--plain-resize", is_flag=True, help="Resize without the operator that TensorRT rejects.")
@click.option("--keep-names", is_flag=True, help="Change only the file format, as in --to safetensors.")
@click.option(
    "--rename", type=click.Path(), metavar="TABLE", help="Apply a table that `map` or `diff` wrote."
)
@click.option("--reverse", is_flag=True, help="Apply that table backwards.")
@click.option("--dry-run", is_flag=True, help="Check and show the plan; write nothing.")
@force_option
@in_channels_option
@reading_options
@output_options
def command(as_json: bool, **options: Any) -> None:
    """Write the weights for another framework, with a config.

    CKPT is a file, a model folder, or hf://owner/name[@revision][/file].

    \b
    Examples:
      weightport convert hf://timm/resnet50.a1_in1k --to detectron2-pkl
      weightport convert best.pth --input minus-one-to-one --to detectron-pkl
      weightport convert model_final.pkl --config my.yaml --to mmdet-pth
      weightport convert runs/finetune --to onnx --precision int8 --calib photos
      weightport convert runs/finetune --to onnx --calib photos
      weightport convert anything.pth --keep-names --to safetensors
      weightport convert anything.pth --rename table.yaml --to safetensors
    """
    if options["to"] != "onnx":  # which runs the network
        without_blas_threads()
    run(lambda progress: weightport.convert(progress=progress, **options), _show, as_json, options["strict"])


def _show(terminal: Terminal, result: "Conversion") -> None:
    from weightport.cli.checkpoint_rows import assumed_rows, convention_rows, tensor_summary

    names = f"renamed by {result.renamed_by}" if result.renamed_by else "names kept"
    what = f"{result.architecture}, {result.layout}" if result.layout else names
    terminal.line(f"{result.source} ({what}) -> {result.format}", "bold")
    rows = tensor_summary(result.components, result.dropped) + [("", note) for note in result.notes]
    if result.conventions:
        shown = [
            name
            for name in result.shown_conventions
            if name in ("order", "mean", "intensity_range", "stride_in")
        ]
        rows += convention_rows(result.conventions, shown)
        rows += assumed_rows(result.conventions, result.shown_conventions)
    terminal.table(rows + [("threshold", f"{result.threshold}")] * bool(result.threshold))
    terminal.section("Differences", ((d.name, d.treatment, d.detail) for d in result.differences))
    terminal.line()
    terminal.findings(result.findings)
    verb = "Wrote" if result.written else "Dry run. Would write"
    terminal.line(f"{verb} {' and '.join(map(str, result.outputs))}", "bold green")
