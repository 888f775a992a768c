"""Cascade R-CNN: an R-CNN with several box heads, each of which pools from the boxes of the one before."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from weightport.model.conventions import Conventions
from weightport.model.families.rcnn import Rcnn
from weightport.model.families.rcnn_branches import Mask
from weightport.model.family import Name, Neck, Stated
from weightport.model.shapes import Shapes
from weightport.model.slots import Kind

USUAL_STAGES = 3
_NUMBERS = range(1, 9)
_BOX_LAYERS: dict[str, Kind] = {"conv{i}": "conv", "fc{i}": "linear", "scores": "linear", "deltas": "linear"}
_MASK_LAYERS: dict[str, Kind] = {"conv{i}": "conv", "deconv": "deconv", "logits": "conv"}


def stage_names(component: str, stages: int) -> tuple[str, ...]:
    return tuple(f"{component}.stage{number}" for number in range(1, stages + 1))


@dataclass(frozen=True)
class MaskPerStage(Mask):
    """MMDetection has a mask head in each stage. All read the final boxes, and their masks are averaged."""

    stages: int = USUAL_STAGES

    @property
    def heads(self) -> tuple[str, ...]:
        return stage_names("mask", self.stages)


@dataclass(frozen=True)
class Cascade(Rcnn):
    """The stages are built alike. The convention `box_weights` has four numbers for each."""

    NAME = "cascade"
    NAMES = (
        *Rcnn.NAMES,
        *(
            Name(f"{component}.stage{{s}}.{layer}", kind, s=_NUMBERS, part=part)
            for component, layers, part in (
                ("box", _BOX_LAYERS, "cascade of box heads"),
                (
                    "mask",
                    _MASK_LAYERS,
                    "mask head for each stage; --set stage_masks=last keeps only the last",
                ),
            )
            for layer, kind in layers.items()
        ),
    )
    CHOICE = "cascade"
    WORDS: ClassVar = {"cascade": "a Cascade R-CNN"}

    stages: int = USUAL_STAGES

    @classmethod
    def infer(cls, shapes: Shapes, stated: Stated, neck: Neck) -> Self | None:
        if not shapes.has("box.stage"):
            return None
        stages = max(
            number for part in ("box", "mask") for (number,) in [(0,), *shapes.numbers(part + ".stage{s}.")]
        )
        head = cls.of_shapes(shapes, neck, "box.stage1")
        branches = head.branches
        if shapes.has("mask.stage"):
            first = MaskPerStage.infer(shapes, neck, head.classes, "mask.stage1")
            branches = (replace(first, stages=stages), *branches[1:])
        # Also for one class, so that it stays so when it is given more.
        shared_deltas = shapes.size("box.stage1.deltas", 0) == 4
        return replace(head, stages=stages, shared_deltas=shared_deltas, branches=branches)

    @classmethod
    def new(cls, neck: Neck, conventions: Conventions) -> Self:
        return replace(super().new(neck, conventions), shared_deltas=True)

    @classmethod
    def new_conventions(cls, neck: Neck) -> dict[str, Any]:
        return {"box_weights": _growing(Conventions.box_weights, USUAL_STAGES)}

    @property
    def box_heads(self) -> tuple[str, ...]:
        return stage_names("box", self.stages)

    @property
    def overlaps(self) -> list[float]:
        """The IoU from which a box is an object, in the training of each stage (Cai and Vasconcelos)."""
        return [min(5 + stage, 9) / 10 for stage in range(self.stages)]

    def traits(self) -> set[str]:
        return {Rcnn.NAME, *super().traits()}

    def conventions(self, values: Conventions) -> set[str]:
        return {"score_fusion", *super().conventions(values)}

    def in_full(self, conventions: Conventions) -> dict[str, Any]:
        """Four box weights are the first stage's."""
        weights = conventions.box_weights
        return super().in_full(conventions) | (
            {} if weights[4:] else {"box_weights": _growing(weights, self.stages)}
        )

    def __str__(self) -> str:
        name = f"Cascade {super().__str__().removeprefix('Faster ')}"
        return name if self.stages == USUAL_STAGES else f"{self.stages}-stage {name}"


def _growing(first: tuple[float, ...], stages: int) -> tuple[float, ...]:
    """Stage n has n times the first's, since it has less left to correct."""
    return tuple(weight * stage for stage in range(1, stages + 1) for weight in first)
