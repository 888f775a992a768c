"""`repair`: rebuild lost batch-norm statistics from images."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Unpack

from weightport.detector.devices import choose_device
from weightport.diagnosis.activations import symptoms
from weightport.diagnosis.calibration import calibration_images, choose_calibration
from weightport.diagnosis.causes import without
from weightport.diagnosis.examination import Examination, examine
from weightport.diagnosis.probes import probe
from weightport.diagnosis.rebuilding import norms_to_rebuild, rebuilt
from weightport.files import check_outputs
from weightport.images import find_images
from weightport.model.activity import Activity
from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import ChecksFailed, error_about, stop_on_errors
from weightport.model.findings import Finding
from weightport.model.options import CheckpointArgument, PathArgument, ReadOptions
from weightport.model.results import Progress, Result, silent
from weightport.reading.opening import Opened, open_checkpoint
from weightport.rules.norm_statistics import unswapped
from weightport.rules.values import non_finite_weights
from weightport.rules.weights import as_warnings
from weightport.tables.layouts import available_layouts, find_target
from weightport.writing.output_paths import misleading_ending, output_paths
from weightport.writing.saving import save_checkpoint

_FEW_IMAGES = 16
# What new statistics cannot mend, and would only hide.
_OBSTACLES = ("missing-tensors", "misshapen-tensors", "untrained-weights")
# Statistics measured under a wrong one of these would be wrong for good.
_MEASURING_CONDITIONS = ("input-scale", "stride-placement")


@dataclass(frozen=True, kw_only=True)
class Repair(Result):
    """
    Attributes:
        outputs: the weights first.
        norms: the key of each norm that has new statistics.
        images: how many they were measured on; 0 if they were only swapped back.
        before: the output of each stage of the body, as it was given.
        after: the same, once it is repaired.
    """

    outputs: tuple[Path, ...]
    norms: tuple[str, ...]
    images: int
    before: tuple[Activity, ...]
    after: tuple[Activity, ...]

    def json_fields(self) -> dict[str, Any]:
        return {
            "outputs": [str(path) for path in self.outputs],
            "norms": list(self.norms),
            "images": self.images,
            "before": [asdict(stage) for stage in self.before],
            "after": [asdict(stage) for stage in self.after],
        }


def repair(
    checkpoint: CheckpointArgument,
    *,
    calib: PathArgument,
    output: PathArgument,
    images: int = 96,
    device: str = "auto",
    force: bool = False,
    progress: Progress = silent,
    **reading: Unpack[ReadOptions],
) -> Repair:
    """Write a copy, in the same layout, in which unusable norm statistics are measured again.

    The result is an estimate. Converting again from the source is better, when there is one.

    Args:
        calib: a folder of images like those that the network was trained on.
        images: the most to use.
    """
    place, paths = choose_device(device), find_images([Path(calib)])
    opened = open_checkpoint(checkpoint, reading)
    mapping, inputs = reading.get("mapping"), [*opened.inputs, *paths]
    target = find_target(opened.format, available_layouts(mapping))
    outputs = output_paths(target, output)
    check_outputs(outputs, force=force, inputs=inputs, configs_of=outputs[0])
    calibration = choose_calibration(paths, images, opened.checkpoint.conventions)
    found = examine(opened, calibration.paths, device=place, progress=progress, count=4)
    stop_on_errors([finding for finding in found.findings if finding.rule in _OBSTACLES])
    if found.run is None:
        raise ChecksFailed(found.findings)

    given, order_findings = _with_measured_order(opened, found)
    swapped_back = unswapped(given)
    mended = given.with_modules(swapped_back)
    norms = norms_to_rebuild(mended, found.findings)
    if not norms and not swapped_back:
        stop_on_errors(found.findings)
        raise error_about(
            opened.file.source,
            "has not lost any norm statistics. Nothing was written.",
            "`weightport verify` shows what else may be wrong.",
        )
    doubts = [finding for finding in found.findings if norms and finding.rule in _MEASURING_CONDITIONS]
    stop_on_errors(doubts)
    if norms:
        mended = replace(rebuilt(mended, norms, calibration, place, progress), is_repaired=True)
    after = probe(mended.only("backbone"), found.calibration.squares, place)
    # A few similar images look like a collapse too, so that symptom proves nothing here.
    remaining = [*non_finite_weights(tensor for _, tensor in mended.tensors())]
    stop_on_errors(remaining or without(symptoms(mended, after.layers), "collapsed-activations"))

    saved = save_checkpoint(mended, opened.format, output, force=force, mapping=mapping, inputs=inputs)
    used = len(calibration.paths) if norms else 0
    return Repair(
        findings=(
            *as_warnings(opened.findings),
            *order_findings,
            *doubts,
            *calibration_images(calibration),
            *saved.findings,
            *(
                replace(finding, remedy=f"End the name in {target.extension}: repair keeps the container.")
                for finding in misleading_ending(saved.outputs[0], target.container)
            ),
            *_estimate(given, norms, used),
        ),
        outputs=saved.outputs,
        norms=tuple(given.key_of(name) for name in given.modules if name in swapped_back or name in norms),
        images=used,
        before=found.run.stages[: len(after.stages)],
        after=after.stages,
    )


def _with_measured_order(opened: Opened, found: Examination) -> tuple[Checkpoint, list[Finding]]:
    """Statistics measured in the wrong channel order would be wrong for good, so a mere default gives way."""
    checkpoint, conventions = opened.checkpoint, opened.checkpoint.conventions
    doubts = [finding for finding in found.findings if finding.rule == "channel-order"]
    if not doubts or doubts[0].severity != "error" or conventions.source_of("order") != "assumed":
        return checkpoint, as_warnings(doubts)
    turned = conventions.with_input(conventions.input.flipped())
    notice = replace(
        doubts[0],
        severity="warning",
        message=f"{doubts[0].message} The repaired file takes that into account.",
        remedy=f"To keep the order as it is: --order {conventions.order}",
    )
    return replace(checkpoint, conventions=turned), [notice]


def _estimate(checkpoint: Checkpoint, norms: Sequence[str], images: int) -> Iterator[Finding]:
    if norms:
        few = f" With fewer than {_FEW_IMAGES} images they are rough." if images < _FEW_IMAGES else ""
        yield Finding(
            "lost-norm-statistics",
            "warning" if few else "note",
            where=checkpoint.key_of(norms[0]),
            message=f"The new statistics are estimates, and some accuracy stays lost.{few}",
            evidence=(
                "They fit the input scale and stride placement as given, so `verify` cannot check those.",
            ),
            remedy="If you still have the source checkpoint, converting again from it is better.",
        )
