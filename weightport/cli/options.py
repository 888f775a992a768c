"""Options that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from weightport.model.conventions import INPUT_PRESETS

_Command = TypeVar("_Command", bound=Callable[..., Any])


def _together(*options: Callable[[Any], Any]) -> Callable[[_Command], _Command]:
    def decorate(command: _Command) -> _Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _per_band(context: click.Context, option: click.Parameter, text: str | None) -> list[float] | None:
    if text is None:
        return None
    try:
        numbers = [float(part) for part in text.strip("[]() ").replace(",", " ").split()]
    except ValueError:
        numbers = []
    if not numbers:
        raise click.BadParameter("give one number, or one for each band, such as 0.485,0.456,0.406")
    return numbers * 3 if len(numbers) == 1 else numbers  # equal numbers stand for any count of bands


def pairs(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    if any("=" not in text for text in texts):
        raise click.BadParameter("write NAME=VALUE, such as stride_in=1x1")
    return {name.strip(): value for name, _, value in (text.partition("=") for text in texts)}


# The parameter names are the keys of `ReadOptions`, so a command passes them on as **reading.
reading_options = _together(
    click.option(
        "--from",
        "layout",
        metavar="LAYOUT",
        help="The framework whose names it has. `weightport formats` lists them.",
    ),
    click.option("--network", metavar="NAME", help="The network to take, where the file holds several."),
    click.option("--body", metavar="NAME", help="Its architecture in timm, where the shapes fit several."),
    click.option(
        "--mapping", type=click.Path(), metavar="TABLE", help="A table that describes your own names."
    ),
    click.option(
        "--config",
        type=click.Path(),
        metavar="FILE",
        help="Your Detectron, Detectron2, Mesh R-CNN, MMDetection or tensorpack config. "
        "It is parsed, never run.",
    ),
    click.option(
        "--input", type=click.Choice(list(INPUT_PRESETS)), help="A preset for the four options below."
    ),
    click.option(
        "--order", type=click.Choice(["RGB", "BGR"], case_sensitive=False), help="The order of the channels."
    ),
    click.option("--range", type=float, metavar="1|255", help="The value of a white pixel, before the mean."),
    click.option("--mean", callback=_per_band, metavar="A,B,C", help="What is subtracted from each channel."),
    click.option("--std", callback=_per_band, metavar="A,B,C", help="What each channel is then divided by."),
    click.option(
        "--set",
        "conventions",
        multiple=True,
        callback=pairs,
        metavar="NAME=VALUE",
        help="Any other setting that the tensors do not show, such as stride_in=1x1. "
        "`weightport inspect` lists them.",
    ),
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object; progress goes to stderr."
)
output_options = _together(
    json_option,
    click.option("--strict", is_flag=True, help="Count warnings as errors."),
)
device_option = click.option(
    "--device", default="auto", show_default=True, help="auto, cpu, cuda[:N] or mps."
)
in_channels_option = click.option(
    "--in-channels",
    type=int,
    metavar="N",
    help="Adapt the first layer to N channels (bands). --mean and --std are then those of the new input.",
)
tile_options = _together(
    click.option("--tile", type=int, metavar="N", help="Work on N x N crops at full resolution; 0 for none."),
    click.option(
        "--overlap", type=float, metavar="X", help="The fraction by which tiles overlap. Default: 0.2."
    ),
)
batch_option = click.option(
    "--batch-size",
    type=int,
    metavar="N",
    help="Images at a time. Default: 1 on a CPU, and up to 16 on a GPU.",
)
force_option = click.option("--force", is_flag=True, help="Replace outputs that already exist.")
