"""RetinaNet: a sigmoid for each class, and four deltas, at every anchor."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from weightport.model.conventions import Conventions
from weightport.model.families.anchors import anchor_misfit, anchors_per_cell, sizes_in_full
from weightport.model.families.dense import Dense
from weightport.model.family import Name, Neck, Shift, Stated
from weightport.model.shapes import Shapes
from weightport.model.slots import Slot

_FIRST_SIZE, _SIZES_PER_OCTAVE = 4, 3  # the first is in strides


@dataclass(frozen=True)
class RetinaNet(Dense):
    NAME = "retinanet"
    NAMES = (*Dense.NAMES, Name("dense.deltas", "conv"))

    @classmethod
    def infer(cls, shapes: Shapes, stated: Stated, neck: Neck) -> Self | None:
        anchors = max(shapes.size("dense.deltas", 0) // 4, 1)
        return cls.of_shapes(shapes, neck, anchors) if shapes.has("dense.") else None

    @classmethod
    def new(cls, neck: Neck, conventions: Conventions) -> Self:
        return cls(neck, anchors=anchors_per_cell(neck, conventions))

    @classmethod
    def new_conventions(cls, neck: Neck) -> dict[str, Any]:
        levels = neck.levels()
        steps = range(_SIZES_PER_OCTAVE * (1 if levels[1:] else 4))  # a lone level has to span more
        scales = [_FIRST_SIZE * 2 ** (step / _SIZES_PER_OCTAVE) / (1 if levels[1:] else 2) for step in steps]
        sizes = tuple(level.stride * scale for level in levels for scale in scales)
        return {"anchor_sizes": sizes, "box_weights": (1, 1, 1, 1)}

    def slots(self) -> Iterator[Slot]:
        yield from super().slots()
        yield self.predictor("dense.deltas", 4 * self.anchors, rows="anchor", per_row=4, weighted=True)

    def conventions(self, values: Conventions) -> set[str]:
        own = {"box_weights", "delta_cap", "anchor_sizes", "anchor_ratios", "anchor_rounding"}
        return super().conventions(values) | own

    def in_full(self, conventions: Conventions) -> dict[str, Any]:
        return sizes_in_full(self.anchors, self.neck, conventions)

    def misfits(self, conventions: Conventions) -> Iterator[tuple[str, str, str]]:
        yield from anchor_misfit("dense.deltas", self.anchors, self.neck, conventions)
        if len(conventions.box_weights) != 4:
            clause = (
                f"four deltas for each anchor, but box_weights has {len(conventions.box_weights)} numbers"
            )
            yield (
                "dense.deltas",
                clause,
                "Give the model's own --config, or four numbers in --set box_weights.",
            )

    def shift_for(self, offset: float, conventions: Conventions) -> Shift | None:
        """Exact where every level's anchors are the first's, enlarged as the stride is."""
        strides, sizes = [level.stride for level in self.neck.levels()], conventions.anchor_sizes
        first = sizes[: len(sizes) // len(strides)]
        grown = [size * stride / strides[0] for stride in strides for size in first]
        if any(abs(size / even - 1) > 1e-6 for size, even in zip(sizes, grown, strict=True)):
            return None
        moved, (x, y, *_) = (conventions.anchor_offset - offset) * strides[0], conventions.box_weights
        shapes = [
            (size / ratio**0.5, size * ratio**0.5) for size in first for ratio in conventions.anchor_ratios
        ]
        biases = [bias for width, height in shapes for bias in (x * moved / width, y * moved / height, 0, 0)]
        return Shift("dense.deltas", biases)

    def __str__(self) -> str:
        return "RetinaNet"
