"""Detections as a dataset to correct by hand: copies of the images, with COCO or YOLO labels."""

import json
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from pycocotools import mask as coco_mask

from weightport.datasets.keypoints import Skeleton
from weightport.datasets.masks import rle_patch
from weightport.detector.boxes import corner_shift
from weightport.export.metadata import Exported
from weightport.export.outlines import outline
from weightport.export.predictions import Detection, Prediction
from weightport.files import replacing, write_text
from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import WeightportError, error_about

FOLDER = "dataset"
_VISIBLE = 2


@dataclass(frozen=True)
class Labelling:
    """
    Attributes:
        corner_shift: what makes a box continuous.
        threshold: the score from which a detection becomes a label.
    """

    class_names: Sequence[str]
    keypoint_names: Sequence[str]
    corner_shift: Sequence[int]
    threshold: float

    def objects(self, prediction: Prediction) -> Iterator[tuple[Detection, np.ndarray]]:
        kept = (one for one in prediction.detections if one.score >= self.threshold)
        return ((one, np.add(one.box, self.corner_shift)) for one in kept)


def label_files(format: str, pictures: Mapping[Path, str]) -> list[str]:
    """The paths that will be written, within the output folder. Images take their pictures' stems."""
    if format not in _WRITERS:
        raise WeightportError(f"--labels cannot be {format!r}.", f"Give {' or '.join(_WRITERS)}.", "--labels")
    copies = [_copy_name(image, Path(picture)) for image, picture in pictures.items()]
    texts = ["data.yaml", *(f"labels/{Path(picture).stem}.txt" for picture in pictures.values())]
    return [f"{FOLDER}/{name}" for name in (*(texts if format == "yolo" else ["annotations.json"]), *copies)]


def check_no_other_labels(folder: Path, files: Sequence[str]) -> None:
    """Labels that stayed from an earlier run would be read as part of the dataset."""
    own = {folder / name for name in files}
    present = (path for path in sorted((folder / FOLDER).rglob("*")) if not path.name.startswith("."))
    if other := next((path for path in present if path.is_file() and path not in own), None):
        fault = f"holds other files, such as {other.name}, which would be mixed with the new labels."
        raise error_about(folder / FOLDER, fault, "Choose another folder with -o.")


def write_labels(
    format: str,
    folder: Path,
    predictions: Sequence[Prediction],
    weights: Checkpoint | Exported,
    threshold: float,
    *,
    force: bool,
) -> Path:
    """Returns the dataset's folder."""
    architecture, seen = weights.architecture, (one.label + 1 for p in predictions for one in p.detections)
    labelling = Labelling(
        weights.class_names or [f"class_{k}" for k in range(architecture.classes or max(seen, default=1))],
        weights.keypoint_names or Skeleton.numbered(architecture.keypoints or 0).names,
        corner_shift(weights.conventions),
        threshold,
    )
    for prediction in predictions:
        with replacing(
            folder / FOLDER / _copy_name(prediction.image, prediction.picture), force=force
        ) as copy:
            shutil.copyfile(prediction.image, copy)
    for name, text in _WRITERS[format](predictions, labelling):
        write_text(folder / FOLDER / name, text, force=force)
    return folder / FOLDER


def _copy_name(image: Path, picture: Path) -> str:
    return f"images/{picture.stem}{image.suffix}"


def _coco(predictions: Sequence[Prediction], labelling: Labelling) -> Iterator[tuple[str, str]]:
    images, annotations = [], list[dict[str, Any]]()
    for number, prediction in enumerate(predictions, 1):
        name = _copy_name(prediction.image, prediction.picture).removeprefix("images/")
        images.append(
            {"id": number, "file_name": name, "width": prediction.width, "height": prediction.height}
        )
        for found, box in labelling.objects(prediction):
            ids = {"id": len(annotations) + 1, "image_id": number, "category_id": found.label + 1}
            annotations.append(ids | _coco_fields(found, box))
    points = {"keypoints": list(labelling.keypoint_names), "skeleton": []} if labelling.keypoint_names else {}
    document = {
        "info": {"description": f"Predicted by weightport, from a score of {labelling.threshold:g}"},
        "licenses": [],
        "categories": [{"id": k, "name": name, **points} for k, name in enumerate(labelling.class_names, 1)],
        "images": images,
        "annotations": annotations,
    }
    yield "annotations.json", json.dumps(document, allow_nan=False) + "\n"


def _coco_fields(found: Detection, box: np.ndarray) -> dict[str, Any]:
    sides = (box[2:] - box[:2]).round(3).tolist()
    fields: dict[str, Any] = {"bbox": [*box[:2].tolist(), *sides], "area": round(sides[0] * sides[1], 3)}
    if found.mask and (area := int(coco_mask.area(found.mask))):
        fields |= {"segmentation": found.mask, "area": area}
    elif found.mask:
        fields["segmentation"] = [_corners(box).ravel().tolist()]
    if found.keypoints:
        fields["keypoints"] = [value for x, y, _ in found.keypoints for value in (x, y, _VISIBLE)]
        fields["num_keypoints"] = len(found.keypoints)
    return fields | {"iscrowd": 0, "score": found.score}


def _yolo(predictions: Sequence[Prediction], labelling: Labelling) -> Iterator[tuple[str, str]]:
    for prediction in predictions:
        size = np.array([prediction.width, prediction.height])
        lines = (_yolo_line(found, box, size) for found, box in labelling.objects(prediction))
        yield f"labels/{prediction.picture.stem}.txt", "".join(lines)
    config: dict[str, Any] = {"train": "images", "names": dict(enumerate(labelling.class_names))}
    if names := list(labelling.keypoint_names):
        config |= {"kpt_shape": [len(names), 3], "flip_idx": list(Skeleton.named(names).flip)}
        config["kpt_names"] = {label: list(names) for label in config["names"]}
    elif any(found.mask for prediction in predictions for found in prediction.detections):
        config["task"] = "segment"  # or polygons of four corners might be taken for rotated boxes
    yield "data.yaml", yaml.safe_dump(config, sort_keys=False, allow_unicode=True, default_flow_style=None)


def _yolo_line(found: Detection, box: np.ndarray, size: np.ndarray) -> str:
    """A line holds a box with keypoints, or a polygon, or a box alone."""

    def text(points: Any) -> str:
        return " ".join(f"{value:.6f}" for value in (np.divide(points, size)).clip(0, 1).ravel())

    if found.mask and not found.keypoints:
        polygon = outline(rle_patch(found.mask))
        return f"{found.label} {text(polygon if len(polygon) else _corners(box))}\n"
    points = "".join(f" {text(point[:2])} {_VISIBLE}" for point in found.keypoints or ())
    return f"{found.label} {text([(box[:2] + box[2:]) / 2, box[2:] - box[:2]])}{points}\n"


def _corners(box: np.ndarray) -> np.ndarray:
    """These stand for a mask that has no pixel, so that every object has one to correct."""
    return box[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2)


_WRITERS: dict[str, Callable[[Sequence[Prediction], Labelling], Iterator[tuple[str, str]]]] = {
    "coco": _coco,
    "yolo": _yolo,
}
