"""`weightport finetune`: its options and its terminal output."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

import weightport
from weightport.cli.help import Command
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

_GROUPS = {
    "Schedule": "--steps --batch-size --lr --recipe --warmup --seed",
    "Validation and saving": "--val-every --patience --ema --save-every",
    "Images": "--image-size --tile --overlap --in-channels --augment --flip --smallest-scale",
    "What is trained": "--rois --norms --frozen-stages --body-lr --layer-decay --drop-path",
    "Hardware and memory": "--device --devices --accumulate --precision --compile --checkpointing",
}


@click.command(cls=Command, groups=_GROUPS)
@click.argument("checkpoint", metavar="[CKPT]", type=click.Path(), required=False)
@click.option(
    "--data", type=click.Path(), metavar="DATASET", help="The labelled images. Its test split is never used."
)
@click.option(
    "--val", type=click.Path(), metavar="DATASET", help="Validation images, in place of the dataset's own."
)
@click.option(
    "--task",
    type=click.Choice(["box", "mask", "keypoint", "mesh"]),
    help="What to predict. Default: the last of these that the dataset has labels for.",
)
@click.option(
    "--head",
    type=click.Choice(list(head_choices())),
    help="The kind of detector. Default: CKPT's own, else Faster R-CNN.",
)
@click.option("-o", "--output", type=click.Path(), metavar="RUN", help="Default: a new folder under runs/.")
@click.option(
    "--resume", type=click.Path(), metavar="RUN", help="Continue this run exactly where it stopped."
)
@click.option("--dry-run", is_flag=True, help="Check, show the settings, and estimate time and memory.")
@click.option(
    "--steps",
    type=int,
    metavar="N",
    help="How many batches to train on. Default: 12 epochs, and more for a small dataset.",
)
@click.option(
    "--batch-size",
    type=int,
    metavar="N",
    help="Images in each step, over all devices. Default: 2, or 4 for each GPU.",
)
@click.option(
    "--lr", type=float, metavar="X", help="The highest learning rate. Default: in proportion to the batch."
)
@click.option(
    "--image-size",
    type=int,
    metavar="N",
    help="The short side in pixels. Default: a detector's own, else the images', up to 800.",
)
@click.option(
    "--seed", type=int, metavar="N", help="Seeds the new layers, the order and the augmentation. Default: 0."
)
@click.option(
    "--recipe",
    type=click.Choice(["adamw", "sgd"]),
    help="The optimizer and its schedule. sgd is Detectron2's. Default: adamw.",
)
@click.option("--warmup", type=int, metavar="N", help="Steps over which the learning rate rises.")
@click.option("--rois", type=int, metavar="N", help="RoIs sampled per image, to train an R-CNN's heads.")
@click.option(
    "--norms",
    type=click.Choice(["frozen", "affine", "trained"]),
    help="What batch norms learn: nothing, their weight and bias, or their statistics too.",
)
@click.option(
    "--frozen-stages",
    type=int,
    metavar="N",
    help="0 freezes nothing, 1 the stem, 2 the first stage too, and 5 the whole backbone.",
)
@click.option("--body-lr", type=float, metavar="X", help="The backbone's last block trains at X times --lr.")
@click.option(
    "--layer-decay",
    type=float,
    metavar="X",
    help="Layer-wise decay: each block trains at X times the next one's rate.",
)
@click.option(
    "--drop-path",
    type=float,
    metavar="X",
    help="Stochastic depth: the chance that the backbone's last block is skipped.",
)
@click.option(
    "--checkpointing",
    is_flag=True,
    default=None,
    help="Gradient checkpointing in the backbone: slower, but saves memory.",
)
@click.option("--flip/--no-flip", default=None, help="Mirror half of the images.")
@click.option(
    "--smallest-scale", type=float, metavar="X", help="Multi-scale training, from X to 1 times --image-size."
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
@click.option(
    "--accumulate",
    type=int,
    metavar="N",
    help="Accumulate each batch's gradients over N passes, to save memory.",
)
@click.option(
    "--precision", type=click.Choice(["float32", "bfloat16", "float16"]), help="Default: from the hardware."
)
@click.option("--compile", is_flag=True, default=None, help="Run the backbone and FPN through torch.compile.")
@in_channels_option
@reading_options
@output_options
def command(as_json: bool, strict: bool, dry_run: bool, **options: Any) -> None:
    """Train a detector on your images, after checking all inputs.

    CKPT is a backbone or any framework's detector. The weights go to RUN/weights/best.safetensors and
    last.safetensors. Ctrl-C saves first.

    \b
    Examples:
      weightport finetune hf://timm/resnet18.a1_in1k --data my-dataset
      weightport finetune model_final.pkl --data train.json --val val.json
      weightport finetune r50.pkl --data my-dataset --devices 4 --dry-run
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
