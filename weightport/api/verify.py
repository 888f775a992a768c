"""`verify`: run a checkpoint, and name the first bad layer, the cause and the fix."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch

from weightport.datasets.checking import Checked
from weightport.datasets.loading import check_dataset
from weightport.detector.devices import choose_device
from weightport.detector.preprocessing import ImageSize, checked_size, usual_side
from weightport.diagnosis.against.comparison import Comparison, compare
from weightport.diagnosis.against.detections import DetectionComparison, compare_detections
from weightport.diagnosis.against.difference import other_intensity_range
from weightport.diagnosis.calibration import Calibration
from weightport.diagnosis.causes import first_bad_layer, under_causes
from weightport.diagnosis.examination import Examination, examine
from weightport.diagnosis.first_step import FirstStep, first_step, initial_loss
from weightport.files import check_outputs, write_text
from weightport.images import find_images
from weightport.model.activity import Activity
from weightport.model.errors import WeightportError
from weightport.model.findings import Finding, NotChecked
from weightport.model.options import CheckpointArgument, PathArgument, ReadOptions, given_options
from weightport.model.results import Progress, Result, silent
from weightport.model.words import counted
from weightport.passes.bands import with_bands
from weightport.pixels import band_count, with_usual_range
from weightport.reading.opening import Opened, open_checkpoint
from weightport.rules.classes import class_count
from weightport.rules.measurement import Measurement, origin_of

_IMAGES, _IMAGES_FOR_DETECTIONS = 16, 4
_SIZE_FOR_LOSSES = 320  # at most


@dataclass(frozen=True, kw_only=True)
class Verification(Result):
    """
    Attributes:
        facts: what was verified and on what, as (label, text).
        measurements: the conventions as the weights show them, by rule.
        stages: the output of each stage, with the conventions as given.
        layers: the same for each layer.
        first_bad_layer: its key in the file, if a finding points to one.
        errors: with a source, the relative L2 error of each stage's and each layer's output, by name.
        data_faults: those of the findings that are about the dataset.
    """

    source: str
    facts: tuple[tuple[str, str], ...]
    measurements: dict[str, Measurement]
    stages: tuple[Activity, ...] = ()
    layers: tuple[Activity, ...] = ()
    first_bad_layer: str | None = None
    errors: dict[str, float] = field(default_factory=dict)
    detections: DetectionComparison | None = None
    first_step: FirstStep | None = None
    data_faults: tuple[Finding, ...] = ()
    report: Path | None = None

    @property
    def verdict(self) -> str:
        """On the weights, and then on the dataset."""
        faults = [f for f in self.findings if f.severity != "note" and f not in self.data_faults]
        if faults:
            fails = any(finding.severity == "error" for finding in faults)
            text = f"{self.source} {'fails' if fails else 'needs a look'}: {_rules(faults)}."
            text += f" First bad layer: {self.first_bad_layer}." if self.first_bad_layer else ""
        else:
            text = f"No fault found in {self.source}{self._relation}."
            text += f" {len(self.not_checked)} of the checks could not be made." if self.not_checked else ""
        return f"{text} The dataset has faults: {_rules(self.data_faults)}." if self.data_faults else text

    @property
    def _relation(self) -> str:
        rules = {finding.rule for finding in self.findings}
        if "fine-tuned-descendant" in rules:
            return ". It is not a copy of its source, but was fine-tuned from it"
        return ", and it matches its source" if self.errors and "differs-from-source" not in rules else ""

    def json_fields(self) -> dict[str, Any]:
        def rows(activities: Sequence[Activity]) -> list[dict[str, Any]]:
            return [asdict(row) | {"error": self.errors.get(row.name)} for row in activities]

        detections = self.detections
        return {
            "verdict": self.verdict,
            "facts": dict(self.facts),
            "first_bad_layer": self.first_bad_layer,
            "measured": {rule: measurement.to_json() for rule, measurement in self.measurements.items()},
            "stages": rows(self.stages),
            "layers": rows(self.layers),
            "detections": detections and asdict(detections) | {"share": detections.agreement.share},
            "first_step": self.first_step and asdict(self.first_step),
            "outputs": [str(self.report)] if self.report else [],
        }


def verify(
    checkpoint: CheckpointArgument,
    *,
    calib: PathArgument | None = None,
    against: CheckpointArgument | None = None,
    against_reading: ReadOptions | None = None,
    data: PathArgument | None = None,
    report: PathArgument | None = None,
    images: int | None = None,
    image_size: ImageSize = None,
    device: str = "auto",
    force: bool = False,
    progress: Progress = silent,
    **reading: Unpack[ReadOptions],
) -> Verification:
    """Check the weights, their conventions, and what the network computes. Faults are findings, not raised.

    Args:
        calib: a folder of images. Default: those of `data`, else built-in generated ones.
        against: the checkpoint that this one was converted from, read with `against_reading`.
        data: a dataset, for the class count and the losses at step 0.
        report: an HTML page to write.
        images: how many to use. Default: 16, and 4 for comparing detections.
        image_size: the short side, for comparing detections and for the losses.
    """
    place, size = choose_device(device), checked_size(image_size)
    paths = find_images([Path(calib)]) if calib is not None else []
    opened = open_checkpoint(checkpoint, reading)
    original = _open_source(against, against_reading or {}, opened)
    checked = check_dataset(Path(data), progress=progress) if data is not None else None
    if report is not None:
        inputs = chain(paths, *(read.inputs for read in (opened, original, checked) if read))
        check_outputs([Path(report)], force=force, inputs=inputs)
    if checked and not paths:
        paths = [Path(image.path) for image in checked.dataset.images if image.path]

    count = _IMAGES if images is None else images
    found = examine(opened, paths, device=place, progress=progress, count=count)
    result = Verification(
        findings=found.findings,
        not_checked=found.not_checked,
        source=opened.file.source,
        facts=tuple(_facts(opened, original, found.calibration)),
        measurements=found.measurements,
        stages=found.run.stages if found.run else (),
        layers=found.run.layers if found.run else (),
    )
    if original and not opened.complete:
        result = _skipping(result, "differs-from-source")
    elif original:
        comparison, detections = compare(opened, original, found.calibration.squares, place), None
        ours, source, count = opened.checkpoint, comparison.source, images or _IMAGES_FOR_DETECTIONS
        classes = ours.architecture.classes
        is_copy = comparison.differences.layers and not comparison.is_descendant
        if is_copy and classes and classes == source.architecture.classes:
            detections = compare_detections(ours, source, found.calibration, count, size, place, progress)
        result = _with_comparison(result, comparison, detections)
        if is_copy:
            result = replace(result, findings=(*result.findings, *other_intensity_range(ours, source)))
    if checked:
        result = _with_data(result, opened, checked, str(data), size, place)
    findings = under_causes(result.findings)
    result = replace(result, findings=findings, first_bad_layer=first_bad_layer(findings, opened.checkpoint))
    return result if report is None else _with_report(result, found, opened, Path(report), force)


def _rules(findings: Sequence[Finding]) -> str:
    return ", ".join(dict.fromkeys(finding.rule for finding in findings))


def _open_source(against: CheckpointArgument | None, reading: ReadOptions, opened: Opened) -> Opened | None:
    if against is None:
        if given_options(reading):
            raise WeightportError("The --against-* options describe a source.", "Give it with --against.")
        return None
    # So that a backbone can be compared with the detector that it came from, whatever that one's heads.
    original = open_checkpoint(against, reading, only_backbone=opened.checkpoint.architecture.neck is None)
    if not original.complete:
        first = next(finding for finding in original.findings if finding.severity == "error")
        raise WeightportError(f"The source cannot be run. {first.message}", first.remedy, first.where)
    ours = opened.checkpoint.conventions
    if opened.complete and ours.bands != original.checkpoint.conventions.bands:  # as --in-channels does it
        return replace(original, checkpoint=with_bands(original.checkpoint, ours.input))
    return original


def _facts(opened: Opened, original: Opened | None, calibration: Calibration) -> Iterator[tuple[str, str]]:
    checkpoint = opened.checkpoint
    architecture, conventions = checkpoint.architecture, checkpoint.conventions
    fresh = " (run with fresh heads)" if architecture.neck is None and opened.complete else ""
    yield "network", f"{architecture}, {opened.layout} layout{fresh}"
    if checkpoint.seen_images:
        yield "origin", f"trained by weightport finetune, on {counted(len(checkpoint.seen_images), 'image')}"
    yield "input", f"{conventions.input}; {origin_of(checkpoint, *vars(conventions.input))}"
    if any(conventions.intensity_range):
        yield (
            "intensity",
            "from {:g} to {:g}; ".format(*conventions.intensity_range)
            + origin_of(checkpoint, "intensity_range"),
        )
    if "stride_in" in checkpoint.relevant_conventions():
        yield "stride", f"in the {conventions.stride_in}; {origin_of(checkpoint, 'stride_in')}"
    yield "images", str(calibration) + ("" if calibration.paths else " (give --calib to use your own)")
    if original:
        yield "source", f"{original.file.source}, {original.layout} layout"


def _with_comparison(
    result: Verification, comparison: Comparison, detections: DetectionComparison | None
) -> Verification:
    findings = comparison.merged_with(result.findings, result.not_checked)
    if detections and all(finding.severity != "error" for finding in comparison.difference):
        findings += detections.findings()
    return replace(
        result,
        findings=tuple(findings),
        not_checked=comparison.still_unchecked(result.not_checked),
        errors=comparison.differences.layers | comparison.differences.stages,
        detections=detections,
    )


def _with_data(
    result: Verification, opened: Opened, checked: Checked, name: str, size: ImageSize, device: torch.device
) -> Verification:
    dataset = checked.dataset
    conventions = with_usual_range(opened.checkpoint.conventions, checked.bands.values())
    about_data = (*checked.findings, *band_count(checked.bands, conventions))
    faults = tuple(finding for finding in about_data if finding.severity != "note")
    miscounts = class_count(opened.checkpoint, len(dataset.classes), name, dataset.classes)
    findings, skipped = (*result.findings, *miscounts, *faults), (*result.not_checked, *checked.not_checked)
    result = replace(result, findings=findings, not_checked=skipped, data_faults=faults)
    if not opened.complete:
        return _skipping(result, "initial-loss")
    if any(finding.severity == "error" for finding in faults) or dataset.objects.crowd.all():
        return _skipping(result, "initial-loss", "the dataset cannot be trained on as it is")
    from weightport.training.first_losses import first_losses

    checkpoint = replace(opened.checkpoint, conventions=conventions)
    if size == "native":
        size = int(np.median(dataset.sizes.min(axis=1)))
    side = int(size or min(usual_side(checkpoint.conventions), _SIZE_FOR_LOSSES))
    step = first_step(checkpoint, dataset, first_losses(checkpoint, dataset, device, side), side, device)
    return replace(result, findings=(*findings, *initial_loss(step)), first_step=step)


def _skipping(result: Verification, check: str, reason: str = "the network cannot be built") -> Verification:
    return replace(result, not_checked=(*result.not_checked, NotChecked(check, reason)))


def _with_report(
    result: Verification, found: Examination, opened: Opened, path: Path, force: bool
) -> Verification:
    from weightport.report.verification import verification_page

    proposals = found.run.proposals if found.run else ()
    pictures = list(zip(found.calibration.names, found.calibration.squares, proposals, strict=False))
    stages = {name: slot.stage for name, slot in opened.checkpoint.architecture.slots.items()}
    write_text(
        path,
        verification_page(result, result.layers, result.errors, stages, result.first_bad_layer, pictures),
        force=force,
    )
    return replace(result, report=path)
