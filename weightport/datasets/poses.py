"""The 3-D fields of an annotation, which Pix3D's own JSON and Mesh R-CNN's COCO-style JSON share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from weightport.model.shapes import SENSOR_WIDTH_MM, Pose

POSE_FIELDS = ("model", "rot_mat", "trans_mat")


def read_pose(entry: Mapping[str, Any], root: Path, image_width: float) -> Pose:
    """Paths are relative to `root`.

    Raises:
        ValueError: a field is absent or has the wrong form. The message says which.
    """
    principal_point = None
    if entry.get("K") is None and "focal_length" in entry:
        focal = float(_numbers(entry, "focal_length", 1, "a number")[0]) * image_width / SENSOR_WIDTH_MM
    elif isinstance(entry.get("K"), list) and np.array(entry["K"], object).size == 9:
        matrix = _numbers(entry, "K", 9, "[f, px, py] or a 3x3 matrix").reshape(3, 3).tolist()
        if abs(matrix[0][0] - matrix[1][1]) > 0.05 * abs(matrix[0][0]):
            raise ValueError("`K` has two different focal lengths, and pixels must be square")
        focal, principal_point = matrix[0][0], (matrix[0][2], matrix[1][2])
    else:
        focal, x, y = _numbers(entry, "K", 3, "[f, px, py] in pixels").tolist()
        principal_point = (x, y)
    return Pose(
        model=_path(entry, "model", root),
        voxels=_path(entry, "voxel", root) if entry.get("voxel") else None,
        rotation=_numbers(entry, "rot_mat", 9, "a 3x3 matrix").reshape(3, 3),
        translation=_numbers(entry, "trans_mat", 3, "three numbers"),
        focal=focal,
        principal_point=principal_point,
    )


def _numbers(entry: Mapping[str, Any], field: str, count: int, wanted: str) -> np.ndarray:
    if entry.get(field) is None:
        raise ValueError(f"`{field}` is missing; it must be {wanted}")
    try:
        values = np.array(entry[field], np.float64).ravel()
    except (TypeError, ValueError, OverflowError):
        values = np.empty(0)
    if len(values) != count:
        raise ValueError(f"`{field}` is not {wanted}")
    if not (np.abs(values) < 1e15).all():
        raise ValueError(f"`{field}` holds a value that is NaN or too large")
    return values


def _path(entry: Mapping[str, Any], field: str, root: Path) -> Path:
    value = entry.get(field)
    if not isinstance(value, str) or not value or "\0" in value:
        raise ValueError(f"`{field}` is not the path of a file")
    return root / value.replace("\\", "/")
