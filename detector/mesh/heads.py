"""Mesh R-CNN's depth, voxel and mesh heads. Each takes pooled features."""

import math
from dataclasses import dataclass
from itertools import count, takewhile

import torch
from torch import Tensor, nn

from weightport.detector.layers import Conv, Deconv, Linear, Stack, build
from weightport.detector.mesh.operations import Adjacency, Meshes, align_vertices, cubify
from weightport.detector.rcnn.branches import of_class
from weightport.detector.structures import Regions
from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import WeightportError
from weightport.model.families.mesh_rcnn import SHAPE_COMPONENTS
from weightport.model.meshes import MESH_POOLED_SIDE, OCCUPIED, Mesh, PredictedShape

_MAX_RELATIVE_DEPTH = 62.5
_MESHES_AT_ONCE = 4  # bounds the memory: one mesh can have 15,000 vertices


class DepthHead(Stack):
    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint, "depth")
        self.output: Linear = build(checkpoint, "depth.output")
        first = checkpoint.architecture.slots["depth.fc1"]
        self.pooled_side = math.isqrt(first.inputs // first.map_channels)

    def forward(self, x: Tensor, classes: Tensor) -> Tensor:  # type: ignore[override]
        """(R,) the logarithm of each object's thickness over its box's height."""
        return of_class(self.output(super().forward(x).flatten(1)), classes).float()


class VoxelHead(Stack):
    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint, "voxel")
        self.deconv: Deconv = build(checkpoint, "voxel.deconv")
        self.logits: Conv = build(checkpoint, "voxel.logits")
        self.pooled_side = len(self.logits.weight) // 2  # the grid is a cube, with a channel for each slice

    def forward(self, x: Tensor) -> Tensor:
        """(R, depth, height, width) logits over each box's frustum."""
        return self.logits(self.deconv(super().forward(x)).relu_()).float()


class GraphConv(nn.Module):
    def __init__(self, checkpoint: Checkpoint, name: str) -> None:
        super().__init__()
        self.own: Linear = build(checkpoint, f"{name}.own")
        self.neighbours: Linear = build(checkpoint, f"{name}.neighbours")

    def forward(self, x: Tensor, graph: Adjacency) -> Tensor:
        """(V, in) to (V, out). The bias of `neighbours` counts once for each of them."""
        return self.own(x) + graph.sum_neighbours(self.neighbours(x))


class RefinementStage(nn.Module):
    def __init__(self, checkpoint: Checkpoint, name: str) -> None:
        super().__init__()
        self.bottleneck: Linear = build(checkpoint, f"{name}.bottleneck")
        present = takewhile(lambda i: f"{name}.graph{i}.own" in checkpoint.modules, count(1))
        convs = {f"graph{i}": GraphConv(checkpoint, f"{name}.graph{i}") for i in present}
        for own_name, conv in convs.items():
            self.add_module(own_name, conv)
        self.convs = tuple(convs.values())
        self.offset: Linear = build(checkpoint, f"{name}.offset")

    def forward(
        self, pooled: Tensor, meshes: Meshes, graph: Adjacency, earlier: Tensor | None
    ) -> tuple[Meshes, Tensor]:
        """The moved meshes, and the (V, C) features that the next stage takes as `earlier`."""
        # Sampling is linear, so the bottleneck may come first, on far fewer cells than there are vertices.
        narrowed = self.bottleneck(pooled.movedim(1, 3)).movedim(3, 1)
        x = align_vertices(narrowed.float(), meshes).relu()
        if earlier is not None:
            x = torch.cat([earlier, x], 1)
        for conv in self.convs:
            x = conv(torch.cat([x, meshes.vertices], 1), graph).relu_()
        return meshes.moved(self.offset(torch.cat([x, meshes.vertices], 1)).float().tanh()), x


class MeshHead(nn.ModuleList):
    def __init__(self, checkpoint: Checkpoint) -> None:
        names = takewhile(
            lambda name: f"{name}.bottleneck" in checkpoint.modules, (f"mesh.{b}" for b in count())
        )
        super().__init__(RefinementStage(checkpoint, name) for name in names)

    def forward(self, pooled: Tensor, meshes: Meshes, graph: Adjacency) -> list[Meshes]:
        """The meshes after each stage."""
        stages, features = [], None
        for stage in self:
            meshes, features = stage(pooled, meshes, graph, features)
            stages.append(meshes)
        return stages


@dataclass(frozen=True)
class ShapeHeads:
    """The three together. Without a mesh head, the cubes themselves are the result."""

    depth: DepthHead
    voxel: VoxelHead
    mesh: MeshHead | None

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "ShapeHeads | None":
        present = [head for head in SHAPE_COMPONENTS if head in checkpoint.architecture.heads]
        if not present:
            return None
        if missing := [head for head in ("depth", "voxel") if head not in present]:
            raise WeightportError(
                f"These weights have a {present[-1]} head but no {missing[0]} head, so they give no shape. "
                "Variants of Mesh R-CNN that deform a sphere can be converted, but not run.",
                "Train the absent head with `weightport finetune --task mesh`.",
            )
        mesh = MeshHead(checkpoint) if "mesh" in present else None
        return cls(DepthHead(checkpoint), VoxelHead(checkpoint), mesh)

    def log_depths(self, regions: Regions) -> Tensor:
        return self.depth(regions.pool(self.depth.pooled_side), regions.classes)

    def voxel_logits(self, regions: Regions) -> Tensor:
        return self.voxel(regions.pool(self.voxel.pooled_side))

    def meshes(self, regions: Regions, occupied: Tensor) -> tuple[list[Meshes], Adjacency]:
        """The cubes of (R, depth, height, width) booleans, then the meshes after each stage. R is not 0."""
        cubes = cubify(occupied)
        graph = Adjacency.of(cubes)
        if self.mesh is None or not len(cubes.faces):
            return [cubes], graph
        return [cubes, *self.mesh(regions.pool(MESH_POOLED_SIDE), cubes, graph)], graph

    def predict(self, regions: Regions) -> dict[str, Tensor | list[PredictedShape]]:
        """The extras of `Detections`: "voxel_probabilities" and "shapes"."""
        depths = self.log_depths(regions).exp().clamp(max=_MAX_RELATIVE_DEPTH).tolist()
        probabilities = self.voxel_logits(regions).sigmoid()
        meshes = []
        for first in range(0, len(regions), _MESHES_AT_ONCE):
            some = slice(first, first + _MESHES_AT_ONCE)
            stages, _ = self.meshes(regions.select(some), probabilities[some] >= OCCUPIED)
            meshes += [
                Mesh(points.detach().cpu().numpy(), faces.cpu().numpy()) for points, faces in stages[-1]
            ]
        shapes = [PredictedShape(mesh, depth) for mesh, depth in zip(meshes, depths, strict=True)]
        return {"voxel_probabilities": probabilities, "shapes": shapes}
