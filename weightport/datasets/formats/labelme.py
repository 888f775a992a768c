"""LabelMe: a json file for each image."""

import base64
import io
import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from weightport.datasets.dataset import ImageRecord
from weightport.datasets.formats.drawn_shapes import add_shapes, box_around, ellipse, pasted, point_array
from weightport.datasets.parsing.annotation_set import CROWD_FLAGS, AnnotationSet, Collector, Shape
from weightport.datasets.parsing.folder import Folder, file_stem
from weightport.datasets.parsing.text import pixel_count

_NO_OBJECTS = ("__ignore__", "_background_")  # as in LabelMe's own converters


def is_labelme(document: Any) -> bool:
    return isinstance(document, dict) and isinstance(document.get("shapes"), list)


def read_labelme(
    documents: Iterable[tuple[str, dict[str, Any]]], place: str, folder: Folder
) -> AnnotationSet:
    """`documents` are the files of the folder `place`, with their paths."""
    collector = Collector("LabelMe", place, folder)
    embedded = {}
    for path, document in documents:
        record = ImageRecord(
            str(document.get("imagePath") or file_stem(path)),
            width=pixel_count(document.get("imageWidth")),
            height=pixel_count(document.get("imageHeight")),
            source=folder.relative(path),
            split=collector.split,
        )
        image = collector.add_image(record)
        if document.get("imageData"):
            embedded[image] = path
        shapes = []
        for n, entry in enumerate(document["shapes"], 1):
            with collector.parsing(image, f"shape {n}"):
                if entry.get("shape_type") in ("line", "linestrip"):
                    collector.add_issue("no-area", image, f"shape {n}", f"a {entry['shape_type']}")
                elif entry.get("label") in _NO_OBJECTS:
                    cause = f"{entry['label']} is not taken for a class, and its region counts as background"
                    collector.add_issue("unread-field", image, f"shape {n}", cause)
                else:
                    shapes.append(_shape(entry, f"shape {n}", record))
        add_shapes(collector, image, shapes)
    collector.pair_images()
    for image, path in embedded.items():
        record = collector.images[image]
        collector.images[image] = replace(record, path=record.path or path)
    return collector.finish()


def _shape(entry: dict[str, Any], place: str, image: ImageRecord) -> Shape:
    label, group = entry["label"], entry.get("group_id")
    if label is None or not str(label).strip():
        raise KeyError("label")
    shape = Shape(str(label), place, group=None if group is None else str(group))
    flags = entry["flags"] if isinstance(entry.get("flags"), dict) else {}
    shape.crowd = any(flags.get(flag) for flag in CROWD_FLAGS)
    points = point_array(entry["points"])
    match entry.get("shape_type") or "polygon":
        case "polygon":
            shape.mask = (points.ravel(),)
        case "rectangle" | "rotation" | "oriented_rectangle":  # the corners come in the order of the drag
            shape.box, shape.is_rotated = box_around(points), entry["shape_type"] != "rectangle"
        case "circle":
            radius = math.dist(points[0], points[1])
            shape.mask = ellipse(points[0, 0], points[0, 1], radius, radius)
        case "point":
            shape.keypoints = {shape.label.strip(): (points[0, 0], points[0, 1], 2)}
        case "mask":
            left, top = map(int, points.min(axis=0))
            shape.mask = pasted(_patch(entry["mask"]), left, top, image.width, image.height)
        case other:
            raise ValueError(f"{other!r} is not a shape that LabelMe writes")
    return shape


def _patch(encoded: str) -> np.ndarray:
    try:
        with Image.open(io.BytesIO(base64.b64decode(encoded)), formats=["PNG"]) as patch:
            return np.asarray(patch.convert("L")) > 0
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError("its mask is not a PNG image") from error
