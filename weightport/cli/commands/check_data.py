"""`weightport check-data`: its options and its terminal output."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

import weightport
from weightport.cli.help import Command
from weightport.cli.options import force_option, output_options
from weightport.cli.runner import run
from weightport.cli.terminal import Terminal
from weightport.model.words import counted

if TYPE_CHECKING:
    from weightport.api.check_data import DataCheck

_CLASSES_SHOWN, _CHANGES_SHOWN = 12, 40


@click.command("check-data", cls=Command)
@click.argument("data", metavar="DATASET", type=click.Path())
@click.option(
    "--report", type=click.Path(), metavar="FILE.html", help="Write a page with counts and pictures."
)
@click.option("--fix", is_flag=True, help="Write a cleaned COCO json to -o. The original is not touched.")
@click.option("-o", "--output", type=click.Path(), metavar="OUT", help="The file that --fix writes.")
@click.option("--image-size", type=int, default=800, show_default=True, help="The short side in training.")
@click.option("--tile", type=int, metavar="N", help="The side of the tiles that training will cut instead.")
@click.option("--in-channels", type=int, metavar="N", help="The number of channels that the model will take.")
@force_option
@output_options
def command(as_json: bool, strict: bool, **options: Any) -> None:
    """Find what would break or weaken training on a dataset.

    DATASET is a folder, with all its splits, or one annotation file: COCO json, Pascal VOC, YOLO, a CSV of
    boxes, CVAT XML, LabelMe, VIA, Pix3D or mask images. The format, splits and images are found for you.

    \b
    Examples:
      weightport check-data my-dataset
      weightport check-data my-dataset --report data.html
      weightport check-data labels.csv --fix -o cleaned.json
    """
    run(lambda progress: weightport.check_data(progress=progress, **options), _show, as_json, strict)


def _show(terminal: Terminal, result: "DataCheck") -> None:
    from weightport.datasets.summary import totals, verdict

    terminal.line(f"{result.format}: {totals(result.images, result.objects, len(result.classes))}", "bold")
    rows = []
    for split in result.splits:
        counts = (f"{count:,}" for count in (split.images, split.objects, split.negatives))
        rows.append((split.name, *counts, _few(split.annotations), split.image_folder or "-"))
    terminal.table(rows, header=("split", "images", "objects", "negatives", "annotations", "images in"))
    commonest = Counter(dict(zip(result.classes, result.class_counts, strict=True))).most_common()
    if classes := [f"{name} ({count:,})" for name, count in commonest]:
        terminal.line(f"Classes: {_few(classes, _CLASSES_SHOWN)}")
    if unread := result.objects - sum(result.class_counts):
        terminal.line(f"{unread:,} of the objects could not be read, and are in no class or split above.")
    if repeats := max(sum(split.images for split in result.splits) - result.images, 0):
        terminal.line(f"The splits hold {counted(repeats, 'duplicate')}. The totals count each image once.")
    if result.findings:
        terminal.line()
    terminal.findings(result.findings)
    terminal.not_checked(result.not_checked)
    if result.changes:
        terminal.heading("Changes")
        for change in result.changes[:_CHANGES_SHOWN]:
            terminal.line(f"  {change.item} -> {change.change}")
        if rest := result.changes[_CHANGES_SHOWN:]:
            terminal.line(f"  and {len(rest):,} more; --json and the file's `info` list all")
    terminal.line()
    if result.fixed:
        terminal.line(f"Wrote {result.fixed}, with {counted(len(result.changes), 'change')}.")
    if result.report:
        terminal.line(f"Wrote {result.report}.")
    tasks = f" Its labels can train: {', '.join(result.tasks)}." if result.ok else ""
    terminal.line(verdict(result.findings) + tasks, "bold green" if result.ok else "bold red")


def _few(names: Sequence[str], most: int = 2) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
