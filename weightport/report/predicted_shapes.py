"""The files that `predict` writes for an object's shape: an OBJ and a picture."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from weightport.datasets.meshes.files import obj_text
from weightport.detector.structures import Detections
from weightport.files import check_outputs, replacing, write_text
from weightport.model.errors import WeightportError
from weightport.model.findings import Finding, rule
from weightport.model.meshes import SENSOR_WIDTH_MM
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
        self._without_mesh: dict[str, str] = {}  # the cause, by detection
        least, most = _FOCAL_LIMITS_MM
        if not least <= self.focal_mm <= most:
            raise WeightportError(
                f"{self.focal_mm:g} is not a focal length in millimetres.",
                f"Give --focal-length from {least} to {most}: the focal length in pixels * 32 / the width.",
            )

    def write(self, found: Detections, count: int, photo: Image.Image, picture: Path) -> dict[int, Path]:
        """Beside `picture`, write the meshes of the best `count` detections, each centred at distance 1.

        Returns:
            The OBJ file of each that has a mesh, by its row in `found`.
        """
        focal = self.focal_mm * photo.width / SENSOR_WIDTH_MM
        written = {}
        for row, shape in enumerate(found.extras["shapes"][:count]):
            mesh = shape.in_camera(found.boxes[row].numpy(), photo.size, focal, distance=1)
            if not len(mesh.faces) or not np.isfinite(mesh.vertices).all():
                cause = "the network gave NaN" if len(mesh.faces) else "no voxel is occupied"
                self._without_mesh[f"{picture.stem}, detection {row + 1}"] = cause
                continue
            path = written[row] = picture.with_suffix(f".mesh{row + 1}.obj")
            check_outputs([path, path.with_suffix(".png")], force=self.force, inputs=self.inputs)
            write_text(path, obj_text(mesh))
            with replacing(path.with_suffix(".png")) as temporary:
                shape_picture(photo, mesh, int(found.classes[row]), focal).save(temporary, "PNG")
        return written

    @rule("empty-mesh")
    def findings(self) -> Iterator[Finding]:
        """A Mesh R-CNN detected an object but gave it no mesh, so `predict` wrote no OBJ for it.

        No cell of the voxel grid reached a probability of 0.2. This is common early in training, and for thin
        objects. If it holds for every object, the voxel targets were empty in training: run `check-data`.
        """
        if self._without_mesh:
            yield Finding.warning(
                "empty-mesh",
                where=next(iter(self._without_mesh)),
                message=f"{len(self._without_mesh)} of the detections have no mesh, and got no OBJ.",
                items=tuple(f"{place}: {cause}" for place, cause in self._without_mesh.items()),
                remedy="Train for longer, and check the poses of the training data with check-data.",
            )
