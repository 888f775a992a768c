"""The losses, proposals and box deltas at step 0 of training, for `verify --data`."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch

from weightport.datasets.dataset import Dataset
from weightport.detector.boxes import iou
from weightport.detector.network import Detector
from weightport.detector.new_heads import with_heads
from weightport.detector.preprocessing import as_image
from weightport.detector.tf32 import full_precision
from weightport.model.checkpoint import Checkpoint
from weightport.model.findings import Finding, rule

_IMAGES, _REGIONS = 2, 16
# Multiples of the expected loss. Fresh heads on trained backbones stay under 2.
_SUSPECT, _BROKEN = 10, 100
_COVERING_IOU = 0.5


@dataclass(frozen=True)
class FirstStep:
    """
    Attributes:
        expected: of each loss under a fresh head. None where it depends on the data.
        fresh: the components that were drawn anew, wholly or in part.
        proposals: per image, on average.
        covered: the share of the true boxes that some proposal overlaps by half.
        rpn_deltas, box_deltas: RMS, in the units of the encoding.
    """

    losses: dict[str, float]
    expected: dict[str, float | None]
    fresh: tuple[str, ...]
    size: int
    proposals: float
    covered: float
    rpn_deltas: float
    box_deltas: float

    @property
    def delta_places(self) -> tuple[str, str]:
        """Where the two kinds of delta were measured, in words."""
        return (
            ("in the RPN", "in the head") if "rpn_box" in self.losses else ("at all anchors", "at the best")
        )


def first_step(
    checkpoint: Checkpoint,
    dataset: Dataset,
    losses: Mapping[str, tuple[float, float | None]],
    size: int,
    device: torch.device,
) -> FirstStep:
    """Add the proposals and the deltas to `losses`, which are (value, expected). The dataset has objects."""
    prepared = with_heads(checkpoint, classes=dataset.classes)
    detector = Detector(prepared.checkpoint, fast=True).to(device)
    labelled = np.unique(dataset.objects.image[~dataset.objects.crowd])
    chosen = np.random.default_rng(0).permutation(labelled)[:_IMAGES].tolist()
    with torch.no_grad(), full_precision():
        batch = detector.prepare(
            [as_image(dataset.images[i].pixels(detector.conventions)) for i in chosen], size
        )
        trial = detector.head_part.trial(detector.levels(detector.stages(batch.pixels)), batch, _REGIONS)
    proposals, covered = trial.boxes, []
    for index, boxes, shape, original in zip(
        chosen, proposals, batch.sizes, batch.original_sizes, strict=True
    ):
        objects = dataset.objects_of(index)
        truth = objects.boxes[~objects.crowd] * np.tile(np.divide(shape, original)[::-1], 2)
        covered += (iou(torch.tensor(truth).float(), boxes.cpu()) >= _COVERING_IOU).any(1).tolist()
    return FirstStep(
        losses={name: value for name, (value, _) in losses.items()},
        expected={name: expected for name, (_, expected) in losses.items()},
        fresh=tuple(dict.fromkeys(name.partition(".")[0] for name in prepared.new)),
        size=size,
        proposals=sum(map(len, proposals)) / len(proposals),
        covered=float(np.mean(covered)),
        rpn_deltas=_rms(trial.dense_deltas),
        box_deltas=_rms(trial.region_deltas),
    )


@rule("initial-loss")
def initial_loss(step: FirstStep) -> Iterator[Finding]:
    """Before any update, a loss is far above its value at chance, or is not finite.

    A fresh RPN starts at ln 2 = 0.69, and a fresh classifier of K classes at ln(K + 1). The focal loss of a
    one-stage head starts at 1.13. Ten times that is a warning,
    and a hundred times an error. The cause is then in the weights or the input, and never in the
    learning rate.
    """
    ratios = {
        name: loss / (step.expected[name] or 1) if math.isfinite(loss) else math.inf
        for name, loss in step.losses.items()
        if step.expected[name] or name.endswith("box") or not math.isfinite(loss)
    }
    name = max(ratios, key=ratios.__getitem__)
    if ratios[name] >= _SUSPECT:
        usual = f"{expected:.2f}" if (expected := step.expected[name]) else "under 1"
        yield Finding(
            "initial-loss",
            "error" if ratios[name] >= _BROKEN else "warning",
            where=name,
            message=f"The {name} loss starts at {step.losses[name]:.3g}, where a fresh head has {usual}.",
            remedy="Check the weights and the input. A lower learning rate will not help.",
        )


def _rms(values: torch.Tensor) -> float:
    return float(values.cpu().double().square().mean().sqrt())
