"""Objects in three dimensions, and the frames that they pass through.

object frame  the coordinates of the model file.
camera frame  rotation @ point + translation. The camera looks along +Z, with +X left and +Y up.
view frame    (u, v, Z): pixels to the right and down from the image's corner, and the camera's Z.
RoI frame     the frustum of a box between two depths, mapped onto [-1, 1]^3. x points right, y down
              and z away; x and y are linear in u and v, and z in 1 / Z.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

# Mesh R-CNN's targets put the optical axis one pixel short of the image's centre, so its heads expect that.
TARGET_SHIFT = -1.0
# Two values of Mesh R-CNN's Pix3D config that its weights do not show.
OCCUPIED = 0.2  # the probability from which a voxel becomes a cube
MESH_POOLED_SIDE = 14
# A target mesh that reaches further than this in the RoI frame would swamp the losses, and is not learnt.
MAX_ROI_COORDINATE = 5.0
# Pix3D gives focal lengths in millimetres, for a sensor of this width.
SENSOR_WIDTH_MM = 32.0


@dataclass(frozen=True, eq=False)
class Mesh:
    """vertices: (V, 3) floats. faces: (F, 3) indices from 0."""

    vertices: np.ndarray
    faces: np.ndarray


@dataclass(frozen=True, eq=False)
class Pose:
    """An object's 3-D annotation, as its file states it. Whether it makes sense is for the pose rules.

    Attributes:
        model: the mesh file, in the object frame.
        voxels: the occupancy file; without one, the mesh is filled.
        rotation: (3, 3).
        translation: (3,).
        focal: in pixels of the image as stored.
        principal_point: as annotated. Like Mesh R-CNN's training, every projection uses the image's centre.
    """

    model: Path
    voxels: Path | None
    rotation: np.ndarray
    translation: np.ndarray
    focal: float
    principal_point: tuple[float, float]

    def to_camera(self, points: np.ndarray) -> np.ndarray:
        """(N, 3) in the object frame to (N, 3) in the camera frame."""
        return points @ self.rotation.T + self.translation


@dataclass(frozen=True, eq=False)
class ShapeTarget:
    """What the depth, voxel and mesh heads learn of one object, in the view frame of the network's input.

    Attributes:
        voxel_points: (P, 3), the centres of the occupied cells.
        thickness: the object's extent along Z, as the pixels that it would span if it stood upright.
    """

    mesh: Mesh
    voxel_points: np.ndarray
    thickness: float


@dataclass(frozen=True, eq=False)
class PredictedShape:
    """
    Attributes:
        mesh: in the RoI frame of the detection's box. It is empty if no voxel is occupied.
        relative_depth: the object's thickness over the height of its box.
    """

    mesh: Mesh
    relative_depth: float

    def in_camera(self, box: np.ndarray, image_size: tuple[int, int], focal: float, distance: float) -> Mesh:
        """The mesh in the camera frame.

        Args:
            box: (x1, y1, x2, y2) in pixels of an image of `image_size`, which is (width, height).
            focal: in the same pixels.
            distance: Z of the object's centre. One image cannot tell it; it only scales the result.
        """
        corner, far_corner = np.asarray(box, np.float64).reshape(2, 2)
        sides = far_corner - corner
        # An object thicker than twice its distance would reach behind the camera.
        half = min(self.relative_depth * sides[1] / focal / 2, 0.95)
        near, far = distance * (1 - half), distance * (1 + half)
        along = (self.mesh.vertices.astype(np.float64) + 1) / 2
        inverse_depth = 1 / near + along[:, 2:] * (1 / far - 1 / near)
        depth = 1 / np.maximum(inverse_depth, 0.5 / far)  # a stray vertex must not pass through infinity
        from_axis = corner + along[:, :2] * sides - (np.array(image_size) / 2 + TARGET_SHIFT)
        return Mesh(np.hstack([-from_axis * depth / focal, depth]), self.mesh.faces)


def to_view(points: np.ndarray, focal: float, image_size: tuple[int, int]) -> np.ndarray:
    """(N, 3) in the camera frame, with Z > 0, to (N, 3) in the view frame. image_size: (width, height)."""
    depth = points[:, 2:]
    return np.hstack([np.array(image_size) / 2 - focal * points[:, :2] / depth, depth])
