"""CVAT's own XML, for images and for video."""

import math
from collections import defaultdict
from collections.abc import Iterator
from operator import itemgetter
from xml.etree.ElementTree import Element

import numpy as np

from weightport.datasets.dataset import ImageRecord
from weightport.datasets.formats.drawn_shapes import (
    add_shapes,
    box_around,
    ellipse,
    enclosed,
    pasted,
    point_array,
)
from weightport.datasets.masks import Mask
from weightport.datasets.parsing.annotation_set import CROWD_FLAGS, AnnotationSet, Collector, Shape
from weightport.datasets.parsing.folder import Folder
from weightport.datasets.parsing.splits import stated_split
from weightport.datasets.parsing.text import UnreadableFile, is_true, number, pixel_count
from weightport.images import MAX_PIXELS


def is_cvat(root: Element) -> bool:
    return root.tag == "annotations" and any(child.tag in ("image", "track") for child in root)


def read_cvat(root: Element, path: str, folder: Folder) -> AnnotationSet:
    collector = Collector("CVAT XML", path, folder)
    for label in root.iterfind("meta//labels/label"):
        name = label.findtext("name", "").strip()
        declared = collector.keypoint_names if label.findtext("parent") else collector.classes
        if name and name not in declared and label.findtext("type") != "tag":
            declared.append(name)
    entries = [*root.iterfind("image"), *_frames(root, path)]
    if all(entry.find("skeleton") is None for entry in entries):
        collector.keypoint_names.clear()
    for entry in entries:
        if not entry.get("name"):
            raise UnreadableFile(path, f"has an <image> without a name (id {entry.get('id')})")
        own = entry.get("id", "")
        record = ImageRecord(
            entry.attrib["name"],
            width=pixel_count(entry.get("width")),
            height=pixel_count(entry.get("height")),
            id=int(own) if own.isdecimal() else None,
            source=collector.name,
            split=stated_split(entry.get("subset"), collector.split),
        )
        image = collector.add_image(record)
        shapes = []
        for n, element in enumerate(entry, 1):
            if element.tag in ("polyline", "cuboid"):
                collector.add_issue("no-area", image, f"shape {n}", f"a {element.tag}")
            elif element.tag != "tag" and not _is_outside(element):
                with collector.parsing(image, f"shape {n}"):
                    shapes.append(_shape(element, f"shape {n}", record))
        add_shapes(collector, image, shapes)
    collector.find_images()
    return collector.finish()


def _frames(root: Element, path: str) -> Iterator[Element]:
    """Videos' tracks, regrouped as the images that CVAT exports with them. A project has a task for each."""
    tasks = {task.findtext("id", "").strip(): task for task in root.iterfind("meta/project/tasks/task")}
    shapes = defaultdict(list)
    for track in root.iterfind("track"):
        own = track.get("task_id", "")
        task = tasks.get(own, root.find("meta/*"))
        subset = track.get("subset") or ("" if task is None else task.findtext("subset", ""))
        for element in _track_shapes(track):
            if not element.get("frame", "").isdecimal():
                raise UnreadableFile(path, f"has a shape without a frame number in track {track.get('id')}")
            if not _is_outside(element):
                element.attrib |= {key: track.get(key, "") for key in ("label", "group_id")}
                shapes[int(element.attrib["frame"]), own, subset].append(element)
    for (frame, own, subset), elements in sorted(shapes.items(), key=itemgetter(0)):
        sizes = tasks.get(own, root).findall(".//original_size")
        size = {side: sizes[0].findtext(side, "") for side in ("width", "height") if len(sizes) == 1}
        image = Element("image", {"id": str(frame), "name": f"frame_{frame:06d}", "subset": subset, **size})
        image.extend(elements)
        yield image


def _track_shapes(track: Element) -> list[Element]:
    """Some versions write a skeleton as a track that holds a track for each of its points."""
    skeletons: dict[str, Element] = {}
    for part in track.iterfind("track"):
        for point in part:
            frame = point.get("frame", "")
            point.set("label", part.get("label", ""))
            skeletons.setdefault(frame, Element("skeleton", frame=frame)).append(point)
    return [*skeletons.values(), *(element for element in track if element.tag != "track")]


def _is_outside(element: Element) -> bool:
    """A skeleton has left the picture when all its points have."""
    points = element.findall("points")
    return element.get("outside") == "1" or (bool(points) and all(map(_is_outside, points)))


def _shape(element: Element, place: str, image: ImageRecord) -> Shape:
    group = element.get("group_id")
    shape = Shape(element.attrib["label"], place, group=None if group == "0" else group)
    if not shape.label.strip():
        raise KeyError("label")
    flags = (own for own in element.iterfind("attribute") if own.get("name", "").lower() in CROWD_FLAGS)
    shape.crowd = any(is_true(flag.text) for flag in flags)
    rotation = math.radians(number(element.get("rotation", 0)))
    match element.tag:
        case "box":
            box = _numbers(element, "xtl", "ytl", "xbr", "ybr")
            shape.box, shape.is_rotated = enclosed(box, rotation) if rotation else box, bool(rotation)
        case "polygon":
            shape.mask = (_points(element).ravel(),)
        case "ellipse":
            cx, cy, rx, ry = _numbers(element, "cx", "cy", "rx", "ry")
            shape.mask = ellipse(cx, cy, rx, ry, rotation)
        case "mask":
            shape.mask = _bitmap(element, image)
        case "points":
            points = _points(element).tolist()
            shape.keypoints = {f"{shape.label}_{k}": (x, y, 2) for k, (x, y) in enumerate(points, 1)}
        case "skeleton":
            for point in element.iterfind("points"):
                if point.get("outside") != "1":
                    x, y = _points(point)[0].tolist()
                    shape.keypoints[point.attrib["label"]] = (x, y, 1 if point.get("occluded") == "1" else 2)
            if shape.keypoints and not shape.group:  # CVAT itself takes a skeleton's extent for its box
                shape.box = box_around(np.array(list(shape.keypoints.values()))[:, :2])
        case other:
            raise ValueError(f"<{other}> is not a shape that CVAT writes")
    return shape


def _numbers(element: Element, *names: str) -> list[float]:
    return [number(element.attrib[name]) for name in names]


def _points(element: Element) -> np.ndarray:
    return point_array([pair.split(",") for pair in element.attrib["points"].split(";") if pair.strip()])


def _bitmap(element: Element, image: ImageRecord) -> Mask:
    """Run lengths along the rows of a patch, starting with background."""
    left, top, width, height = map(int, _numbers(element, "left", "top", "width", "height"))
    runs = [int(number(run)) for run in element.attrib["rle"].split(",")]
    if min(runs) < 0 or sum(runs) != width * height or sum(runs) > MAX_PIXELS:
        raise ValueError(f"its run lengths do not add up to {width}x{height}")
    patch = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
    return pasted(patch, left, top, image.width, image.height)
