"""What one-stage heads share: a tower of convolutions for classes and one for boxes, run on every level."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from weightport.model.conventions import Conventions
from weightport.model.families.fpn_p7 import FpnP7
from weightport.model.family import Body, Head, Name, Neck
from weightport.model.shapes import Shapes
from weightport.model.slots import Slot, conv, convs, last_width

TOWERS = ("dense.class_conv", "dense.box_conv")
PRIOR = 0.01  # the score that a new head gives everywhere, so that the background does not swamp its loss
_USUAL_DEPTH = 4


@dataclass(frozen=True)
class Dense(Head):
    """
    Attributes:
        anchors: per cell, ordered by size and then by ratio. Each has a row of scores for every class.
        tower: the widths of each tower's convolutions.
    """

    NAMES = (
        *(Name(f"{run}{{i}}", "conv", usual_norm="group") for run in TOWERS),
        Name("dense.scores", "conv"),
    )
    TRAITS = ("dense", "normed-towers")
    SAMPLES_REGIONS = False

    neck: Neck = field(compare=False, repr=False)
    classes: int = 1
    anchors: int = 1
    tower: tuple[int, ...] = (256,) * _USUAL_DEPTH
    normed: bool = False

    @classmethod
    def of_shapes(cls, shapes: Shapes, neck: Neck, anchors: int) -> Self:
        tower = max(map(shapes.run, TOWERS), key=lambda widths: (len(widths), all(widths)))
        return cls(
            neck, shapes.size("dense.scores", 0) // anchors, anchors, tower, shapes.has("dense.", ".norm")
        )

    @classmethod
    def new_neck(cls, body: Body) -> Neck | None:
        return FpnP7.new(body) if FpnP7.fits(body) else None

    def for_task(self, outputs: Sequence[str], classes: int, keypoints: int) -> Self:
        return replace(self, classes=classes)

    def slots(self) -> Iterator[Slot]:
        """The towers and the scores. Each family adds the layers that give its boxes."""
        for run in TOWERS:
            for slot in convs(run, self.neck.width, self.tower, self.normed, "fan-out"):
                yield slot._replace(bias_group="towers") if slot.kind == "conv" else slot
        roles = {"rows": "class", "repeats": self.anchors, "first_bias": math.log(PRIOR / (1 - PRIOR))}
        yield self.predictor("dense.scores", self.anchors * self.classes, **roles)

    def predictor(self, name: str, outputs: int, **roles: Any) -> Slot:
        """Fresh towers keep the size of their input, so small weights here leave the biases in charge."""
        return conv(name, last_width(self.neck.width, self.tower), outputs, 3, spread=0.002, **roles)

    @property
    def depth(self) -> int:
        return len(self.tower)

    def traits(self) -> set[str]:
        return {"dense", "normed-towers"} if self.normed else {"dense"}

    def conventions(self, values: Conventions) -> set[str]:
        own = {"boxes", "anchor_offset", "proposals_before_nms", "clipping"}
        return (
            super().conventions(values)
            | own
            | ({"pad_to"} if self.neck.size_multiple % values.pad_to else set())
        )

    def short_runs(self) -> Iterator[tuple[str, int, int]]:
        if self.depth == _USUAL_DEPTH - 1:
            yield "tower", self.depth, _USUAL_DEPTH
