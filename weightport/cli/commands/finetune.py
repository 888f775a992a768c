"""`weightport finetune`: its options and its terminal output."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

import weightport
from weightport.cli.metrics import show_metrics
from weightport.cli.options import (
    device_option,
    in_channels_option,
    output_options,
    reading_options,
    tile_options,
)
from weightport.cli.runner import run, with_huge_pages
from weightport.cli.terminal import Terminal
from weightport.model.errors import ChecksFailed, WeightportError
from weightport.model.families import head_choices
from weightport.model.results import Progress, silent
from weightport.model.shell import quote

if TYPE_CHECKING:
    from weightport.api.finetune import DryRun, Finetuned


@click.command()
@click.argument("checkpoint", metavar="[CKPT]", type=click.Path(), required=False)
@click.option(
    "--data", type=click.Path(), metavar="DATASET", help="Trains on its train split, never on test."
)
@click.option(
    "--val", type=click.Path(), metavar="DATASET", help="Choose `best` on this, not on the val split."
)
@click.option(
    "--task", type=click.Choice(["box", "mask", "keypoint", "mesh"]), help="Default: from the labels."
)
@click.option(
    "--head", type=click.Choice(list(head_choices())), help="Default: the detector's own, else faster."
)
@click.option("-o", "--output", type=click.Path(), metavar="RUN", help="Default: a new folder under runs/.")
@click.option(
    "--resume", type=click.Path(), metavar="RUN", help="Continue this run exactly where it stopped."
)
@click.option("--dry-run", is_flag=True, help="Check, show the settings, and estimate time and memory.")
@click.option("--steps", type=int, metavar="N", help="Updates. Default: 12 epochs; more for a small dataset.")
@click.option("--batch-size", type=int, metavar="N", help="Images per update, over all devices and passes.")
@click.option("--lr", type=float, metavar="X", help="The highest rate. Default: in proportion to the batch.")
@click.option("--image-size", type=int, metavar="N", help="The short side, in pixels.")
@click.option("--seed", type=int, metavar="N", help="For new layers, order and sampling. Default: 0.")
@click.option("--recipe", type=click.Choice(["adamw", "sgd"]), help="adamw (default), or Detectron2's sgd.")
@click.option("--warmup", type=int, metavar="N", help="Steps in which the rate rises.")
@click.option("--rois", type=int, metavar="N", help="Regions sampled per image.")
@click.option("--norms", type=click.Choice(["frozen", "affine", "trained"]), help="What batch norms learn.")
@click.option(
    "--frozen-stages",
    type=int,
    metavar="N",
    help="0 freezes nothing, 1 the stem, 2 res2 too, 5 the whole body.",
)
@click.option("--body-lr", type=float, metavar="X", help="The share of the rate for the body's last block.")
@click.option(
    "--layer-decay", type=float, metavar="X", help="Each earlier block's share of the next one's rate."
)
@click.option(
    "--drop-path", type=float, metavar="X", help="The chance that the body's last block is left out."
)
@click.option(
    "--checkpointing", is_flag=True, default=None, help="Compute the body's blocks twice, to save memory."
)
@click.option("--flip/--no-flip", default=None, help="Mirror half of the images.")
@click.option(
    "--smallest-scale", type=float, metavar="X", help="Vary the image size down to this share of it."
)
@click.option(
    "--augment", metavar="NAMES", help="none, or any of scale, colour and overhead, with commas between."
)
@click.option("--ema/--no-ema", default=None, help="Score and keep a moving average of the weights.")
@click.option("--patience", type=int, metavar="N", help="Stop after N evaluations without a new best.")
@click.option("--val-every", type=int, metavar="N", help="Steps between evaluations.")
@click.option("--save-every", type=int, metavar="N", help="Steps between saves. Default: about a minute's.")
@click.option("--verify/--no-verify", default=True, help="Check the weights first (default).")
@tile_options
@device_option
@click.option("--devices", type=int, metavar="N", help="Processes on this machine, one for each GPU.")
@click.option("--accumulate", type=int, metavar="N", help="Take each batch in N passes, to save memory.")
@click.option(
    "--precision", type=click.Choice(["float32", "bfloat16", "float16"]), help="Default: from the hardware."
)
@click.option("--compile", is_flag=True, default=None, help="Run the body and FPN through torch.compile.")
@in_channels_option
@reading_options
@output_options
def command(as_json: bool, strict: bool, dry_run: bool, **options: Any) -> None:
    """Train a detector, after checking the weights, the data and the schedule.

    CKPT is a backbone or any framework's detector. The weights go to RUN/weights/best.safetensors and
    last.safetensors. Ctrl-C saves first.

    \b
    Examples:
      weightport finetune hf://timm/resnet18.a1_in1k --data my-dataset
      weightport finetune model_final.pkl --data train.json --val val.json --task mask
      weightport finetune r50.pkl --data my-dataset --devices 4 --batch-size 16
      weightport finetune --resume runs/finetune
    """
    with_huge_pages()

    def job(progress: Progress) -> "Finetuned":
        return weightport.finetune(strict=strict, progress=progress, **options)

    def dry_job(progress: Progress) -> "DryRun":
        return weightport.finetune(strict=strict, dry_run=True, progress=progress, **options)

    if dry_run:
        run(dry_job, _show_dry_run, as_json, strict)
    elif "WORLD_SIZE" in os.environ and os.environ.get("RANK", "0") != "0":
        _work_in_silence(job)
    else:
        run(job, show, as_json, strict, brief=True)


def _work_in_silence(job: Callable[[Progress], "Finetuned"]) -> None:
    """Under torchrun the first process speaks for all. One that failed early would get the others killed."""
    try:
        job(silent)
    except (ChecksFailed, KeyboardInterrupt):
        return
    except WeightportError as error:
        raise click.ClickException(f"Process {os.environ['RANK']}: {error}") from error


def show(terminal: Terminal, result: "Finetuned") -> None:
    terminal.findings(result.findings)
    terminal.not_checked(result.not_checked)
    where = (
        "the validation images" if result.has_val else "TRAINING images, as there are no validation images"
    )
    terminal.heading(f"Step {result.best_step} of {result.steps}, scored on {where}")
    show_metrics(terminal, result.metrics, result.per_class)
    terminal.line()
    terminal.line(f"Weights: {result.best}")
    if result.threshold:
        terminal.line(f"Threshold, chosen for the best F1 and stored with them: {result.threshold:g}")
    terminal.line(f"Curves, pictures and logs: {result.run}")
    terminal.line(f"To use them: weightport predict {quote(str(result.best))} IMAGE")


def _show_dry_run(terminal: Terminal, result: "DryRun") -> None:
    estimate, settings = result.estimate, result.settings
    memory = f", and {estimate.peak_bytes / 2**30:.1f} GiB of memory" if estimate.peak_bytes else ""
    terminal.line(
        f"On {settings['device']}, this run would take about {_duration(estimate.seconds)}{memory}.", "bold"
    )
    terminal.line(
        f"A step takes {estimate.seconds_per_step:.2g} s, and an evaluation "
        f"{_duration(estimate.seconds_per_evaluation)}. Nothing was written."
    )
    terminal.findings(result.findings)
    terminal.not_checked(result.not_checked)
    rows = [
        (name.replace("_", "-"), _shown(settings[name]), origin) for name, origin in result.origins.items()
    ]
    terminal.section("Settings", rows)


def _shown(value: object) -> object:
    return ("no", "yes")[value] if isinstance(value, bool) else "-" if value is None else value


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 6000 else f"{seconds / 3600:.1f} hours"
