"""An R-CNN's mask and keypoint heads, and what any such branch on a region says about itself."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from weightport.model.family import Name, Neck
from weightport.model.shapes import Shapes
from weightport.model.slots import Slot, conv, convs, deconv, last_width


class Branch(ABC):
    """`NAME` starts its layers' names. The defaults of its fields are those of a new one."""

    NAME: ClassVar[str]
    NAMES: ClassVar[tuple[Name, ...]]
    normed: bool = False

    @classmethod
    @abstractmethod
    def infer(cls, shapes: Shapes, neck: Neck, classes: int) -> Self: ...

    @classmethod
    def new(cls, neck: Neck) -> Self:
        return cls()

    @abstractmethod
    def slots(self, neck: Neck, classes: int) -> Iterator[Slot]: ...


def class_rows(classes: int, shared: bool, per_row: int = 1) -> dict[str, Any]:
    """The outputs and roles of a layer that predicts something for each class, or once for all."""
    outputs = per_row * (1 if shared else classes)
    return {"outputs": outputs, "rows": "class", "per_row": per_row, "shared": shared, "spread": 0.001}


@dataclass(frozen=True)
class Mask(Branch):
    NAME = "mask"
    NAMES = (Name("mask.conv{i}", "conv"), Name("mask.deconv", "deconv"), Name("mask.logits", "conv"))

    convs: tuple[int, ...] = (256,) * 4
    upsampled: int = 256
    normed: bool = False
    shared: bool = field(default=False, compare=False)

    @classmethod
    def infer(cls, shapes: Shapes, neck: Neck, classes: int, head: str = "mask") -> Self:
        shared = classes > 1 and shapes.size(f"{head}.logits", 0) == 1
        return cls(
            shapes.run(f"{head}.conv"), shapes.size(f"{head}.deconv", 1), shapes.has("mask.", ".norm"), shared
        )

    @classmethod
    def new(cls, neck: Neck) -> Self:
        return cls(()) if cls.reads_tail(neck) else cls()

    @staticmethod
    def reads_tail(neck: Neck) -> bool:
        """Whether it shares the box head's features, as in a C4 model, and pools none of its own."""
        return bool(neck.tail and neck.tail.is_map)

    def slots(self, neck: Neck, classes: int) -> Iterator[Slot]:
        width = neck.tail.width if neck.tail and self.reads_tail(neck) else neck.width
        for head in self.heads:
            yield from convs(f"{head}.conv", width, self.convs, self.normed, "fan-out")
            yield deconv(f"{head}.deconv", last_width(width, self.convs), self.upsampled, 2)
            yield conv(f"{head}.logits", self.upsampled, kernel=1, **class_rows(classes, self.shared))

    @property
    def heads(self) -> tuple[str, ...]:
        """What the names of each one's layers start with."""
        return ("mask",)


@dataclass(frozen=True)
class Keypoint(Branch):
    NAME = "keypoint"
    NAMES = (Name("keypoint.conv{i}", "conv"), Name("keypoint.logits", "deconv"))

    convs: tuple[int, ...] = (512,) * 8
    normed: bool = False
    keypoints: int = 0

    @classmethod
    def infer(cls, shapes: Shapes, neck: Neck, classes: int) -> Self:
        normed = shapes.has("keypoint.", ".norm")
        return cls(shapes.run("keypoint.conv", 1), normed, shapes.size("keypoint.logits", 1))

    def slots(self, neck: Neck, classes: int) -> Iterator[Slot]:
        yield from convs("keypoint.conv", neck.width, self.convs, self.normed, "fan-out")
        yield deconv("keypoint.logits", self.convs[-1], self.keypoints, 4, rows="keypoint")
