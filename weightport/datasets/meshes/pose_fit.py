"""Measure the overlap of a projected mesh with its object's mask."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from weightport.datasets import geometry
from weightport.datasets.masks import plane_box
from weightport.datasets.meshes.raster import silhouette
from weightport.model.meshes import Mesh, Pose, to_view

PLAUSIBLE = 0.85  # an overlap that a rough annotation can have; a bed upside down reaches 0.77
_RIGHT = 0.95  # one that leaves nothing to explain
_GRID_SIDE = 128  # both shapes are compared on at most this many cells along their longer side
_ROTATION_TOLERANCE = 0.03  # a rotation rounded to two decimals stays within it


def rotation_fault(matrix: np.ndarray) -> str:
    """Why a 3x3 matrix is not a rotation; empty if it is one."""
    stretches = np.linalg.svd(matrix, compute_uv=False)
    if np.abs(stretches - 1).max() <= _ROTATION_TOLERANCE:
        return "it mirrors (determinant -1)" if np.linalg.det(matrix) < 0 else ""
    if stretches[0] - stretches[2] <= _ROTATION_TOLERANCE * stretches[0]:
        return f"it scales by {stretches.mean():.3g}"
    return f"it stretches its axes by {', '.join(f'{stretch:.3g}' for stretch in stretches)}"


@dataclass(frozen=True)
class Fit:
    """
    Attributes:
        overlap: intersection over union, where a miss by one cell of the grid counts as a hit.
        hidden: the mask lies within the silhouette and follows part of its outline, as the visible part of
            an occluded object does.
    """

    overlap: float
    hidden: bool = False

    @property
    def is_plausible(self) -> bool:
        return self.overlap >= PLAUSIBLE or self.hidden

    @property
    def is_right(self) -> bool:
        return self.overlap >= _RIGHT


@dataclass(frozen=True, eq=False)
class ObjectView:
    """An object as its image shows it.

    Attributes:
        image_size: (width, height).
        box: x1, y1, x2, y2.
        mask: (height, width) booleans. Without one, boxes are compared.
    """

    mesh: Mesh
    image_size: tuple[int, int]
    box: np.ndarray
    mask: np.ndarray | None

    @cached_property
    def extent(self) -> np.ndarray:
        """The box around the mask, or else the annotated one."""
        return self.box if self.mask is None else np.array(plane_box(self.mask))

    def fit(self, pose: Pose) -> Fit:
        from scipy.ndimage import binary_dilation, binary_erosion

        pixels = self._pixels(pose, self.mesh.vertices)
        if pixels is None:
            return Fit(0)
        projected = self._box_around(pixels)
        if self.mask is None:
            return Fit(_box_overlap(projected, self.box))

        # Both are sampled at the same pixel centres, so that thin parts come out alike.
        low = np.floor(np.minimum(projected, self.extent)[:2]).astype(int)
        high = np.ceil(np.maximum(projected, self.extent)[2:]).astype(int)
        step = -(-(high - low).max() // _GRID_SIDE)
        mask = self.mask[low[1] : high[1] : step, low[0] : high[0] : step]
        on_grid = (pixels - low - 0.5) / step + 0.5
        shape = silhouette(on_grid[self.mesh.faces], mask.shape[1], mask.shape[0])

        mask, shape = np.pad(mask, 1), np.pad(shape, 1)
        covered = mask & binary_dilation(shape)
        overlap = (covered | shape & binary_dilation(mask)).sum() / max((mask | shape).sum(), 1)
        outline = mask & ~binary_erosion(mask)
        # Where the image cuts both off, they agree whatever the pose.
        outline[:, [1, -2]] &= [low[0] > 0, high[0] < self.image_size[0]]
        outline[[1, -2]] &= [[low[1] > 0], [high[1] < self.image_size[1]]]
        shared_outline = outline & ~binary_erosion(shape, iterations=2)
        hidden = covered.sum() >= 0.97 * mask.sum() and shared_outline.sum() > 0.3 * outline.sum()
        return Fit(float(overlap), bool(hidden))

    def may_fit(self, pose: Pose) -> bool:
        """A quick test on a few vertices, which a pose that fits passes."""
        pixels = self._pixels(pose, self._outer_vertices)
        return pixels is not None and _box_overlap(self._box_around(pixels), self.extent) > 0.4

    @cached_property
    def _outer_vertices(self) -> np.ndarray:
        directions = np.stack(np.meshgrid(*[(-1, 0, 1)] * 3)).reshape(3, -1)
        return self.mesh.vertices[(self.mesh.vertices @ directions).argmax(0)]

    def _pixels(self, pose: Pose, vertices: np.ndarray) -> np.ndarray | None:
        points = pose.to_camera(vertices)
        if points[:, 2].min() <= 0 or pose.focal <= 0:
            return None
        return to_view(points, pose.focal, self.image_size)[:, :2]

    def _box_around(self, pixels: np.ndarray) -> np.ndarray:
        return np.array([pixels.min(0), pixels.max(0)]).clip(0, self.image_size).ravel()


def _box_overlap(first: np.ndarray, second: np.ndarray) -> float:
    return float(geometry.overlap(first[None], second[None])[0])
