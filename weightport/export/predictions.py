"""Detections as plain values, and as the JSON file that holds them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from weightport.datasets.masks import RunLengths, decode_mask, patch_rle
from weightport.detector.boxes import as_written
from weightport.detector.masks import each_patch
from weightport.detector.structures import Detections
from weightport.export.metadata import Exported
from weightport.files import write_text
from weightport.model.checkpoint import Checkpoint
from weightport.model.conventions import Conventions
from weightport.model.results import JSON_SCHEMA


@dataclass(frozen=True)
class Detection:
    """One object, in the pixels of the upright image.

    Attributes:
        box: x1, y1, x2, y2, as the network's framework gives them; see the convention `boxes`.
        label: the class, from 0, with no background.
        mask: in COCO's run-length form.
        keypoints: x, y and a score for each.
        mesh: the OBJ file that was written for it.
    """

    box: list[float]
    score: float
    label: int
    name: str
    mask: dict[str, Any] | None = None
    keypoints: list[list[float]] | None = None
    mesh: Path | None = None

    def mask_pixels(self) -> np.ndarray | None:
        """(height, width) bool."""
        if self.mask is None:
            return None
        height, width = self.mask["size"]
        return decode_mask(RunLengths(height, width, self.mask["counts"]), width, height)

    def to_json(self) -> dict[str, Any]:
        values = {"box": self.box, "score": self.score, "class": self.label, "name": self.name}
        optional = {"mask": self.mask, "keypoints": self.keypoints, "mesh": self.mesh and str(self.mesh)}
        return values | {key: value for key, value in optional.items() if value}


@dataclass(frozen=True)
class Prediction:
    """What was found in one image, best first."""

    image: Path
    width: int
    height: int
    picture: Path
    detections: tuple[Detection, ...]

    def to_json(self) -> dict[str, Any]:
        return {
            "image": str(self.image),
            "width": self.width,
            "height": self.height,
            "picture": str(self.picture),
            "detections": [detection.to_json() for detection in self.detections],
        }


def plain_detections(found: Detections, checkpoint: Checkpoint | Exported) -> tuple[Detection, ...]:
    conventions, names, absent = checkpoint.conventions, checkpoint.class_names, [None] * len(found)
    masks: Sequence[dict[str, Any] | None] = absent
    if found.mask_probabilities is not None:
        masks = [patch_rle(*patch, found.image_size) for patch in each_patch(found, conventions)]
    keypoints = absent if found.keypoints is None else _rounded(found.keypoints.nan_to_num(), 6)
    boxes, scores = _rounded(as_written(found.boxes, conventions), 3), _rounded(found.scores, 6)
    return tuple(
        Detection(box, score, label, names[label] if names else f"class_{label}", mask, points)
        for box, score, label, mask, points in zip(
            boxes, scores, found.classes.tolist(), masks, keypoints, strict=True
        )
    )


def predictions_json(
    predictions: Sequence[Prediction], conventions: Conventions, keypoint_names: Sequence[str]
) -> dict[str, Any]:
    names = {"keypoint_names": list(keypoint_names)} if keypoint_names else {}
    return {"boxes": conventions.boxes, **names, "predictions": [p.to_json() for p in predictions]}


def write_predictions(
    path: Path, predictions: Sequence[Prediction], checkpoint: Checkpoint | Exported, *, force: bool
) -> None:
    document = {
        "schema": JSON_SCHEMA,
        **predictions_json(predictions, checkpoint.conventions, checkpoint.keypoint_names),
    }
    write_text(path, json.dumps(document, allow_nan=False) + "\n", force=force)


def _rounded(values: Any, digits: int) -> list[Any]:
    return values.double().numpy().round(digits).tolist()
