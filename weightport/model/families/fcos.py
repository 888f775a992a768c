"""FCOS: at the one point of every cell, a sigmoid for each class, four distances and a centerness."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

from weightport.model.conventions import Conventions
from weightport.model.families.dense import Dense
from weightport.model.family import Name, Neck, Shift, Stated
from weightport.model.shapes import Shapes
from weightport.model.slots import Slot, parameter

_FIRST_DISTANCE = 2  # in strides. From 0, the ReLU would leave half of the sides without a gradient.


@dataclass(frozen=True)
class Fcos(Dense):
    """A level's anchor size is its unit of distance.

    Attributes:
        scaled: each level multiplies its distances by a learnt number, as in MMDetection alone.
    """

    NAME = "fcos"
    NAMES = (
        *Dense.NAMES,
        Name("dense.distances", "conv"),
        Name("dense.centerness", "conv"),
        Name("dense.scale{s}", "parameter", s=range(1, 6), part="scale for each level"),
    )

    scaled: bool = field(default=False, compare=False)

    @classmethod
    def infer(cls, shapes: Shapes, stated: Stated, neck: Neck) -> Self | None:
        if "dense.distances" not in shapes and "dense.centerness" not in shapes:
            return None
        return replace(cls.of_shapes(shapes, neck, 1), scaled=shapes.has("dense.scale"))

    @classmethod
    def new(cls, neck: Neck, conventions: Conventions) -> Self:
        return cls(neck, normed=True)

    @classmethod
    def new_conventions(cls, neck: Neck) -> dict[str, Any]:
        sizes = tuple(level.stride for level in neck.levels())
        return {"anchor_sizes": sizes, "anchor_offset": 0.5, "detection_nms": 0.6}

    def slots(self) -> Iterator[Slot]:
        yield from super().slots()
        yield self.predictor("dense.distances", 4, first_bias=_FIRST_DISTANCE)
        yield self.predictor("dense.centerness", 1)
        yield from self.scales() if self.scaled else ()

    def scales(self) -> list[Slot]:
        return [parameter(f"dense.scale{number}", 1) for number, _ in enumerate(self.neck.levels(), 1)]

    def conventions(self, values: Conventions) -> set[str]:
        return super().conventions(values) | {
            "anchor_sizes",
            "distances",
            "centerness_reads",
            "centerness_score",
        }

    def partial(self, shapes: Shapes) -> str:
        return "" if "dense.centerness" in shapes else "an anchor-free detector without FCOS's centerness"

    def misfits(self, conventions: Conventions) -> Iterator[tuple[str, str, str]]:
        if (sizes := len(conventions.anchor_sizes)) != (levels := len(self.neck.levels())):
            clause = f"one point per cell on {levels} levels, but anchor_sizes has {sizes} numbers"
            yield "dense.distances", clause, "Give one size for each level: the unit of its distances."

    def shift_for(self, offset: float, conventions: Conventions) -> Shift | None:
        """Inexact, as a side that the ReLU held at its point now stays at the moved one."""
        units = {
            level.stride / size
            for level, size in zip(self.neck.levels(), conventions.anchor_sizes, strict=True)
        }
        if self.scaled or conventions.distances != "relu" or len(units) > 1:
            return None
        moved = (offset - conventions.anchor_offset) * units.pop()
        return Shift("dense.distances", (moved, moved, -moved, -moved), exact=False)

    def __str__(self) -> str:
        return "FCOS"
