"""The FPN of torchvision's Faster R-CNN on MobileNetV3: two maps of stride 32, and one by subsampling."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar, Self

from weightport.model.conventions import Conventions
from weightport.model.families.timm_body import TimmBody
from weightport.model.family import Body, Neck, Stated
from weightport.model.shapes import Shapes, majority
from weightport.model.slots import Feature, Slot, conv, with_norm

LEVELS = (2, 3)  # numbered as an FPN's first two, whose names they have
# Where MobileNetV3-Large first reaches stride 32. It is no stage's output, so it goes by its path in timm.
_FIRST = Feature("blocks.5.0", 32, 160)
BODY = "mobilenetv3_large_100"


@dataclass(frozen=True)
class MobileFpn(Neck):
    NAME = "mobile-fpn"
    WORDS: ClassVar = {"mobile-fpn": "torchvision's two-level FPN"}
    size_multiple = 32
    pooled_levels = 1  # of two levels with one stride, torchvision always chooses the first

    reads: tuple[Feature, ...] = field(default=(), compare=False)
    channels: int = 256
    normed: bool = False

    @classmethod
    def infer(cls, shapes: Shapes, stated: Stated, body: Body) -> Self | None:
        levels = {level for kind in ("lateral", "output") for (level,) in shapes.numbers(f"fpn.{kind}{{s}}")}
        if not (isinstance(body, TimmBody) and body.name in ("", BODY) and levels and levels <= set(LEVELS)):
            return None
        channels = majority(shapes.width(f"fpn.{kind}{n}") for kind in ("lateral", "output") for n in LEVELS)
        return cls(cls.new(body).reads, channels, shapes.has("fpn.", ".norm"))

    @classmethod
    def new(cls, body: Body) -> Self:
        return cls((_FIRST, body.features()[-1]))

    def slots(self) -> Iterator[Slot]:
        for level, feature in zip(LEVELS, self.reads, strict=True):
            lateral = conv(f"fpn.lateral{level}", feature.width, self.channels, 1, reads=feature.name)
            yield from with_norm(lateral, self.normed)
        for level in LEVELS:
            yield from with_norm(conv(f"fpn.output{level}", self.channels, self.channels, 3), self.normed)

    def levels(self) -> tuple[Feature, ...]:
        return tuple(Feature(*level, self.channels) for level in (("p5", 32), ("p5-last", 32), ("p6", 64)))

    def unsupported(self, shapes: Shapes) -> str:
        fed = (shapes.size(f"fpn.lateral{level}", 1) for level in LEVELS)
        is_other = any(width not in (0, one.width) for width, one in zip(fed, self.reads, strict=True))
        return "a detector whose FPN reads other blocks of its MobileNetV3 than torchvision's" * is_other

    def conventions(self, values: Conventions) -> set[str]:
        return {"anchor_stride"}

    def __str__(self) -> str:
        return "two-level FPN"
