"""The feature pyramid network: levels p2 to p5 from four stages of the body, and p6 by subsampling."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

from weightport.model.conventions import Conventions
from weightport.model.family import Body, Name, Neck, Stated
from weightport.model.shapes import Shapes, majority
from weightport.model.slots import Feature, Slot, conv, with_norm

LEVELS = range(2, 6)  # those with layers of their own


@dataclass(frozen=True)
class Fpn(Neck):
    NAME = "fpn"
    NAMES: ClassVar[tuple[Name, ...]] = (Name("fpn.lateral{s}", "conv"), Name("fpn.output{s}", "conv"))
    WORDS: ClassVar = {"fpn": "an FPN detector"}
    size_multiple = 32

    reads: tuple[Feature, ...] = field(default=(), compare=False)
    channels: int = 256
    normed: bool = False

    @classmethod
    def infer(cls, shapes: Shapes, stated: Stated, body: Body) -> Self | None:
        if not shapes.has("fpn."):
            return None
        channels = majority(shapes.width(f"fpn.{kind}{n}") for kind in ("lateral", "output") for n in LEVELS)
        return replace(cls.new(body), channels=channels, normed=shapes.has("fpn.", ".norm"))

    @classmethod
    def new(cls, body: Body) -> Self:
        return cls(body.features()[-len(LEVELS) :])

    def slots(self) -> Iterator[Slot]:
        for level, feature in zip(LEVELS, self.reads, strict=True):
            lateral = conv(f"fpn.lateral{level}", feature.width, self.channels, 1, reads=feature.name)
            yield from with_norm(lateral, self.normed)
        for level in LEVELS:
            yield from with_norm(conv(f"fpn.output{level}", self.channels, self.channels, 3), self.normed)

    def levels(self) -> tuple[Feature, ...]:
        return tuple(Feature(f"p{level}", 2**level, self.channels) for level in (*LEVELS, 6))

    def unsupported(self, shapes: Shapes) -> str:
        laterals, outputs = (set(shapes.numbers(f"fpn.{kind}{{s}}")) for kind in ("lateral", "output"))
        if laterals == outputs and 0 < len(laterals) < len(LEVELS):
            return f"a detector whose FPN reads {len(laterals)} of the body's {len(LEVELS)} stages"
        return ""

    def conventions(self, values: Conventions) -> set[str]:
        return {"anchor_stride"}

    def __str__(self) -> str:
        return "FPN"
