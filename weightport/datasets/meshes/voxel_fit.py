"""Check that a voxel file and a mesh file describe the same object in the same frame."""

from dataclasses import dataclass
from itertools import permutations, product

import numpy as np

from weightport.datasets.meshes.voxels import normalised, occupied_cells, surface_points
from weightport.model.meshes import Mesh

_AGREES = 0.8
_SAMPLES = 2000


@dataclass(frozen=True)
class VoxelFault:
    """
    Attributes:
        agreement: the smaller of the shares of each surface that lie near the other.
        cause: empty if none was found.
    """

    agreement: float
    cause: str = ""


def voxel_fault(mesh: Mesh, grid: np.ndarray) -> VoxelFault | None:
    """None if they agree. `grid` is as `read_voxels` gives it, and not empty."""
    from scipy.ndimage import binary_erosion
    from scipy.spatial import KDTree

    cells = occupied_cells(grid)
    points = normalised(cells)
    cell_size = np.ptp(points[:, 0]) / np.ptp(cells[:, 0]) if np.ptp(cells[:, 0]) else 1 / max(grid.shape)
    reach = max(0.03, 1.5 * cell_size)  # the object is 1 across
    shell = points[~binary_erosion(grid)[grid]]
    shell = shell[np.random.default_rng(0).integers(len(shell), size=_SAMPLES)]
    volume = KDTree(points, balanced_tree=False)

    def share_near(tree: KDTree, queries: np.ndarray) -> float:
        return float(np.isfinite(tree.query(queries, distance_upper_bound=reach)[0]).mean())

    def agreement(surface: np.ndarray) -> float:
        """A mesh may have faces inside the volume, and the volume has cells far from any face."""
        return min(share_near(volume, surface[:_SAMPLES]), share_near(KDTree(surface), shell))

    surface = surface_points(mesh, 10 * _SAMPLES)
    as_given = agreement(surface)
    if as_given >= _AGREES:
        return None
    surface = normalised(np.vstack([surface, mesh.vertices]))[: len(surface)]
    if agreement(surface) >= _AGREES:
        centre = (mesh.vertices.min(0) + mesh.vertices.max(0)) / 2
        radius = np.linalg.norm(mesh.vertices - centre, axis=1).max()
        place = ", ".join(f"{value:.3g}" for value in centre.round(4) + 0)
        return VoxelFault(as_given, f"the mesh has centre ({place}) and radius {radius:.3g}, not 0 and 0.5")
    for order, signs in product(permutations(range(3)), product((1, -1), repeat=3)):
        turned = surface[:, order] * signs
        if share_near(volume, turned[:200]) >= _AGREES and agreement(turned) >= 0.95:
            axes = ", ".join("-" * (sign < 0) + "xyz"[axis] for axis, sign in zip(order, signs, strict=True))
            return VoxelFault(as_given, f"the voxels' axes (x, y, z) are the mesh's ({axes})")
    return VoxelFault(as_given)
