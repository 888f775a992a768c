"""The pyramid of one-stage detectors: p3 to p5 from three stages of the body, and two strided layers."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar, Self

from weightport.model.conventions import Conventions
from weightport.model.family import Body, Name, Neck, Stated
from weightport.model.shapes import Shapes, majority
from weightport.model.slots import Feature, Slot, conv, with_norm

LEVELS = range(3, 6)  # those that read a stage of the body


@dataclass(frozen=True)
class FpnP7(Neck):
    """
    Attributes:
        p6_reads: "body" for its last stage, or "p5". The shapes tell unless the two are equally wide.
        top_normed: p6 and p7 have norms too, as in MMDetection alone.
    """

    NAME = "fpn-p7"
    # The others are those of any FPN. A fourth lateral has a name and no slot, so that it is left over.
    NAMES = (Name("fpn.p6", "conv"), Name("fpn.p7", "conv"), Name("fpn.lateral{s}", "conv", s=range(6, 7)))
    TRAITS = ("fpn",)
    WORDS: ClassVar = {"fpn-p7": "a one-stage detector's FPN"}
    size_multiple = 32

    reads: tuple[Feature, ...] = field(default=(), compare=False)
    channels: int = 256
    normed: bool = False
    top_normed: bool = False
    p6_reads: str = "body"

    @classmethod
    def infer(cls, shapes: Shapes, stated: Stated, body: Body) -> Self | None:
        if not shapes.has("fpn.p"):
            return None
        reads = body.features()[-len(LEVELS) :]
        channels = majority(shapes.width(f"fpn.{kind}{n}") for kind in ("lateral", "output") for n in LEVELS)
        said = (value for name, value in stated if name == "p6_reads" and reads[-1].width == channels)
        p6_reads = next(said, "p5" if shapes.size("fpn.p6", 1) == channels else "body")
        normed = shapes.has("fpn.lateral", ".norm") or shapes.has("fpn.output", ".norm")
        return cls(reads, channels, normed, shapes.has("fpn.p", ".norm"), p6_reads)

    @classmethod
    def new(cls, body: Body) -> Self:
        return cls(body.features()[-len(LEVELS) :])

    @staticmethod
    def fits(body: Body) -> bool:
        """Whether each of the body's last three maps is half as fine as the one before."""
        strides = [feature.stride for feature in body.features()[-len(LEVELS) :]]
        return strides == [strides[0] << step for step in range(len(LEVELS))]

    def slots(self) -> Iterator[Slot]:
        width, last = self.channels, self.reads[-1]
        for level, feature in zip(LEVELS, self.reads, strict=False):
            lateral = conv(f"fpn.lateral{level}", feature.width, width, 1, reads=feature.name)
            yield from with_norm(lateral, self.normed)
        for level in LEVELS:
            yield from with_norm(conv(f"fpn.output{level}", width, width, 3), self.normed)
        fed, reads = (last.width, last.name) if self.p6_reads == "body" else (width, "")
        yield from with_norm(conv("fpn.p6", fed, width, 3, stride=2, reads=reads), self.top_normed)
        yield from with_norm(conv("fpn.p7", width, width, 3, stride=2), self.top_normed)

    def levels(self) -> tuple[Feature, ...]:
        return tuple(
            Feature(f"p{3 + step}", self.reads[0].stride << step, self.channels) for step in range(5)
        )

    def traits(self) -> set[str]:
        return {"fpn"}

    def conventions(self, values: Conventions) -> set[str]:
        return {"anchor_stride", "p7_reads"}

    def __str__(self) -> str:
        return "FPN"
