"""Pascal VOC: an XML file for each image, and lists of names for the splits."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from xml.etree.ElementTree import Element

from weightport.datasets.dataset import UNSPLIT, ImageRecord
from weightport.datasets.formats.drawn_shapes import enclosed, point_array
from weightport.datasets.masks import Mask
from weightport.datasets.parsing.annotation_set import (
    COCO_CROWD_FLAGS,
    CROWD_FLAGS,
    AnnotationSet,
    Collector,
    Issue,
    Shape,
)
from weightport.datasets.parsing.folder import Folder, base_name, file_stem, stem
from weightport.datasets.parsing.splits import split_called
from weightport.datasets.parsing.text import is_true, number, pixel_count

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_LIST_FOLDERS = ("ImageSets/Main", "ImageSets", "")


def is_voc(root: Element) -> bool:
    return root.tag.lower() == "annotation"


def read_voc(documents: Iterable[tuple[str, Element]], place: str, folder: Folder) -> AnnotationSet:
    """`documents` are the files of the folder `place`, with their paths."""
    collector = Collector("Pascal VOC", place, folder)
    lists = _split_lists(place, folder) if folder.whole else {}
    for path, root in documents:
        own = file_stem(path)
        record = ImageRecord(
            root.findtext("filename", "").strip() or own,
            width=pixel_count(root.findtext("size/width")),
            height=pixel_count(root.findtext("size/height")),
            source=folder.relative(path),
        )
        for split in _splits(stem(own), lists) or [collector.split]:
            _add_objects(collector, collector.add_image(replace(record, split=split)), root)
    if os.path.basename(place).lower() == "annotations":  # then the lists are about this folder alone
        present = {stem(file_stem(name)) for name in folder.files.get(place, ())}
        for split, names in lists.items():
            absent = sorted(names - present) if split != "trainval" or "train" not in lists else []
            collector.issues += [
                Issue("absent-file", f"{name}.xml, listed for {split}", split) for name in absent
            ]
    collector.pair_images()
    return collector.finish()


def _add_objects(collector: Collector, image: int, root: Element) -> None:
    # CVAT and Datumaro fill in this field so, and write continuous corners that count from 0.
    corners = _stated_corners if root.findtext("source/annotation") == "Unknown" else _corners
    for n, element in enumerate(root.iterfind("object"), 1):
        if element.findtext("deleted", "").strip() == "1":
            continue
        with collector.parsing(image, f"object {n}"):
            name, box, mask = element.findtext("name", ""), element.find("bndbox"), _polygon(element)
            if not name.strip():
                raise KeyError("<name>")
            shape = Shape(name, f"object {n}", None if box is None else corners(box), mask)
            attributes = {
                own.findtext("name", "").strip().lower(): own.findtext("value", "")
                for own in element.iterfind("attributes/attribute")
            }
            if rotated := _rotated(element, attributes):
                shape.box, shape.is_rotated = rotated, True
            if shape.box is None and mask is None:
                raise KeyError("<bndbox>")
            flags = [*map(attributes.get, CROWD_FLAGS), *map(element.findtext, COCO_CROWD_FLAGS)]
            shape.crowd = any(map(is_true, flags))
            collector.add_object(image, shape)
            if element.findtext("difficult", "").strip() == "1":
                collector.add_issue("difficult", image, shape.place, "marked difficult")


def _rotated(element: Element, attributes: dict[str, str]) -> tuple[float, ...] | None:
    """The box around one that roLabelImg turned by radians, or CVAT by degrees."""
    if (box := element.find("robndbox")) is not None:
        x, y, width, height, radians = (number(box.findtext(tag)) for tag in ("cx", "cy", "w", "h", "angle"))
        return enclosed((x - width / 2, y - height / 2, x + width / 2, y + height / 2), radians)
    box, degrees = element.find("bndbox"), number(attributes.get("rotation") or 0)
    if box is None or not degrees:
        return None
    return enclosed(_stated_corners(box), math.radians(degrees))


def _stated_corners(box: Element) -> tuple[float, ...]:
    values = []
    for tag in _CORNERS:
        if (text := box.findtext(tag)) is None:
            raise KeyError(f"<{tag}>")
        values.append(number(text))
    return tuple(values)


def _corners(box: Element) -> tuple[float, ...]:
    """VOC counts pixels from 1 and includes both ends. Equal corners are a click, and stay without area."""
    x1, y1, x2, y2 = _stated_corners(box)
    # Many tools count from 0 all the same, so 0 stays 0.
    return (x1 - 1 if 1 <= x1 < x2 else x1), (y1 - 1 if 1 <= y1 < y2 else y1), x2, y2


def _polygon(element: Element) -> Mask | None:
    """As Roboflow writes one (<x1>, <y1>, ...), or the web LabelMe (<pt>)."""
    polygon = element.find("polygon")
    if polygon is None:
        return None
    pairs = [(point.findtext("x"), point.findtext("y")) for point in polygon.iterfind("pt")] or [
        (x.text, polygon.findtext("y" + x.tag[1:])) for x in polygon if x.tag.startswith("x")
    ]
    return (point_array(pairs).ravel(),) if pairs else None


def _split_lists(place: str, folder: Folder) -> dict[str, set[str]]:
    """The nearest train.txt, val.txt and so on, going up from the XML files."""
    while True:
        for below in _LIST_FOLDERS:
            home = os.path.normpath(os.path.join(place, below))
            lists: dict[str, set[str]] = defaultdict(set)
            for name in folder.files.get(home, ()):
                if name.lower().endswith(".txt") and (split := split_called(name[:-4])):
                    lists[split].update(
                        _listed(line) for _, line in folder.read.lines(os.path.join(home, name))
                    )
            if lists:
                return dict(lists)
        if place == folder.root:
            return {}
        place = os.path.dirname(place)


def _listed(line: str) -> str:
    """A line is a name, a path, or an image's path and then its XML file's."""
    name = base_name(line.strip('"'))
    return stem(name[:-4] if name.lower().endswith(".xml") else name)


def _splits(name: str, lists: dict[str, set[str]]) -> list[str]:
    splits = [split for split, names in lists.items() if name in names and split != "trainval"]
    if name in lists.get("trainval", ()) and not {"train", "val"} & set(splits):
        absent = [part for part in ("train", "val") if part not in lists]
        splits.append(("trainval" if len(absent) == 2 else absent[0]) if absent else UNSPLIT)
    return splits
