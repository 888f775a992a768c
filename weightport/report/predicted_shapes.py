"""The files that `predict` writes for an object's shape: an OBJ and a picture."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from weightport.datasets.mesh_files import obj_text
from weightport.files import check_output, replacing, write_text
from weightport.model.errors import WeightportError
from weightport.model.findings import Finding, rule
from weightport.model.shapes import SENSOR_WIDTH_MM, PredictedShape
from weightport.report.mesh_drawing import shape_picture

DEFAULT_FOCAL_MM = 32.0
_FOCAL_LIMITS_MM = (1, 5000)


@dataclass
class ShapeWriter:
    """
    Attributes:
        focal_mm: the camera's focal length, for a sensor 32 mm across.
        inputs: files that are never replaced.
    """

    focal_mm: float
    force: bool
    inputs: Sequence[Path]

    def __post_init__(self) -> None:
        self._without_mesh: list[str] = []
        least, most = _FOCAL_LIMITS_MM
        if not least <= self.focal_mm <= most:
            raise WeightportError(
                f"{self.focal_mm:g} is not a focal length in millimetres.",
                f"Give --focal-length from {least} to {most}: the focal length in pixels * 32 / the width.",
            )

    def write(
        self,
        shape: PredictedShape,
        box: Sequence[float],
        label: int,
        photo: Image.Image,
        picture: Path,
        rank: int,
    ) -> Path | None:
        """Beside `picture`, write the detection's mesh with its centre at distance 1. None if it has no mesh.

        Args:
            rank: the detection's place in its image, from 1.
        """
        path = picture.with_suffix(f".mesh{rank}.obj")
        is_finite = math.isfinite(shape.relative_depth) and np.isfinite(shape.mesh.vertices).all()
        if not len(shape.mesh.faces) or not is_finite:
            cause = "no voxel is occupied" if is_finite else "the network gave NaN"
            self._without_mesh.append(f"{picture.stem}, detection {rank}: {cause}")
            return None
        for output in (path, path.with_suffix(".png")):
            check_output(output, force=self.force, inputs=self.inputs)
        focal = self.focal_mm * photo.width / SENSOR_WIDTH_MM
        mesh = shape.in_camera(np.array(box), photo.size, focal, distance=1)
        write_text(path, obj_text(mesh))
        with replacing(path.with_suffix(".png")) as temporary:
            shape_picture(photo, mesh, label, focal).save(temporary, "PNG")
        return path

    @rule("empty-mesh")
    def findings(self) -> Iterator[Finding]:
        """A Mesh R-CNN detected an object but gave it no mesh, so `predict` wrote no OBJ for it.

        No cell of the voxel grid reached a probability of 0.2. This is common early in training, and for thin
        objects. If it holds for every object, the voxel targets were empty in training: run `check-data`.
        """
        if self._without_mesh:
            yield Finding.warning(
                "empty-mesh",
                where=self._without_mesh[0].partition(":")[0],
                message=f"{len(self._without_mesh)} of the detections have no mesh, and got no OBJ.",
                items=tuple(self._without_mesh),
                remedy="Train for longer, and check the poses of the training data with check-data.",
            )
