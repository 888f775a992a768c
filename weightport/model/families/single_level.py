"""No pyramid: the head reads the body's map of stride 16, and runs the rest of the body on each region."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar, Self

from weightport.model.family import Body, Neck, Stated, Tail
from weightport.model.shapes import Shapes
from weightport.model.slots import Feature, Slot

STRIDE = 16


@dataclass(frozen=True)
class SingleLevel(Neck):
    NAME = "c4"
    TRAITS = ("single-level",)
    WORDS: ClassVar = {"c4": "a single-level (C4) detector"}

    reads: tuple[Feature, ...] = field(default=(), compare=False)
    tail: Tail | None = field(default=None, compare=False)

    @classmethod
    def infer(cls, shapes: Shapes, stated: Stated, body: Body) -> Self | None:
        """It has no layers, so it is what any head stands on that has no other neck."""
        return cls.new(body)

    @classmethod
    def new(cls, body: Body) -> Self:
        return cls((min(body.features(), key=lambda feature: abs(feature.stride - STRIDE)),), body.tail())

    def slots(self) -> Iterator[Slot]:
        return iter(())

    def levels(self) -> tuple[Feature, ...]:
        return self.reads

    def traits(self) -> set[str]:
        return {"single-level"}

    def __str__(self) -> str:
        return "C4" if self.tail and self.tail.is_map else ""
