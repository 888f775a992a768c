"""`check-data`: find what would break or weaken training on a dataset."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from weightport.datasets.checking import DEFAULT_IMAGE_SIZE, Checked, RuleResult
from weightport.datasets.cleaned_coco import Change, renumberings, write_coco
from weightport.datasets.crowding import detection_limits, with_limits
from weightport.datasets.geometry import TrainingSize
from weightport.datasets.loading import check_dataset
from weightport.datasets.rules.bands import band_findings, conventions_for
from weightport.datasets.summary import SplitSummary, split_summaries
from weightport.files import check_outputs, write_text
from weightport.model.convention_values import check_in_channels
from weightport.model.conventions import Conventions
from weightport.model.errors import WeightportError, error_about
from weightport.model.findings import Finding
from weightport.model.results import Progress, Result, silent
from weightport.model.shell import quote
from weightport.model.tiles import check_tiles

if TYPE_CHECKING:
    from PIL import Image


@dataclass(frozen=True, kw_only=True)
class DataCheck(Result):
    """
    Attributes:
        images: as annotated, before anything is dropped. So are the objects, classes and splits.
        tasks: what the cleaned labels can train.
        fixed: the cleaned COCO json, if one was written, and `changes` is how it differs.
    """

    format: str
    images: int
    objects: int
    classes: tuple[str, ...]
    class_counts: tuple[int, ...]
    splits: tuple[SplitSummary, ...]
    tasks: tuple[str, ...]
    changes: tuple[Change, ...] = ()
    fixed: Path | None = None
    report: Path | None = None

    def json_fields(self) -> dict[str, Any]:
        return {
            "format": self.format,
            "images": self.images,
            "objects": self.objects,
            "classes": list(self.classes),
            "class_counts": dict(zip(self.classes, self.class_counts, strict=True)),
            "splits": [asdict(split) for split in self.splits],
            "tasks": list(self.tasks),
            "changes": [change._asdict() for change in self.changes],
            "outputs": [str(path) for path in (self.fixed, self.report) if path],
        }


def check_data(
    data: str | Path,
    *,
    report: str | Path | None = None,
    fix: bool = False,
    output: str | Path | None = None,
    image_size: int = DEFAULT_IMAGE_SIZE,
    tile: int | None = None,
    in_channels: int | None = None,
    force: bool = False,
    progress: Progress = silent,
) -> DataCheck:
    """Check a dataset's annotations and images. The dataset itself is never changed.

    Args:
        data: a folder, with all its splits, or one annotation file.
        report: an HTML page to write.
        fix: write a cleaned COCO json to `output`. The errors that it repairs become warnings.
        image_size: the short side in training, which decides what is too small to learn.
        tile: the side of the tiles that training will cut instead.
        in_channels: the bands that the weights will take; by default, those that suit the images.
        force: replace `output` and `report` if they exist.
    """
    if fix != (output is not None):
        raise WeightportError("--fix and -o go together.", "Give both: --fix -o cleaned.json")
    if not 32 <= image_size <= 8192:
        raise WeightportError(f"--image-size is {image_size}.", "Give a short side from 32 to 8192 pixels.")
    check_in_channels(in_channels)
    check_tiles(tile, None, None)
    size: TrainingSize = "native" if tile else image_size
    targets = [Path(path) for path in (output, report) if path is not None]
    if len({path.resolve() for path in targets}) < len(targets):
        raise WeightportError(f"-o and --report both name {output}.", "Give each its own file.")
    for path in targets:
        check_outputs([path], force=force, inputs=[Path(data)])

    checked = check_dataset(data, image_size=size, progress=progress)
    for path in targets:
        check_outputs([path], force=force, inputs=checked.inputs)
    checked.outcomes += map(RuleResult, band_findings(checked.bands, in_channels))
    usual = replace(conventions_for(checked.bands, in_channels), min_size=image_size, tile=tile or 0)
    if not checked.halted:
        checked.outcomes += map(
            RuleResult, detection_limits(usual, with_limits(usual, checked.dataset), checked.dataset)
        )
    annotations = checked.annotations
    images, objects = annotations.counts()
    result = DataCheck(
        findings=tuple(checked.findings),
        not_checked=tuple(checked.not_checked),
        format=annotations.format,
        images=images,
        objects=objects,
        classes=annotations.dataset.classes,
        class_counts=tuple(annotations.dataset.distinct().class_counts.tolist()),
        splits=split_summaries(annotations),
        tasks=checked.dataset.tasks if not checked.halted and len(checked.dataset.objects) else (),
    )
    if output is not None:
        result = _fixed(result, checked, Path(output), force)
    if report is not None:
        from weightport.report.data_report import data_report

        write_text(
            Path(report),
            data_report(checked, _training_batch(checked, usual), size),
            force=force,
        )
        result = replace(result, report=Path(report))
    return result


def _fixed(result: DataCheck, checked: Checked, output: Path, force: bool) -> DataCheck:
    if not result.tasks:
        fault = "was not written: the errors above have no unambiguous repair."
        refusal = error_about(output, fault, "Put them right first.")
        return replace(result, findings=(*result.findings, *refusal.findings))
    changes = tuple(
        Change(outcome.finding.rule, item, outcome.change)
        for outcome in checked.outcomes
        if outcome.change and outcome.finding.rule != "annotation-ids"
        for item in outcome.finding.items
    ) + tuple(renumberings(checked.dataset))
    write_coco(checked.dataset, output, changes, force=force)
    findings = tuple(_after_fix(outcome, output) for outcome in checked.outcomes)
    return replace(result, findings=findings, changes=changes, fixed=output)


def _after_fix(outcome: RuleResult, output: Path) -> Finding:
    finding = outcome.finding
    if not outcome.repaired:
        return finding
    severity = "warning" if finding.severity == "error" else finding.severity
    return replace(finding, severity=severity, remedy=f"In {quote(str(output))}: {outcome.change}.")


def _training_batch(checked: Checked, conventions: Conventions) -> "list[Image.Image]":
    """Empty where training would not start."""
    if any(o.finding.severity == "error" and not o.repaired for o in checked.outcomes):
        return []
    from weightport.batches.examples import sample_examples
    from weightport.training.pictures import batch_pictures

    dataset = checked.dataset
    dataset = dataset.split("train") if "train" in dataset.split_names else dataset
    task = next(task for task in ("keypoint", "mask", "box") if task in dataset.tasks)
    return batch_pictures(dataset, sample_examples(dataset, task, conventions))
