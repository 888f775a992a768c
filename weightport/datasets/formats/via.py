"""The VGG Image Annotator, versions 1 and 2: exported json, project files and CSV."""

import json
import re
from collections import Counter
from typing import Any

from weightport.datasets.dataset import ImageRecord
from weightport.datasets.formats.drawn_shapes import add_shapes, ellipse, point_array
from weightport.datasets.parsing.annotation_set import (
    COCO_CROWD_FLAGS,
    UNNAMED_CLASS,
    AnnotationSet,
    Collector,
    Issue,
    Shape,
)
from weightport.datasets.parsing.folder import Folder
from weightport.datasets.parsing.sheet import Sheet
from weightport.datasets.parsing.splits import stated_split
from weightport.datasets.parsing.text import UnreadableFile, is_true, number

_CLASS_ATTRIBUTES = ("class", "classes", "label", "category", "name", "names", "type", "object")


def via_entries(document: Any) -> list[dict[str, Any]]:
    """One for each image; none if this is not VIA's."""
    if isinstance(document, dict):
        document = document.get("_via_img_metadata", document)
    entries = list(document.values()) if isinstance(document, dict) else document
    if not isinstance(entries, list):
        return []
    images = [entry for entry in entries if isinstance(entry, dict) and "filename" in entry]
    return images if any("regions" in entry for entry in images) else []


def is_via_header(cells: list[str]) -> bool:
    return {"filename", "regionshapeattributes"} <= set(cells)


def via_entries_of_sheet(sheet: Sheet) -> list[dict[str, Any]]:
    regions: dict[str, list[Any]] = {}
    about: dict[str, Any] = {}
    for line, cells in sheet.rows:
        if len(cells) > len(sheet.header):
            raise UnreadableFile(sheet.path, f"has more cells in line {line} than in its header")
        row = dict(zip(sheet.header, cells, strict=False))
        try:
            name, shape = row["filename"], _embedded_json(row["regionshapeattributes"])
            attributes = _embedded_json(row.get("regionattributes", ""))
            about[name] = _embedded_json(row.get("fileattributes", ""))
        except (KeyError, ValueError, RecursionError) as error:
            raise UnreadableFile(sheet.path, f"has no valid VIA region in line {line}") from error
        own = regions.setdefault(name, [])
        if shape:
            own.append({"shape_attributes": shape, "region_attributes": attributes})
    return [
        {"filename": name, "regions": own, "file_attributes": about[name]} for name, own in regions.items()
    ]


def read_via(entries: list[dict[str, Any]], path: str, folder: Folder) -> AnnotationSet:
    collector = Collector("VIA", path, folder)
    regions = [_regions(entry, path) for entry in entries]
    attribute = _class_attribute([region for own in regions for region in own], collector)
    for entry, own in zip(entries, regions, strict=True):
        about = entry["file_attributes"] if isinstance(entry.get("file_attributes"), dict) else {}
        split = stated_split(about.get("split") or about.get("subset"), collector.split)
        image = collector.add_image(ImageRecord(str(entry["filename"]), source=collector.name, split=split))
        shapes = []
        for n, region in enumerate(own, 1):
            with collector.parsing(image, f"region {n}"):
                label = _value(region["region_attributes"].get(attribute)) if attribute else UNNAMED_CLASS
                if not label:
                    raise ValueError(f"it has no single value for `{attribute}`, which holds the class")
                shape = _shape(region["shape_attributes"], label, f"region {n}")
                flags = map((region.get("region_attributes") or {}).get, COCO_CROWD_FLAGS)
                shape.crowd = any(is_true(_value(flag)) for flag in flags)
                shapes.append(shape)
        add_shapes(collector, image, shapes)
    collector.find_images()
    return collector.finish()


def _regions(entry: dict[str, Any], path: str) -> list[Any]:
    regions = entry.get("regions") or []
    if not isinstance(regions, list | dict):
        raise UnreadableFile(path, f"has no list of regions for {entry['filename']}")
    return list(regions.values()) if isinstance(regions, dict) else regions


def _class_attribute(regions: list[Any], collector: Collector) -> str | None:
    """VIA has no classes, only attributes that each project names for itself."""
    filled: Counter[str] = Counter()
    for region in regions:
        if isinstance(region, dict) and isinstance(attributes := region.get("region_attributes"), dict):
            filled.update(
                name for name, value in attributes.items() if _value(value) and name not in COCO_CROWD_FLAGS
            )
    if not filled:
        return None

    def merit(name: str) -> tuple[bool, int, int]:
        usual = name.lower() in _CLASS_ATTRIBUTES
        rank = _CLASS_ATTRIBUTES.index(name.lower()) if usual else 0
        return usual and 2 * filled[name] > len(regions), filled[name], -rank

    chosen = max(filled, key=merit)
    if others := [f"`{name}`" for name in filled if name != chosen]:
        item = f"{collector.name}: `{chosen}` was taken, and not {' or '.join(others)}"
        collector.issues.append(Issue("class-attribute", item))
    return chosen


def _value(written: Any) -> str:
    if isinstance(written, dict):  # check boxes
        ticked = [option for option, on in written.items() if on]
        return ticked[0] if len(ticked) == 1 else ""
    return "" if written is None else str(written).strip()


def _shape(drawn: dict[str, Any], label: str, place: str) -> Shape:
    shape = Shape(label, place)
    match drawn["name"]:
        case "rect":
            x, y, width, height = (number(drawn[key]) for key in ("x", "y", "width", "height"))
            shape.box = (x, y, x + width, y + height)
        case "polygon" | "polyline":  # outlines are often drawn with the polyline tool
            xs, ys = drawn["all_points_x"], drawn["all_points_y"]
            if len(xs) != len(ys):
                raise ValueError(f"it has {len(xs)} x values and {len(ys)} y values")
            shape.mask = (point_array(list(zip(xs, ys, strict=True))).ravel(),)
        case "circle":
            shape.mask = ellipse(*(number(drawn[key]) for key in ("cx", "cy", "r", "r")))
        case "ellipse":
            cx, cy, rx, ry = (number(drawn[key]) for key in ("cx", "cy", "rx", "ry"))
            shape.mask = ellipse(cx, cy, rx, ry, number(drawn.get("theta", 0)))
        case "point":
            shape.keypoints = {label: (number(drawn["cx"]), number(drawn["cy"]), 2)}
        case other:
            raise ValueError(f"{other!r} is not a shape that VIA writes")
    return shape


def _embedded_json(cell: str) -> Any:
    """VIA writes JavaScript's `undefined` for an attribute that was not set."""
    return json.loads(re.sub(r'(?<=":)undefined(?=[,}])', "null", cell) or "{}")
