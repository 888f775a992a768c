"""Operations on batches of triangle meshes, computing what PyTorch3D's do.

N meshes, V vertices and F faces in all, E edges, C channels, S sampled points.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from weightport.detector.structures import constant

# The sides of a cube: the step (x, y, z) to the neighbour that would hide it, and its corners, which run
# anticlockwise seen from outside. It is cut from the first corner to the third. That diagonal is an edge
# of the graph, so trained weights depend on it.
_SIDES = (
    ((-1, 0, 0), ((0, 0, 1), (0, 1, 1), (0, 1, 0), (0, 0, 0))),
    ((1, 0, 0), ((1, 1, 0), (1, 1, 1), (1, 0, 1), (1, 0, 0))),
    ((0, -1, 0), ((0, 0, 0), (1, 0, 0), (1, 0, 1), (0, 0, 1))),
    ((0, 1, 0), ((0, 1, 1), (1, 1, 1), (1, 1, 0), (0, 1, 0))),
    ((0, 0, -1), ((0, 0, 0), (0, 1, 0), (1, 1, 0), (1, 0, 0))),
    ((0, 0, 1), ((0, 0, 1), (1, 0, 1), (1, 1, 1), (0, 1, 1))),
)


@dataclass(frozen=True, eq=False)
class Meshes:
    """Meshes laid end to end. Some may be empty.

    Attributes:
        vertices: (V, 3).
        faces: (F, 3), indices into the whole of `vertices`.
    """

    vertices: Tensor
    faces: Tensor
    vertex_counts: list[int]
    face_counts: list[int]

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Each mesh's vertices, and its faces counted from its own first vertex."""
        first = 0
        for vertices, faces in zip(
            self.vertices.split(self.vertex_counts), self.faces.split(self.face_counts), strict=True
        ):
            yield vertices, faces - first
            first += len(vertices)

    def moved(self, offsets: Tensor) -> "Meshes":
        return replace(self, vertices=self.vertices + offsets)


@dataclass(frozen=True, eq=False)
class Adjacency:
    """The edges of meshes, each in both directions, ordered by their start.

    Attributes:
        starts, ends: (2E,) vertex indices.
        first_edge: (V,) where each vertex's edges begin.
    """

    starts: Tensor
    ends: Tensor
    first_edge: Tensor

    @classmethod
    def of(cls, meshes: Meshes) -> "Adjacency":
        count = len(meshes.vertices)
        here, following = meshes.faces.flatten(), meshes.faces.roll(1, dims=1).flatten()
        keys = torch.cat([here * count + following, following * count + here]).unique()
        starts, ends = keys // max(count, 1), keys % max(count, 1)
        return cls(starts, ends, torch.searchsorted(starts, torch.arange(count, device=keys.device)))

    def sum_neighbours(self, values: Tensor) -> Tensor:
        """(V, C) to (V, C): for each vertex, the sum of its neighbours' rows."""
        return _SumNeighbours.apply(values, self)


class _SumNeighbours(torch.autograd.Function):
    """The adjacency is symmetric, so the gradient is the same sum: no scatter, and no (2E, C) tensor."""

    @staticmethod
    def forward(context: Any, values: Tensor, graph: Adjacency) -> Tensor:
        context.graph = graph
        return F.embedding_bag(graph.ends, values.detach().contiguous(), graph.first_edge, mode="sum")

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return context.graph.sum_neighbours(gradients[0]), None


def cubify(occupied: Tensor) -> Meshes:
    """The outer sides of the occupied cells of each grid.

    Args:
        occupied: (N, depth, height, width) booleans.

    Returns:
        Vertices sorted by y, then x, then z. Corner i of an axis of n cells lies at 2i / (n - 1) - 1,
        so the far side passes 1.
    """
    count, depth, height, width = occupied.shape
    padded = F.pad(occupied, (1, 1, 1, 1, 1, 1))
    # A corner's key is its place in a (N, height + 1, width + 1, depth + 1) grid.
    strides = constant([depth + 1, (width + 1) * (depth + 1), 1], occupied, torch.long)
    corners_per_grid = (height + 1) * (width + 1) * (depth + 1)
    quads = []
    for (x, y, z), corners in _SIDES:
        hidden = padded[:, 1 + z : 1 + z + depth, 1 + y : 1 + y + height, 1 + x : 1 + x + width]
        cells = (occupied & ~hidden).nonzero()
        origins = cells[:, 0] * corners_per_grid + (cells[:, 1:].flip(1) * strides).sum(1)
        quads.append(origins[:, None] + (constant(corners, occupied, torch.long) * strides).sum(1))
    sides = torch.cat(quads)
    sides = sides[sides[:, 0].argsort(stable=True)]
    triangles = sides[:, constant([[0, 1, 2], [0, 2, 3]], occupied, torch.long)]
    keys, faces = triangles.flatten(0, 1).unique(return_inverse=True)

    cells_along = constant([width, height, depth], occupied, torch.long)
    places = keys[:, None] // strides % (cells_along + 1)
    owners = keys // corners_per_grid
    return Meshes(
        vertices=places * 2 / (cells_along - 1) - 1,
        faces=faces,
        vertex_counts=owners.bincount(minlength=count).tolist(),
        face_counts=owners[faces[:, 0]].bincount(minlength=count).tolist(),
    )


def align_vertices(features: Tensor, meshes: Meshes) -> Tensor:
    """Sample each mesh's feature map bilinearly at the (x, y) of its vertices.

    Args:
        features: (N, C, height, width). -1 and 1 are the centres of the outer cells; beyond, it is clamped.

    Returns:
        (V, C).
    """
    places = pad_sequence(list(meshes.vertices[:, :2].split(meshes.vertex_counts)), batch_first=True)
    sampled = F.grid_sample(features, places[:, None], padding_mode="border", align_corners=True)
    rows = sampled.squeeze(2).transpose(1, 2)
    return torch.cat([own[:count] for own, count in zip(rows, meshes.vertex_counts, strict=True)])


def sample_surface(
    vertices: Tensor, faces: Tensor, count: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Points spread evenly over one mesh, and their unit normals: (S, 3) each, both differentiable.

    The generator is on the CPU, so that a seed gives the same points on any device.
    """
    pick, across, along = constant(torch.rand(3, count, generator=generator), vertices)
    with torch.no_grad():
        area_so_far = _area_normals(vertices[faces]).norm(dim=1).cumsum(0)
        chosen = torch.searchsorted(area_so_far, pick * area_so_far[-1], right=True).clamp(max=len(faces) - 1)
    triangles = vertices.index_select(0, faces[chosen].flatten()).view(count, 3, 3)
    across = across.sqrt()
    weights = torch.stack([1 - across, across * (1 - along), across * along], dim=1)
    return (triangles * weights[:, :, None]).sum(1), F.normalize(_area_normals(triangles), dim=1)


def _area_normals(triangles: Tensor) -> Tensor:
    first, second, third = triangles.unbind(1)
    return torch.linalg.cross(second - first, third - first)


def nearest(points: Tensor, among: Tensor) -> Tensor:
    """(S,) the index of the row of `among` that is closest to each row of `points`."""
    points, among = points.detach().float(), among.detach().float()
    if not points.is_cpu:
        return torch.cat([torch.cdist(part, among).argmin(1) for part in points.split(4096)])
    from scipy.spatial import KDTree

    # The tree refuses NaN. A diverged mesh must reach the loss, where training names it.
    tree = KDTree(among.nan_to_num(0, 0, 0).numpy(), leafsize=32, balanced_tree=False, compact_nodes=False)
    return torch.from_numpy(tree.query(points.nan_to_num(0, 0, 0).numpy())[1]).long()


def surface_distances(first: tuple[Tensor, Tensor], second: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """The chamfer and normal distances between two sets of (points, normals), each summed over both ways.

    One way, they are the means of the squared distance to the nearest point, and of 1 - |cosine| between
    the two normals.
    """
    chamfer = normal = first[0].new_zeros(())
    for (points, normals), (other_points, other_normals) in ((first, second), (second, first)):
        closest = nearest(points, other_points)
        chamfer = chamfer + (points - other_points.index_select(0, closest)).square().sum(1).mean()
        cosines = F.cosine_similarity(normals, other_normals.index_select(0, closest), eps=1e-6)
        normal = normal + (1 - cosines.abs()).mean()
    return chamfer, normal


def mean_squared_edges(meshes: Meshes, graph: Adjacency) -> Tensor:
    """(N,) each mesh's mean squared edge length; 0 for an empty mesh."""
    once = (graph.starts < graph.ends).nonzero()[:, 0]
    starts, ends = graph.starts[once], graph.ends[once]
    lengths = (
        (meshes.vertices.index_select(0, starts) - meshes.vertices.index_select(0, ends)).square().sum(1)
    )
    limits = constant([0, *meshes.vertex_counts], starts, torch.long).cumsum(0)
    edge_counts = torch.searchsorted(starts, limits).diff().tolist()
    return torch.stack([own.sum() / max(len(own), 1) for own in lengths.split(edge_counts)])
