"""The path aggregation FPN (Liu et al.): after the pyramid, each level also feeds the next coarser."""

from collections.abc import Iterator
from typing import ClassVar, Self

from weightport.model.families.fpn import LEVELS, Fpn
from weightport.model.family import Body, Name, Stated
from weightport.model.shapes import Shapes
from weightport.model.slots import Slot, conv, with_norm

PATH_LEVELS = LEVELS[1:]
_PART = "bottom-up path (PAFPN)"


class Pafpn(Fpn):
    """`fpn.down{s}` brings the finer level to level s, and `fpn.smooth{s}` takes the sum of the two."""

    NAME = "pafpn"
    NAMES = (
        *Fpn.NAMES,
        *(Name(f"fpn.{kind}{{s}}", "conv", PATH_LEVELS, part=_PART) for kind in ("down", "smooth")),
    )
    WORDS: ClassVar = {"pafpn": "a PAFPN"}

    @classmethod
    def infer(cls, shapes: Shapes, stated: Stated, body: Body) -> Self | None:
        return (
            super().infer(shapes, stated, body)
            if shapes.has("fpn.down") or shapes.has("fpn.smooth")
            else None
        )

    def slots(self) -> Iterator[Slot]:
        yield from super().slots()
        for kind, stride in ("down", 2), ("smooth", 1):
            for level in PATH_LEVELS:
                layer = conv(f"fpn.{kind}{level}", self.channels, self.channels, 3, stride=stride)
                yield from with_norm(layer, self.normed)

    def traits(self) -> set[str]:
        return {Fpn.NAME, *super().traits()}

    def __str__(self) -> str:
        return "PAFPN"
