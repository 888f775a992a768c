"""COCO json: joins what the `coco_*` modules read into one dataset, and reads masks, areas and crowds."""

from pathlib import Path
from typing import Any

import numpy as np

from weightport.datasets.dataset import Dataset, Objects, object_column
from weightport.datasets.formats.coco_boxes import read_boxes
from weightport.datasets.formats.coco_file import CocoFile, Entry
from weightport.datasets.formats.coco_keypoints import read_keypoints
from weightport.datasets.formats.coco_lists import read_categories, read_images
from weightport.datasets.masks import BrokenMask, Mask, RunLengths
from weightport.datasets.meshes.pose_fields import read_pose
from weightport.datasets.parsing.annotation_set import COCO_CROWD_FLAGS, AnnotationSet, distinct_classes
from weightport.datasets.parsing.folder import Folder
from weightport.datasets.parsing.text import is_true, pixel_count, plain_name


def is_coco(document: Any) -> bool:
    """Captions and panoptic segments share the outer shape, and hold no objects to train on."""
    if not isinstance(document, dict) or not ("images" in document or "annotations" in document):
        return False
    annotations = document.get("annotations")
    first = annotations[0] if isinstance(annotations, list) and annotations else None
    if isinstance(first, dict):
        return "image_id" in first and "caption" not in first and "segments_info" not in first
    return "images" in document and ("annotations" in document or "categories" in document)


def read_coco(document: Entry, path: str, folder: Folder, format: str = "COCO") -> AnnotationSet:
    file = CocoFile(document, path, folder.relative(path))
    images, image_of, base = read_images(file, folder)
    file.set_images(images, image_of)

    categories = read_categories(file)
    class_ids, repeated = distinct_classes(((key, c["name"]) for key, c in categories.items()), file.name)
    file.issues += repeated
    position = {name: label for label, name in enumerate(class_ids)}
    label_of = {key: position[plain_name(category["name"])] for key, category in categories.items()}
    labels = file.look_up("category_id", label_of, "unknown-class")

    skeleton, keypoints = read_keypoints(file, categories)
    objects = Objects(
        image=file.image,
        labels=labels,
        boxes=read_boxes(file),
        crowd=_crowd(file),
        areas=_areas(file),
        ids=file.ids(),
        masks=_masks(file, base),
        mask_boxes=np.broadcast_to(np.nan, (len(file), 4)),
        keypoints=keypoints,
        poses=_poses(file, base),
    )
    file.entries.clear()  # most of the memory, freed before the columns are copied
    kept = np.flatnonzero(~file.unread)
    objects = objects[kept[np.argsort(file.image[kept], kind="stable")]]
    dataset = Dataset(file.images, objects, tuple(class_ids), tuple(class_ids.values()), skeleton)
    return AnnotationSet(format, file.name, dataset, tuple(file.issues))


def _crowd(file: CocoFile) -> np.ndarray:
    crowd = np.zeros(len(file), bool)
    attributes = {row: file.entries[row]["attributes"] for row in file.rows_with("attributes")}
    for flag in COCO_CROWD_FLAGS:
        stated = [(row, file.entries[row][flag]) for row in file.rows_with(flag)]
        stated += [
            (row, own[flag]) for row, own in attributes.items() if isinstance(own, dict) and own.get(flag)
        ]
        for row, value in stated:
            try:
                crowd[row] |= is_true(value)
            except ValueError as error:
                file.leave_out("unreadable-object", row, f"{flag} {error}")
    return crowd


def _areas(file: CocoFile) -> np.ndarray:
    try:
        areas = np.array(file.column("area"), np.float64).reshape(len(file))
    except (ValueError, TypeError, OverflowError):
        return np.full(len(file), np.nan)  # they are worked out when they are needed
    return np.where(np.isfinite(areas), areas, np.nan)


def _poses(file: CocoFile, base: Path) -> np.ndarray:
    if file.fields.isdisjoint(("rot_mat", "trans_mat")):
        return np.full(len(file), None)
    return object_column(read_pose(entry, base) for entry in file.entries)


def _masks(file: CocoFile, base: Path) -> np.ndarray:
    if "segmentation" not in file.fields:
        return np.full(len(file), None)
    # Popping frees each polygon's list as its array is made.
    return object_column(_mask(entry.pop("segmentation", None), base) for entry in file.entries)


def _mask(written: Any, base: Path) -> Mask | None:
    if not written:
        return None
    if isinstance(written, list):
        parts = written if isinstance(written[0], list) else [written]
        try:
            polygons = tuple([np.array(part, np.float64) for part in parts if part])
        except (ValueError, TypeError, OverflowError):
            return BrokenMask("has a polygon that is not a list of numbers")
        if len(polygons) > 2 and all(part.shape == (2,) for part in polygons):  # one polygon, as points
            return (np.concatenate(polygons),)
        return tuple([part if part.ndim == 1 else part.ravel() for part in polygons]) or None
    if isinstance(written, str):
        return base / written.replace("\\", "/")
    match written:
        case {"size": [height, width], "counts": str(counts) | list(counts)}:
            return RunLengths(pixel_count(height), pixel_count(width), counts)
    return BrokenMask("is neither a list of polygons nor a run-length code with `size` and `counts`")
