"""What Swin and ConvNeXt share: four stages at strides 4 to 32, and the norms that detectors add to them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from weightport.model.family import Body, Name, Stated
from weightport.model.shapes import Shapes
from weightport.model.slots import Feature, Slot, conv, layer_norm, linear

STAGES = range(4)
OUTPUT_NORM = Name("body.norm{s}", "layernorm", s=STAGES, part="norms on its stages' outputs")


@dataclass(frozen=True)
class Staged(Body):
    """
    Attributes:
        CLOSING_NORM: the classifier's own, on the last stage.
        output_norms: the stages whose output is normalised cell by cell, as detectors have it.
        closing_norm: it has `CLOSING_NORM`.
        classifier: its outputs; None without one.
    """

    CLOSING_NORM: ClassVar[str]
    MAY_LOOK_RANDOM = True

    blocks: tuple[int, ...]
    stage_widths: tuple[int, ...]
    patch: int
    in_channels: int
    output_norms: tuple[int, ...]
    closing_norm: bool
    classifier: int | None

    def features(self) -> tuple[Feature, ...]:
        return tuple(Feature(f"stage{s + 1}", self.patch << s, self.stage_widths[s]) for s in STAGES)

    def stem_slots(self, projection: str, norm: str) -> Iterator[Slot]:
        width, patch = self.stage_widths[0], self.patch
        yield conv(projection, self.in_channels, width, patch, stride=patch, stage="stem", takes_pixels=True)
        yield layer_norm(norm, width, stage="stem")

    def last_slots(self) -> Iterator[Slot]:
        for stage in self.output_norms:
            yield layer_norm(f"body.norm{stage}", self.stage_widths[stage], closes=f"stage{stage + 1}")
        if self.closing_norm:
            yield layer_norm(self.CLOSING_NORM, self.stage_widths[-1])
        if self.classifier is not None:
            yield linear("classifier", self.stage_widths[-1], self.classifier, needs_bias=False)

    def traits(self) -> set[str]:
        return {"output-norms"} if self.output_norms[:-1] else set()

    @property
    def normed_stages_from_one(self) -> list[int]:
        return [stage + 1 for stage in self.output_norms]


def stage_blocks(
    shapes: Shapes, stated: Stated, start: str, known: Sequence[tuple[int, ...]]
) -> tuple[int, ...]:
    """`start` is how the names of a block's layers begin."""
    numbers = shapes.numbers(start)
    seen = tuple(max((b + 1 for s, b in numbers if s == stage), default=0) for stage in STAGES)
    return shapes.blocks_meant(seen, stated, known)


def last_layers(shapes: Shapes, closing_norm: str) -> tuple[tuple[int, ...], bool, int | None]:
    """The last three fields of `Staged`. A detector normalises each stage from the first that it reads."""
    normed = [stage for stage in STAGES if f"body.norm{stage}" in shapes]
    first = 0 if "fpn.lateral2" in shapes else min(normed, default=0)
    classifier = shapes.size("classifier", 0) if "classifier" in shapes else None
    is_closed = closing_norm in shapes.weights or not (normed or shapes.is_whole)
    return tuple(STAGES[first:]) if normed else (), is_closed, classifier
