"""An object's volume as points in the object frame: from its voxel file, or by filling its mesh."""

from functools import lru_cache

import numpy as np

from weightport.datasets.meshes.files import read_mesh, read_voxels
from weightport.model.meshes import Mesh, Pose

_FILLED_SIDE = 64  # cells along a filled mesh's longest side; the heads predict 24


def voxel_points(pose: Pose) -> np.ndarray:
    """(P, 3) the centres of the occupied cells."""
    if pose.voxels is None:
        return _filled(read_mesh(pose.model))
    return normalised(occupied_cells(read_voxels(pose.voxels)))


def occupied_cells(grid: np.ndarray) -> np.ndarray:
    """(P, 3) indices as floats. Several times faster than `argwhere` on a turned grid."""
    return np.array(np.unravel_index(np.flatnonzero(grid), grid.shape), np.float32).T


def normalised(points: np.ndarray) -> np.ndarray:
    """Pix3D's rule for models and voxels: centred on their bounding box, with the farthest point at 0.5."""
    if not len(points):
        return points
    centred = points - (points.min(0) + points.max(0)) / 2
    return centred / (2 * np.sqrt(np.square(centred).sum(1).max()) or 1)


def surface_points(mesh: Mesh, count: int) -> np.ndarray:
    """(count, 3) spread evenly over the surface; the same on every call."""
    import trimesh

    surface = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False)
    return np.asarray(trimesh.sample.sample_surface(surface, count, seed=0)[0])


@lru_cache(maxsize=64)
def _filled(mesh: Mesh) -> np.ndarray:
    """The cells that the surface passes through, and those that it encloses."""
    from scipy.ndimage import binary_fill_holes

    low, extent = mesh.vertices.min(0), np.ptp(mesh.vertices, axis=0)
    counts = np.maximum(np.round(extent / extent.max() * _FILLED_SIDE), 2).astype(int)
    cell = np.maximum(extent, extent.max() * 1e-6) / counts
    # One missed cell lets the outside in. A cube gets 16 points in each cell of its surface.
    cells = np.minimum(((surface_points(mesh, 400_000) - low) / cell).astype(int), counts - 1)
    grid = np.zeros(counts, bool)
    grid[tuple(cells.T)] = True
    return (low + (occupied_cells(binary_fill_holes(grid)) + 0.5) * cell).astype(np.float32)
