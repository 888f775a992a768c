"""A CSV with a row for each box."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from weightport.datasets.dataset import ImageRecord
from weightport.datasets.notations import CORNER_AND_SIZE, CORNERS, Notation
from weightport.datasets.parsing.annotation_set import UNNAMED_CLASS, AnnotationSet, Collector, Issue, Shape
from weightport.datasets.parsing.folder import Folder
from weightport.datasets.parsing.sheet import Sheet
from weightport.datasets.parsing.splits import stated_split
from weightport.datasets.parsing.text import UnreadableFile, is_true, pixel_count, quoted
from weightport.images import is_image_name

# Each column's spellings, in lower case without punctuation, the likeliest first.
_SPELLINGS = {
    "image": "filename imagename imagepath filepath imgname imgpath imagefile "
    "image img file path imageid frame id",
    "class": "classname labelname categoryname objectname class label category "
    "classes labels name type object classid categoryid labelid",
    "x1": "xmin x1 xtl left minx bboxx bboxleft boxx x0 x",
    "y1": "ymin y1 ytl top miny bboxy bboxtop boxy y0 y",
    "x2": "xmax x2 xbr right maxx",
    "y2": "ymax y2 ybr bottom maxy",
    "cx": "xcenter xcentre centerx centrex cx xc",
    "cy": "ycenter ycentre centery centrey cy yc",
    "w": "bboxwidth boxwidth bboxw boxw w width",
    "h": "bboxheight boxheight bboxh boxh h height",
    "bbox": "bbox box",
    "width": "imagewidth imgwidth imgw width w",
    "height": "imageheight imgheight imgh height h",
    "crowd": "iscrowd crowd isgroupof ignore",
    "split": "split subset set partition",
}
_BOXES = (
    (("x1", "y1", "x2", "y2"), CORNERS),
    (("x1", "y1", "w", "h"), CORNER_AND_SIZE),
    (("cx", "cy", "w", "h"), Notation("cxcywh")),
    (("bbox",), CORNER_AND_SIZE),
)
_ANGLES = ("angle", "rotation", "theta")  # whose unit and pivot no table states
_WITHOUT_HEADER = ["filename", "xmin", "ymin", "xmax", "ymax", "class"]
_NUMERIC = re.compile(r"-?[\d.,]+([eE][-+]?\d+)?")
EXPECTED_COLUMNS = "filename, class, and either xmin, ymin, xmax, ymax or x, y, width, height"


@dataclass(frozen=True)
class _Columns:
    box: list[int]
    notation: Notation
    others: dict[str, int]


def is_box_header(cells: list[str]) -> bool:
    return _columns(cells) is not None


def is_box_row(cells: list[str]) -> bool:
    """path, x1, y1, x2, y2, class: the order that RetinaNet's tools made common."""
    if len(cells) != len(_WITHOUT_HEADER) or not is_image_name(cells[0]):
        return False
    return all(map(_NUMERIC.fullmatch, cells[1:5])) and not _NUMERIC.fullmatch(cells[5])


def read_box_table(sheet: Sheet, folder: Folder) -> AnnotationSet:
    header = sheet.header or _WITHOUT_HEADER
    columns = _columns(header)
    assert columns is not None
    used = [*columns.box, *columns.others.values()]
    if twice := [header[column] for column in used if header.count(header[column]) > 1]:
        raise UnreadableFile(sheet.path, f"has two columns called {twice[0]}", "Rename or remove one.")
    numeric = [column for role, column in columns.others.items() if role in ("width", "height")]
    numeric += columns.box if len(columns.box) == 4 else []
    read = sheet.number_reader(
        (line, cells[c]) for line, cells in sheet.rows for c in numeric if c < len(cells)
    )

    collector = Collector("CSV", sheet.path, folder)
    unread = ", ".join(name for column, name in enumerate(header) if name and column not in used)
    if unread and "class" not in columns.others:
        collector.issues.append(Issue("no-class-column", f"{collector.name}: {unread}"))
    for column in (column for column, name in enumerate(header) if name in _ANGLES):
        if any(cells[column].strip("0.,-") for _, cells in sheet.rows if column < len(cells)):
            item = f"{collector.name}: the column `{header[column]}`; the boxes are taken as upright"
            collector.issues.append(Issue("unread-field", item))
    images: dict[tuple[str, str], int] = {}
    for line, cells in sheet.rows:
        padded = cells + [""] * (len(header) - len(cells))
        row = {role: padded[column] for role, column in columns.others.items()}
        name, split = row["image"], stated_split(row.get("split"), collector.split)
        written = [padded[column] for column in columns.box]
        if not name or any("\n" in padded[column] for column in used):
            cause = "a quote in it runs on into the next lines" if name else "it names no image"
            item = f"line {line} in {collector.name}: {cause}"
            collector.issues.append(Issue("unreadable-object", item, split))
            continue
        if (name, split) not in images:
            size = _image_size(row, written, read) if len(cells) <= len(header) else (0, 0)
            record = ImageRecord(name, "", *size, None, collector.name, split, notation=columns.notation)
            images[name, split] = collector.add_image(record)
        if not any(written):
            continue  # an image without objects
        with collector.parsing(image := images[name, split], place := f"line {line}"):
            if len(cells) > len(header):
                counts = f"{len(cells)} cells for {len(header)} columns"
                raise ValueError(f"it has {counts} (are there decimal commas without quotes?)")
            box, crowd = _box(written, read), is_true(row.get("crowd", ""))
            collector.add_object(image, Shape(row.get("class", UNNAMED_CLASS), place, box, crowd=crowd))
    if not collector.images:
        raise UnreadableFile(sheet.path, "has a header and no rows")
    collector.find_images()
    return collector.finish(as_written=True)


def _columns(header: list[str]) -> _Columns | None:
    if {"x0", "y0", "x1", "y1"} <= set(header):
        header = [{"x1": "x2", "y1": "y2"}.get(cell, cell) for cell in header]
    found = {
        role: [header.index(spelling) for spelling in spellings.split() if spelling in header]
        for role, spellings in _SPELLINGS.items()
    }
    if not found["image"] and found["class"] and header[found["class"][-1]] == "name":
        found["image"] = [found["class"].pop()]
    for roles, notation in _BOXES:
        if found["image"] and all(found[role] for role in roles):
            box = [found[role][0] for role in roles]
            others = {
                role: column
                for role in ("image", "class", "width", "height", "crowd", "split")
                if (column := next((c for c in found[role] if c not in box), None)) is not None
            }
            open_images = {"imageid", "labelname", "isgroupof"} <= set(header)
            return _Columns(box, notation._replace(normalised=open_images), others)
    return None


def _box(cells: list[str], read: Callable[[str], float]) -> list[float]:
    if len(cells) == 4:
        return [read(cell) for cell in cells]
    try:
        return np.array(re.split(r"[,;\s]+", cells[0].strip("[]() ")), np.float64).reshape(4).tolist()
    except ValueError:
        raise ValueError(f"its box is {quoted(cells[0])}, not four numbers") from None


def _image_size(row: dict[str, str], written: list[str], read: Callable[[str], float]) -> tuple[int, int]:
    """Beside corners, `width` and `height` are usually the image's, but some tables mean the box's."""
    try:
        width, height = read(row["width"]), read(row["height"])
        x1, y1, x2, y2 = _box(written, read) if any(written) else (0, 0, 0, 0)
    except (KeyError, ValueError):
        return 0, 0
    of_the_box = abs(x2 - x1 - width) <= 1 and abs(y2 - y1 - height) <= 1
    return (0, 0) if of_the_box else (pixel_count(width), pixel_count(height))
