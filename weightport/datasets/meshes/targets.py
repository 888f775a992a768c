"""Build an object's 3-D training target from its pose, after its image is resized and flipped."""

import numpy as np

from weightport.datasets.meshes.files import read_mesh
from weightport.datasets.meshes.voxels import voxel_points
from weightport.model.meshes import TARGET_SHIFT, Mesh, Pose, ShapeTarget, to_view


def shape_target(
    pose: Pose, stored_size: tuple[int, int], new_size: tuple[int, int], flipped: bool
) -> ShapeTarget:
    """The pose must have passed the pose rules. Sizes are (width, height); the flip is left to right."""
    scale_x, scale_y = new_size[0] / stored_size[0], new_size[1] / stored_size[1]
    stretch = np.array([-scale_x if flipped else scale_x, scale_y, 1])

    def in_view(points: np.ndarray) -> np.ndarray:
        view = to_view(pose.to_camera(points) * stretch, pose.focal, new_size)
        view[:, :2] += TARGET_SHIFT
        return view.astype(np.float32)

    mesh = read_mesh(pose.model)
    vertices = in_view(mesh.vertices)
    near, far = float(vertices[:, 2].min()), float(vertices[:, 2].max())
    return ShapeTarget(
        mesh=Mesh(vertices, mesh.faces),
        voxel_points=in_view(voxel_points(pose)),
        thickness=pose.focal * scale_y * (far - near) / ((far + near) / 2),
    )
