"""The depth, voxel, chamfer, normal and edge losses, with the weights of Mesh R-CNN's Pix3D config."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import torch
from torch import Tensor
from torch.nn import functional as F

from weightport.detector.mesh.heads import ShapeHeads
from weightport.detector.mesh.operations import mean_squared_edges, sample_surface, surface_distances
from weightport.detector.mesh.targets import depth_target, to_roi_frame, voxel_target
from weightport.detector.structures import LossTerm, Regions, Target, constant
from weightport.model.meshes import MAX_ROI_COORDINATE, OCCUPIED, ShapeTarget

VOXEL_WEIGHT, NORMAL_WEIGHT = 3.0, 0.1
_POINTS = 5000
# Refining a mesh costs more than all other heads together, and one object's regions are nearly alike.
_REFINED_PER_OBJECT = 2


@dataclass(frozen=True)
class _Object:
    """An object with a shape, and the rows of the regions that are matched to it."""

    image: int
    shape: ShapeTarget
    rows: range


def shape_losses(
    heads: ShapeHeads, foreground: Regions, targets: Sequence[Target], seeds: Sequence[int]
) -> dict[str, LossTerm]:
    """`extras["shapes"]` of a target has a `ShapeTarget` or None for each object. None teaches nothing."""
    regions, objects = _with_shapes(foreground, targets)
    boxes = regions.boxes

    thickness = constant([one.shape.thickness for one in objects for _ in one.rows], boxes)
    depth = F.smooth_l1_loss(heads.log_depths(regions), depth_target(thickness, boxes), reduction="sum")

    logits = heads.voxel_logits(regions)
    wanted, corners = torch.zeros_like(logits), boxes.tolist()
    for one in objects:
        points, own = constant(one.shape.voxel_points, boxes), slice(one.rows.start, one.rows.stop)
        wanted[own] = voxel_target(points, corners[own], *logits.shape[1:3])
    voxel = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none").mean((1, 2, 3)).sum()

    count = constant(len(regions), boxes, torch.long)
    return {
        "depth": LossTerm(depth, count),
        "voxel": LossTerm(VOXEL_WEIGHT * voxel, count),
        **_mesh_losses(heads, regions, logits.detach().sigmoid() >= OCCUPIED, objects, seeds),
    }


def _with_shapes(foreground: Regions, targets: Sequence[Target]) -> tuple[Regions, list[_Object]]:
    """The regions whose object has a shape, object after object."""
    rows_of: dict[tuple[int, int], list[int]] = {}
    for row, key in enumerate(zip(foreground.images.tolist(), foreground.objects.tolist(), strict=True)):
        rows_of.setdefault(key, []).append(row)
    order: list[int] = []
    objects = []
    for (image, index), rows in rows_of.items():
        shapes = targets[image].extras.get("shapes")
        if shapes and shapes[index] is not None:
            objects.append(_Object(image, shapes[index], range(len(order), len(order) + len(rows))))
            order += rows
    return foreground.select(constant(order, foreground.boxes, torch.long)), objects


def _mesh_losses(
    heads: ShapeHeads, regions: Regions, occupied: Tensor, objects: Sequence[_Object], seeds: Sequence[int]
) -> dict[str, LossTerm]:
    """Each is summed over the stages."""
    if heads.mesh is None:
        return {}
    generators = [torch.Generator().manual_seed(int(seed)) for seed in seeds]
    rows, surfaces = [], []
    for row, one, vertices in _refinable(regions.boxes, occupied, objects):
        faces, generator = constant(one.shape.mesh.faces, vertices, torch.long), generators[one.image]
        rows.append(row)
        surfaces.append((sample_surface(vertices, faces, _POINTS, generator), generator))

    chamfer = normal = edge = regions.boxes.new_zeros(())
    if rows:
        chosen = constant(rows, regions.boxes, torch.long)
        (_, *stages), graph = heads.meshes(regions.select(chosen), occupied[chosen])
        for meshes in stages:
            edge = edge + mean_squared_edges(meshes, graph).sum()
            for (vertices, faces), (true, generator) in zip(meshes, surfaces, strict=True):
                distances = surface_distances(sample_surface(vertices, faces, _POINTS, generator), true)
                chamfer, normal = chamfer + distances[0], normal + distances[1]
    else:  # every parameter must have a gradient, or processes that share the step wait for each other
        chamfer = torch.cat([parameter.flatten()[:0] for parameter in heads.mesh.parameters()]).sum()
    count = constant(len(rows), regions.boxes, torch.long)
    return {
        "chamfer": LossTerm(chamfer, count),
        "normal": LossTerm(NORMAL_WEIGHT * normal, count),
        "edge": LossTerm(edge, count),
    }


def _refinable(
    boxes: Tensor, occupied: Tensor, objects: Sequence[_Object]
) -> list[tuple[int, _Object, Tensor]]:
    """The row, object and (V, 3) target vertices in the RoI frame, of each region that is to be refined.

    A region with no cube, or with a target far outside it, is left out.
    """
    has_cubes = occupied.flatten(1).any(1).tolist()
    candidates = []
    for one in objects:
        rows = [row for row in one.rows if has_cubes[row]][:_REFINED_PER_OBJECT]
        in_rois = to_roi_frame(
            constant(one.shape.mesh.vertices, boxes), boxes[constant(rows, boxes, torch.long)]
        )
        candidates += [(row, one, vertices) for row, vertices in zip(rows, in_rois, strict=True)]
    if not candidates:
        return []
    reaches = torch.stack([vertices.abs().max() for *_, vertices in candidates])
    return list(compress(candidates, (reaches <= MAX_ROI_COORDINATE).tolist()))
