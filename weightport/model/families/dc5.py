"""No pyramid, and a whole ResNet: the head reads res5, which is dilated in place of its stride (DC5)."""

from dataclasses import dataclass, field
from typing import ClassVar, Self

from weightport.model.conventions import Conventions
from weightport.model.families.single_level import SingleLevel
from weightport.model.family import Body, Stated
from weightport.model.shapes import Shapes


@dataclass(frozen=True)
class Dc5(SingleLevel):
    """The tensors show that the head reads res5. That it is dilated is the convention `res5_dilation`."""

    NAME = "dc5"
    WORDS: ClassVar = {"dc5": "a detector on a dilated res5 (DC5)"}

    dilation: int = field(default=Conventions.res5_dilation, compare=False)

    @classmethod
    def infer(cls, shapes: Shapes, stated: Stated, body: Body) -> Self | None:
        if not ((tail := body.tail()) and tail.is_map):
            return None
        fed, (before, last) = shapes.size("rpn.conv1", 1), body.features()[-2:]
        # Where widths are unknown or alike: a C4 model has res5 for a box head, and needs no deep one.
        has_deep_head = shapes.has("box.", ".fc2") or shapes.has("box.", ".conv1")
        if not (fed == last.width != before.width or (fed in (0, last.width) and has_deep_head)):
            return None
        return cls.new(body, next((value for name, value in stated if name == "dilation"), cls.dilation))

    @classmethod
    def new(cls, body: Body, dilation: int = Conventions.res5_dilation) -> Self:
        last = body.features()[-1]
        return cls((last._replace(stride=last.stride // dilation),), dilation=dilation)

    def conventions(self, values: Conventions) -> set[str]:
        return {"res5_dilation"}

    def __str__(self) -> str:
        return "DC5" if self.dilation > 1 else "C5"
