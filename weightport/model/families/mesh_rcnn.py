"""Mesh R-CNN's depth, voxel and mesh heads. New ones are built as in its Pix3D config."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

from weightport.model.families.rcnn_branches import Branch, class_rows
from weightport.model.family import Name, Neck
from weightport.model.shapes import Shapes, majority
from weightport.model.slots import Slot, conv, convs, deconv, last_width, linear, linears

SHAPE_COMPONENTS = ("depth", "voxel", "mesh")


@dataclass(frozen=True)
class Depth(Branch):
    NAME = "depth"
    NAMES = (Name("depth.fc{i}", "linear"), Name("depth.output", "linear"))

    fcs: tuple[int, ...] = (1024, 1024)
    pooled_side: int = 7
    shared: bool = field(default=False, compare=False)

    @classmethod
    def infer(cls, shapes: Shapes, neck: Neck, classes: int) -> Self:
        shared = classes > 1 and shapes.size("depth.output", 0) == 1
        return cls(shapes.run("depth.fc", 1), shapes.side("depth.fc1", neck.width), shared)

    def slots(self, neck: Neck, classes: int) -> Iterator[Slot]:
        yield from linears("depth.fc", neck.width, self.pooled_side, self.fcs)
        yield linear("depth.output", self.fcs[-1], **class_rows(classes, self.shared))


@dataclass(frozen=True)
class Voxel(Branch):
    """The grid is a cube, with an output channel for each of its `slices`."""

    NAME = "voxel"
    NAMES = (Name("voxel.conv{i}", "conv"), Name("voxel.deconv", "deconv"), Name("voxel.logits", "conv"))

    convs: tuple[int, ...] = (256,) * 4
    upsampled: int = 256
    normed: bool = False
    slices: int = 24

    @classmethod
    def infer(cls, shapes: Shapes, neck: Neck, classes: int) -> Self:
        upsampled, slices = shapes.size("voxel.deconv", 1), shapes.size("voxel.logits", 0)
        return cls(shapes.run("voxel.conv"), upsampled, shapes.has("voxel.", ".norm"), slices)

    def slots(self, neck: Neck, classes: int) -> Iterator[Slot]:
        yield from convs("voxel.conv", neck.width, self.convs, self.normed, "fan-out")
        yield deconv("voxel.deconv", last_width(neck.width, self.convs), self.upsampled, 2)
        yield conv("voxel.logits", self.upsampled, self.slices, 1, spread=0.001)


@dataclass(frozen=True)
class MeshRefinement(Branch):
    NAME = "mesh"
    NAMES = tuple(
        Name(f"mesh.{{b}}.{layer}", "linear")
        for layer in ("bottleneck", "graph{i}.own", "graph{i}.neighbours", "offset")
    )

    stages: int = 3
    graph_convs: int = 3
    width: int = 128

    @classmethod
    def infer(cls, shapes: Shapes, neck: Neck, classes: int) -> Self:
        return cls(
            max(stage for (stage,) in shapes.numbers("mesh.{b}.")) + 1,
            max((number for _, number in shapes.numbers("mesh.{b}.graph{i}.")), default=1),
            majority(
                shapes.size(f"mesh.0.{n}", 0) for n in ("bottleneck", "graph1.own", "graph1.neighbours")
            ),
        )

    def slots(self, neck: Neck, classes: int) -> Iterator[Slot]:
        """Each graph convolution and offset layer also takes the vertex's three coordinates."""
        for stage in range(self.stages):
            yield linear(f"mesh.{stage}.bottleneck", neck.width, self.width, spread=0.01)
            for number in range(1, self.graph_convs + 1):
                inputs = (
                    self.width * (2 if stage and number == 1 else 1) + 3
                )  # with the last stage's features
                for part in ("own", "neighbours"):
                    yield linear(f"mesh.{stage}.graph{number}.{part}", inputs, self.width, spread=0.01)
            yield linear(f"mesh.{stage}.offset", self.width + 3, 3, spread=0.0)  # a new stage moves nothing
