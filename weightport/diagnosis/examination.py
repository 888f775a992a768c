"""Everything that can be learnt about a checkpoint by itself, as `verify` and `finetune` run it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from weightport.detector.new_heads import with_heads
from weightport.diagnosis.activations import symptoms
from weightport.diagnosis.calibration import (
    Calibration,
    calibration_images,
    choose_calibration,
    generated_calibration,
)
from weightport.diagnosis.causes import is_damaged, under_causes, without
from weightport.diagnosis.folded import judge_folded
from weightport.diagnosis.mirroring import scrambled_features, unseen
from weightport.diagnosis.mismatch import other_spread, statistics_mismatch
from weightport.diagnosis.prior import lost_prior
from weightport.diagnosis.probes import Run, probe
from weightport.diagnosis.stride import measure_stride, stride_placement
from weightport.model.checkpoint import Checkpoint
from weightport.model.findings import Finding, NotChecked
from weightport.model.results import Progress, silent
from weightport.reading.config_check import check_config
from weightport.reading.opening import Opened
from weightport.rules.measurement import REPAIRED, Measurement
from weightport.rules.patches import PatchStatistics
from weightport.rules.weights import WeightChecks, check_weights

_OTHER_DOMAIN = 0.25  # `Run.typical_misfit`: under 0.1 on photos, and about 1 on microscope slides
_IMAGES_FOR_PATCHES = 16


@dataclass(frozen=True)
class Examination:
    """
    Attributes:
        measurements: by the name of the rule that holds each against the conventions.
        run: of the checkpoint as it is given, on `calibration`. None if it has holes.
    """

    findings: tuple[Finding, ...]
    not_checked: tuple[NotChecked, ...]
    measurements: dict[str, Measurement]
    calibration: Calibration
    run: Run | None


def examine(
    opened: Opened,
    images: Sequence[Path],
    *,
    device: torch.device,
    progress: Progress = silent,
    count: int = 8,
) -> Examination:
    """Check the file, the user's config, the weights, and what they compute on `count` of `images`."""
    checkpoint = opened.checkpoint
    calibration = choose_calibration(images, count, checkpoint.conventions)
    own = (
        calibration.squares[:_IMAGES_FOR_PATCHES]
        if calibration.paths and calibration.conventions.is_for_photos
        else ()
    )
    patches = PatchStatistics.of(own, "your images") if own else None
    weights = check_weights(checkpoint, opened.advice, patches)
    if opened.complete:
        found = _examine_running(opened, weights, calibration, device, progress)
    else:
        skipped = NotChecked("activations", "the network cannot be built while tensors are missing")
        found = Examination(weights.findings, (skipped,), dict(weights.measured), calibration, None)

    findings = [*opened.findings, *_with_config(found.findings, check_config(opened))]
    untold = [NotChecked(rule, m.evidence) for rule, m in found.measurements.items() if m.verdict is None]
    return replace(found, findings=under_causes(findings), not_checked=(*untold, *found.not_checked))


def _with_config(measured: Sequence[Finding], stated: Sequence[Finding]) -> list[Finding]:
    """Where both find one fault, keep the measured finding: it has the config lines and the evidence."""
    certain = {finding.rule for finding in stated if finding.severity == "error"}
    faults = {finding.rule for finding in measured if finding.severity != "note"}
    return [
        *(finding.confirmed() if finding.rule in certain & faults else finding for finding in measured),
        *(finding for finding in stated if finding.rule not in faults),
    ]


def _examine_running(
    opened: Opened, weights: WeightChecks, calibration: Calibration, device: torch.device, progress: Progress
) -> Examination:
    checkpoint = opened.checkpoint
    # A bare backbone gets fresh heads, as `finetune` would start.
    detector = checkpoint if checkpoint.architecture.head else with_heads(checkpoint, classes=1).checkpoint
    given = probe(detector, calibration.squares, device, progress)
    images, run = _telling_run(checkpoint, calibration, given, device)
    seen = symptoms(checkpoint, given.layers)
    if images is not calibration:
        seen = without(seen, "collapsed-activations") or symptoms(checkpoint, run.layers)

    findings, scale = list(weights.findings), weights.scale
    corrected = checkpoint
    if misread := list(other_spread(checkpoint, run)) if seen else []:
        findings = [*without(findings, "input-scale"), *misread]
        scale = Measurement.unknown("the first norm's variances are not variances")
    elif weights.expected != checkpoint.conventions.input:
        # With the input put right, any further fault shows now and not on the next run.
        corrected = replace(checkpoint, conventions=checkpoint.conventions.with_input(weights.expected))
        run = probe(corrected.only("backbone"), calibration.squares[:8], device)
        images, run = _telling_run(corrected, calibration, run, device)
    remaining = seen if corrected is checkpoint else symptoms(corrected, run.layers)

    findings, scale = judge_folded(corrected, run, remaining, findings, scale)
    if not is_damaged(findings):
        findings += statistics_mismatch(corrected, run)
    if not is_damaged(findings):
        findings += scrambled_features(corrected, images.squares, device)
    measurements = {**weights.measured, "input-scale": scale}
    if "stride_in" in checkpoint.relevant_conventions():
        is_sound = not (remaining or is_damaged(findings))
        stride = measure_stride(corrected, images, run, device, is_sound=is_sound)
        if checkpoint.is_repaired and stride.verdict == checkpoint.conventions.stride_in:
            stride = Measurement.unknown(REPAIRED)
        findings += stride_placement(checkpoint, stride, opened.advice)
        measurements["stride-placement"] = stride

    findings += [] if seen else lost_prior(detector, given.layers)
    other_domain = _domain_evidence(given, run) if corrected is checkpoint else ""
    findings += calibration_images(calibration, other_domain)
    skipped = (*_unmade_checks(checkpoint, run), *unseen(checkpoint))
    return Examination((*findings, *(seen or remaining)), skipped, measurements, calibration, given)


def _telling_run(
    checkpoint: Checkpoint, calibration: Calibration, run: Run, device: torch.device
) -> tuple[Calibration, Run]:
    """This run, or one on the built-in images if the user's could mislead.

    They could if there is only one, if they are nearly the same picture, or if they are of another domain.
    """
    doubtful = len(calibration.squares) < 2 or any(
        finding.rule == "collapsed-activations" for finding in symptoms(checkpoint, run.layers)
    )
    if calibration.is_all_generated or not (doubtful or run.typical_misfit > _OTHER_DOMAIN):
        return calibration, run
    generated = generated_calibration(checkpoint.conventions)
    other = probe(checkpoint.only("backbone"), generated.squares, device)
    return (generated, other) if doubtful or other.typical_misfit < run.typical_misfit else (calibration, run)


def _domain_evidence(given: Run, judged: Run) -> str:
    if not judged.typical_misfit <= _OTHER_DOMAIN < given.typical_misfit:
        return ""
    return (
        f"The first norms' stored statistics have a misfit of {given.typical_misfit:.2f} on them, and of "
        f"{judged.typical_misfit:.2f} on the built-in images, which were used for those checks instead."
    )


def _unmade_checks(checkpoint: Checkpoint, run: Run) -> tuple[NotChecked, ...]:
    if checkpoint.is_repaired:
        return (NotChecked("statistics-mismatch", REPAIRED),)
    if not run.fits:
        kinds = {
            "group": "group norms store no statistics",
            "layer": "layer norms store no statistics",
            "none": "the body has no norms",
        }
        reason = kinds.get(checkpoint.architecture.norm, "the norms hold no statistics")
        return (NotChecked("statistics-mismatch", f"{reason}; --against finds a changed layer"),)
    return ()
