"""The 3-D fields of an annotation in Mesh R-CNN's COCO-style JSON."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from weightport.model.meshes import Pose


@dataclass(frozen=True)
class BrokenPose:
    """Fields that make no pose. The pose rules report it."""

    cause: str


def read_pose(entry: Mapping[str, Any], root: Path) -> Pose | BrokenPose | None:
    """None for an annotation without 3-D fields. Paths are relative to `root`."""
    if "rot_mat" not in entry and "trans_mat" not in entry:
        return None
    try:
        return _pose(entry, root)
    except ValueError as error:
        return BrokenPose(str(error))


def pose_fields(pose: Pose, root: Path) -> dict[str, Any]:
    """What `read_pose` reads back as the same pose."""
    files = {"model": pose.model, "voxel": pose.voxels}
    return {
        **{field: Path(os.path.relpath(path, root)).as_posix() for field, path in files.items() if path},
        "rot_mat": pose.rotation.tolist(),
        "trans_mat": pose.translation.tolist(),
        "K": [pose.focal, *pose.principal_point],
    }


def _pose(entry: Mapping[str, Any], root: Path) -> Pose:
    if entry.get("K") is None:
        raise ValueError("it has no camera: `K`, or in pix3d.json `focal_length` and `img_size`")
    if isinstance(entry["K"], list) and np.array(entry["K"], object).size == 9:
        matrix = _numbers(entry, "K", 9, "[f, px, py] or a 3x3 matrix").reshape(3, 3)
        (focal, _, x), (_, focal_y, y), _ = matrix.tolist()
        if abs(focal - focal_y) > 0.05 * abs(focal):
            raise ValueError("`K` has two different focal lengths, and pixels must be square")
    else:
        focal, x, y = _numbers(entry, "K", 3, "[f, px, py] in pixels").tolist()
    return Pose(
        model=_path(entry, "model", root),
        voxels=_path(entry, "voxel", root) if entry.get("voxel") else None,
        rotation=_numbers(entry, "rot_mat", 9, "a 3x3 matrix").reshape(3, 3),
        translation=_numbers(entry, "trans_mat", 3, "three numbers"),
        focal=focal,
        principal_point=(x, y),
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
