"""Write the COCO json of `check-data --fix`."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from weightport.datasets.dataset import UNSPLIT, Dataset, Place
from weightport.datasets.formats.coco_lists import CLEANED_VERSION
from weightport.datasets.ground_truth import annotation_fields
from weightport.datasets.meshes.pose_fields import pose_fields
from weightport.files import write_text
from weightport.model.meshes import Pose
from weightport.model.words import counted


class Change(NamedTuple):
    rule: str
    item: str
    change: str


def renumberings(dataset: Dataset) -> Iterator[Change]:
    """Ids that the file cannot keep, as when each split counted from the same number."""
    own_ids = {
        "image": ([image.id for image in dataset.images], 0),
        "annotation": (dataset.objects.ids.tolist(), 1),
        "class": (list(dataset.class_ids), 0),
    }
    for noun, (own, lowest) in own_ids.items():
        pairs = zip(own, _usable_ids(own, lowest), strict=True)
        if count := sum(old != new for old, new in pairs if old is not None and not isinstance(old, Place)):
            yield Change("annotation-ids", counted(count, f"{noun} id"), "renumbered")


def write_coco(dataset: Dataset, path: Path, changes: Sequence[Change], *, force: bool) -> None:
    """One file for all splits: each image says which is its own, and `info` where the images are.

    The dataset's own ids are kept wherever pycocotools can use them.
    """
    root = _image_root(dataset)
    image_ids = _usable_ids([image.id for image in dataset.images], lowest=0)
    class_ids = _usable_ids(dataset.class_ids, lowest=0)
    objects = dataset.objects
    annotations = []
    for row, own in enumerate(_usable_ids(objects.ids.tolist(), lowest=1)):
        entry: dict[str, Any] = {
            "id": own,
            "image_id": image_ids[objects.image[row]],
            "category_id": class_ids[objects.labels[row]],
            **annotation_fields(dataset, row),
        }
        if isinstance(pose := objects.poses[row], Pose):
            entry |= pose_fields(pose, Path(root))
            if isinstance(mask := objects.masks[row], Path):  # as Mesh R-CNN reads it
                entry["segmentation"] = _relative(mask, root)
        annotations.append(entry)
    images = [
        {
            "id": own,
            "file_name": _relative(image.path, root) if image.path else image.name,
            "width": image.width,
            "height": image.height,
            **({} if image.split == UNSPLIT else {"split": image.split}),
        }
        for own, image in zip(image_ids, dataset.images, strict=True)
    ]
    ours = {
        "version": CLEANED_VERSION,
        "images": _relative(os.path.realpath(root), os.path.realpath(path.parent)),
        "changes": [change._asdict() for change in changes],
    }
    document = {
        "info": {"description": "Cleaned by weightport check-data", "weightport": ours},
        "categories": [
            {"id": own, "name": name, **_keypoint_fields(dataset)}
            for own, name in zip(class_ids, dataset.classes, strict=True)
        ],
        "images": images,
        "annotations": annotations,
    }
    write_text(path, json.dumps(document, separators=(",", ":"), allow_nan=False) + "\n", force=force)


def _usable_ids(own: Sequence[Any], lowest: int) -> list[int]:
    """Their own where those are distinct whole numbers, and the next free numbers for the rest."""
    fresh = max((value for value in own if type(value) is int and value > 0), default=0)
    seen: set[int] = set()
    ids = []
    for value in own:
        if type(value) is not int or value < lowest or value in seen:
            value = fresh = fresh + 1
        seen.add(value)
        ids.append(value)
    return ids


def _image_root(dataset: Dataset) -> str:
    """The folder that keeps the images' names as they are, else the deepest that holds them all."""
    found = [image for image in dataset.images if image.path]
    bases = {image.path.removesuffix(os.sep + image.name) for image in found}
    if len(bases) == 1 and os.path.isdir(base := bases.pop()):
        return base
    return os.path.commonpath({os.path.dirname(image.path) for image in found} or {os.getcwd()})


def _keypoint_fields(dataset: Dataset) -> dict[str, Any]:
    if (skeleton := dataset.skeleton) is None:
        return {}
    return {
        "keypoints": skeleton.names,
        "skeleton": [[a + 1, b + 1] for a, b in skeleton.edges],
        "flip_idx": skeleton.flip,
        "sigmas": skeleton.sigmas,
    }


def _relative(path: str | Path, start: str) -> str:
    return os.path.relpath(path, start).replace(os.sep, "/")
