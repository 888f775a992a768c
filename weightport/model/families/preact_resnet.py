"""Pre-activation ResNet (He et al.'s v2): each norm comes before its convolution, and one closes the body."""

from collections.abc import Iterator
from typing import ClassVar, Self

from weightport.model.families.resnet import ResNet
from weightport.model.family import Stated
from weightport.model.shapes import Shapes
from weightport.model.slots import Slot, norm, with_norm


class PreActResNet(ResNet):
    NAME = "preact"
    NECK = "c4"  # as in mx-rcnn, the one detector framework that has this body
    CLOSED: ClassVar = True
    WORDS: ClassVar = {"preact": "pre-activation ResNet"}

    @classmethod
    def infer(cls, shapes: Shapes, stated: Stated) -> Self | None:
        return super().infer(shapes, stated) if shapes.has("res", ".prenorm") else None

    def _with_norms(self, layer: Slot) -> Iterator[Slot]:
        if not layer.adds_to:
            yield norm(f"{layer.name}.prenorm", layer.inputs, stage=layer.stage, block=layer.block)
        yield from with_norm(layer._replace(needs_bias=False), False)

    def __str__(self) -> str:
        return f"pre-activation {super().__str__()}"
