"""Group the boxes, polygons and points of CVAT, LabelMe and VIA into objects."""

from collections.abc import Sequence
from itertools import filterfalse
from typing import Any

import numpy as np

from weightport.datasets.masks import BrokenMask, Mask, Patch, RunLengths, encode_patch, joined
from weightport.datasets.parsing.annotation_set import Collector, Shape
from weightport.datasets.parsing.text import number
from weightport.images import MAX_PIXELS

_ELLIPSE_CORNERS = 48
_FARTHEST = 2**17  # pixels; pycocotools draws a polygon in time and memory that grow with its outline


def add_shapes(collector: Collector, image: int, shapes: Sequence[Shape]) -> None:
    """A shape that has only keypoints lends them to the object that it belongs to."""
    objects: list[Shape] = []
    for shape in filter(_has_area, shapes):
        whole = next((other for other in objects if _completes(shape, other)), None) if shape.group else None
        if whole is None:
            objects.append(shape)
            continue
        whole.box, whole.crowd = whole.box or shape.box, whole.crowd or shape.crowd
        whole.mask = joined(whole.mask, shape.mask) if whole.mask and shape.mask else whole.mask or shape.mask
    for shape in filterfalse(_has_area, shapes):
        if owner := _owner(shape, objects):
            owner.keypoints |= shape.keypoints
        else:
            objects.append(shape)
    for shape in objects:
        collector.add_object(image, shape)


def point_array(pairs: Any) -> np.ndarray:
    """(N, 2) from pairs of numbers or of their spellings."""
    if not pairs or any(isinstance(pair, str) or len(pair) != 2 for pair in pairs):
        raise ValueError("its points are not pairs of x and y")
    return np.array([[number(x), number(y)] for x, y in pairs], np.float64)


def box_around(points: np.ndarray) -> tuple[float, ...]:
    return (*points.min(axis=0).tolist(), *points.max(axis=0).tolist())


def turned(points: np.ndarray, centre: Sequence[float], radians: float) -> np.ndarray:
    """Clockwise on the screen."""
    cos, sin = np.cos(radians), np.sin(radians)
    return (points - centre) @ np.array([[cos, sin], [-sin, cos]]) + centre


def enclosed(box: Sequence[float], radians: float) -> tuple[float, ...]:
    """The upright box around x1, y1, x2, y2 once that is turned about its centre."""
    x1, y1, x2, y2 = box
    corners = np.array([[x1, y1], [x2, y1], [x2, y2], [x1, y2]])
    return box_around(turned(corners, corners.mean(axis=0), radians).round(9))


def ellipse(cx: float, cy: float, rx: float, ry: float, radians: float = 0) -> Mask:
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_CORNERS, endpoint=False)
    points = np.stack([cx + rx * np.cos(angles), cy + ry * np.sin(angles)], axis=1)
    return (turned(points, (cx, cy), radians).ravel(),)


def pasted(patch: np.ndarray, left: int, top: int, width: int, height: int) -> RunLengths | BrokenMask:
    """A bitmap that covers a part of the image, as a mask of all of it."""
    if not 0 < width * height <= MAX_PIXELS:
        return BrokenMask("is a bitmap on an image whose size is not stated")
    if not (0 <= left < width and 0 <= top < height):
        return BrokenMask("is a bitmap that starts outside the image")
    return encode_patch(Patch(left, top, patch[: height - top, : width - left]), width, height)


def _has_area(shape: Shape) -> bool:
    return shape.box is not None or shape.mask is not None


def _completes(shape: Shape, other: Shape) -> bool:
    if (shape.label, shape.group) != (other.label, other.group) or (shape.box and other.box):
        return False
    masks = [mask for mask in (shape.mask, other.mask) if mask is not None]
    return len(masks) < 2 or all(isinstance(mask, tuple) for mask in masks) or all(map(_is_sound, masks))


def _is_sound(mask: Mask) -> bool:
    """What is not stays an object of its own, for the checks to report."""
    if isinstance(mask, tuple):
        return all(len(part) >= 6 and np.abs(part).max() < _FARTHEST for part in mask)
    return isinstance(mask, RunLengths)


def _owner(points: Shape, objects: Sequence[Shape]) -> Shape | None:
    """The object of the same group, else the only one that encloses the points and lacks them."""
    lacking = [other for other in objects if not points.keypoints.keys() & other.keypoints.keys()]
    if points.group:
        return next((other for other in lacking if other.group == points.group), None)
    places = np.array([point[:2] for point in points.keypoints.values()]).reshape(-1, 2)
    enclosing = [other for other in lacking if _encloses(other, places)]
    return enclosing[0] if len(enclosing) == 1 else None


def _encloses(shape: Shape, places: np.ndarray) -> bool:
    box = shape.box
    if box is None and isinstance(shape.mask, tuple):
        box = box_around(np.concatenate(shape.mask).reshape(-1, 2))
    return box is not None and bool(((places >= box[:2]) & (places <= box[2:])).all())
