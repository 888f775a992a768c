"""Which convolution of a bottleneck carried the stride in training."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from weightport.diagnosis.calibration import Calibration, generated_calibration
from weightport.diagnosis.probes import BATCH, Fit, Run, probe
from weightport.model.checkpoint import Checkpoint
from weightport.model.findings import Finding, rule
from weightport.model.shapes import layer_of
from weightport.model.slots import Slot
from weightport.rules.measurement import Advice, Measurement, origin_of

_PLACEMENTS = ("3x3", "1x1")
# The lower quartile of the correlations in the first strided stage:
# 0.95 for statistics from training, 0.8 after DETR's tuning.
_FRESH = 0.9
_CONFIDENT_SHARE, _PROBABLE_SHARE = 0.85, 0.75
_FEWEST_LAYERS = 10
_UNIT = "share of norms that fit it better"


def measure_stride(
    checkpoint: Checkpoint, calibration: Calibration, run: Run, device: torch.device, *, is_sound: bool
) -> Measurement:
    """Count the norms whose stored statistics each placement fits better. `run` is on `calibration`."""
    if not run.fits:
        return Measurement.unknown("the file holds no norm statistics; --against can tell")
    if not is_sound:
        return Measurement.unknown("another fault has to be fixed first")
    given = checkpoint.conventions.stride_in
    other = next(place for place in _PLACEMENTS if place != given)
    body = checkpoint.only("backbone")

    def fits_with(place: str, squares: Sequence[np.ndarray]) -> Mapping[str, Fit]:
        conventions = body.conventions.updated({"stride_in": place})
        return probe(replace(body, conventions=conventions), squares, device).fits

    moved = fits_with(other, calibration.squares[:BATCH])
    measured = _compared(checkpoint, {given: run.first_fits, other: moved})
    if measured.verdict != other:
        return measured
    # Blurred images favour the 1x1 and sharp ones the 3x3, so an accusation needs a second opinion.
    squares = generated_calibration(checkpoint.conventions).squares[-BATCH:]
    second = _compared(checkpoint, {place: fits_with(place, squares) for place in _PLACEMENTS})
    if second.scores[other] < _PROBABLE_SHARE:
        return Measurement.unknown("different images favour different placements")
    if checkpoint.architecture.neck:  # its statistics may come from much larger images
        return replace(measured, confidence="probable")
    return measured


@rule("stride-placement")
def stride_placement(checkpoint: Checkpoint, measured: Measurement, advice: Advice) -> Iterator[Finding]:
    """A bottleneck has its stride in the other convolution than in training.

    Caffe, Detectron and Keras put it in the first 1x1, and torchvision and timm in the 3x3. Names and shapes
    are the same, so nothing fails, but ResNet-50 loses about 8 points of ImageNet accuracy.

    `verify` runs both placements, and counts the norms whose stored statistics each fits better. That needs
    statistics which are still true. After folding, or fine-tuning with frozen statistics, only `--against`
    can tell.
    """
    given = checkpoint.conventions.stride_in
    if measured.verdict not in (None, given):
        yield Finding.hedged(
            "stride-placement",
            measured.severity,
            "These weights were",
            f"trained with the stride in the {measured.verdict} convolution, but it is in the {given} "
            f"({origin_of(checkpoint, 'stride_in')}).",
            where=checkpoint.key_of(_first_strided(checkpoint).name),
            evidence=(measured.sentence,),
            remedy=advice(stride_in=measured.verdict),
        )


def _compared(checkpoint: Checkpoint, fits: Mapping[str, Mapping[str, Fit]]) -> Measurement:
    """fits: of each norm, under each placement."""
    late, early = (fits[place] for place in _PLACEMENTS)
    slots, first = checkpoint.architecture.slots, _first_strided(checkpoint)
    following = list(slots.values())[list(slots).index(first.name) :]
    # That convolution and its block's shortcut give the same statistics wherever the stride is.
    same = [first.name, *(slot.name for slot in following if slot.adds_to and slot.block == first.block)]
    affected = [s.name for s in following if s.name in late and s.stage and layer_of(s.name) not in same]
    if len(affected) < _FEWEST_LAYERS:
        return Measurement.unknown("too few norms have statistics")
    share = float(np.mean([late[name].misfit < early[name].misfit for name in affected]))
    scores = dict(zip(_PLACEMENTS, (share, 1 - share), strict=True))
    best = max(scores, key=scores.__getitem__)
    correlations = [fit.correlation for name, fit in fits[best].items() if slots[name].stage == first.stage]
    if np.percentile(correlations or 0, 25) < _FRESH:
        reason = "the stored statistics fit neither placement, as after fine-tuning with frozen norms"
        return Measurement.unknown(f"{reason}; --against can tell", scores, _UNIT)
    evidence = (
        f"the stored statistics of {round(scores[best] * len(affected))} of {len(affected)} norms "
        f"fit better with the stride in the {best}"
    )
    if scores[best] < _PROBABLE_SHARE:
        return Measurement.unknown(f"only {evidence}", scores, _UNIT)
    return Measurement(
        best, "confident" if scores[best] >= _CONFIDENT_SHARE else "probable", evidence, scores, _UNIT
    )


def _first_strided(checkpoint: Checkpoint) -> Slot:
    slot = checkpoint.architecture.slot_with(may_stride=True)
    assert slot is not None
    return slot
