"""ViTDet's simple feature pyramid: levels p2 to p5 from the body's last map alone, and p6 by subsampling."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

from weightport.model.family import Body, Name, Neck, Stated
from weightport.model.shapes import Shapes, majority
from weightport.model.slots import Feature, Slot, conv, deconv, layer_norm, with_norm

LEVELS = range(2, 6)
STRIDE = 16  # of the map that it reads


@dataclass(frozen=True)
class SimplePyramid(Neck):
    """The map is doubled twice for p2 and once for p3, and halved by max pooling for p5."""

    NAME = "simple-pyramid"
    NAMES = (
        Name("fpn.enlarge{s}.{i}", "deconv", s=range(2, 4), i=range(1, 3), part="simple pyramid"),
        Name("fpn.enlarge2.between", "layernorm"),
        Name("fpn.lateral{s}", "conv"),
        Name("fpn.output{s}", "conv"),
    )
    TRAITS = ("fpn",)  # its levels are an FPN's, so what a table says of the heads on one holds
    WORDS: ClassVar = {"simple-pyramid": "a detector with ViTDet's simple pyramid"}

    reads: tuple[Feature, ...] = field(default=(), compare=False)
    channels: int = 256
    normed: bool = True

    @classmethod
    def infer(cls, shapes: Shapes, stated: Stated, body: Body) -> Self | None:
        if not shapes.has("fpn." if body.NECK == cls.NAME else "fpn.enlarge"):
            return None
        channels = majority(shapes.width(f"fpn.{kind}{n}") for kind in ("lateral", "output") for n in LEVELS)
        return replace(cls.new(body), channels=channels, normed=shapes.has("fpn.", ".norm"))

    @classmethod
    def new(cls, body: Body) -> Self:
        return cls(body.features()[-1:])

    def slots(self) -> Iterator[Slot]:
        width = self.reads[0].width
        yield deconv("fpn.enlarge2.1", width, width // 2, 2)
        yield layer_norm("fpn.enlarge2.between", width // 2)
        yield deconv("fpn.enlarge2.2", width // 2, width // 4, 2)
        yield deconv("fpn.enlarge3.1", width, width // 2, 2)
        for level, fed in zip(LEVELS, (width // 4, width // 2, width, width), strict=True):
            for layer in (
                conv(f"fpn.lateral{level}", fed, self.channels, 1),
                conv(f"fpn.output{level}", self.channels, self.channels, 3),
            ):
                yield from with_norm(layer, self.normed)

    def levels(self) -> tuple[Feature, ...]:
        return tuple(Feature(f"p{level}", 2**level, self.channels) for level in (*LEVELS, 6))

    def traits(self) -> set[str]:
        return {"fpn"}

    def unsupported(self, shapes: Shapes) -> str:
        stride = shapes.size("body.patch_embed.proj", 2) or STRIDE
        return f"a detector whose simple pyramid reads a map of stride {stride}" if stride != STRIDE else ""

    def __str__(self) -> str:
        return "simple pyramid"
