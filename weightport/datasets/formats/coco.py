"""COCO json. It is read a column at a time, because these files reach a million objects."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from itertools import compress, repeat
from pathlib import Path
from typing import Any

import numpy as np

from weightport.datasets.dataset import Dataset, ImageRecord, Objects, Place, object_column
from weightport.datasets.formats.drawn_shapes import enclosed
from weightport.datasets.keypoints import Skeleton
from weightport.datasets.masks import BrokenMask, Mask, RunLengths
from weightport.datasets.meshes.pose_fields import read_pose
from weightport.datasets.notations import CORNER_AND_SIZE, CORNERS, Notation
from weightport.datasets.parsing.annotation_set import (
    NO_BOX,
    AnnotationSet,
    Issue,
    IssueKind,
    distinct_classes,
)
from weightport.datasets.parsing.folder import Folder
from weightport.datasets.parsing.splits import stated_split
from weightport.datasets.parsing.text import UnreadableFile, is_true, number, pixel_count, plain_name, quoted

CLEANED_VERSION = 1  # of what `check-data --fix` adds under info.weightport

# Detectron2's, in the order of their numbers.
_BOX_MODES = {
    "XYXY_ABS": CORNERS,
    "XYWH_ABS": CORNER_AND_SIZE,
    "XYXY_REL": Notation("xyxy", normalised=True),
    "XYWH_REL": Notation("xywh", normalised=True),
    "XYWHA_ABS": Notation("cxcywh"),
}

Entry = dict[str, Any]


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
    reader = _Reader(document, path, folder)
    return AnnotationSet(format, reader.name, reader.dataset(), tuple(reader.issues))


class _Reader:
    def __init__(self, document: Entry, path: str, folder: Folder) -> None:
        self.document, self.path, self.folder = document, path, folder
        self.name = folder.relative(path)
        self.split = folder.split_of(path)
        self.issues: list[Issue] = []
        self.entries = self._list("annotations")
        self.fields: set[str] = set().union(*self.entries)
        self.unread = np.zeros(len(self.entries), bool)
        self.images, image_of, self.base = self._images()
        self.image = self._look_up("image_id", image_of)

    def dataset(self) -> Dataset:
        entries = self.entries
        categories = self._categories()
        class_ids, repeated = distinct_classes(((key, c["name"]) for key, c in categories.items()), self.name)
        self.issues += repeated
        position = {name: label for label, name in enumerate(class_ids)}
        label_of = {key: position[plain_name(category["name"])] for key, category in categories.items()}
        labels = self._look_up("category_id", label_of)
        self._leave_out_unknown("unknown-image", "image_id", self.image)
        self._leave_out_unknown("unknown-class", "category_id", labels)

        skeleton, keypoints = self._keypoints(categories)
        boxes = self._corners()
        self._report_partial_labels()
        objects = Objects(
            image=self.image,
            labels=labels,
            boxes=boxes,
            crowd=self._crowd(),
            areas=self._areas(),
            ids=self._ids(),
            masks=self._masks(),
            mask_boxes=np.broadcast_to(np.nan, (len(entries), 4)),
            keypoints=keypoints,
            poses=self._poses(),
        )
        entries.clear()  # most of the memory, freed before the columns are copied
        kept = np.flatnonzero(~self.unread)
        objects = objects[kept[np.argsort(self.image[kept], kind="stable")]]
        return Dataset(self.images, objects, tuple(class_ids), tuple(class_ids.values()), skeleton)

    def _list(self, key: str) -> list[Entry]:
        entries = self.document.get(key) or []
        if not isinstance(entries, list) or not set(map(type, entries)) <= {dict}:
            raise UnreadableFile(self.path, f"looks like COCO json, but its `{key}` is not a list of objects")
        return entries

    def _images(self) -> tuple[tuple[ImageRecord, ...], dict[int | str, int], Path]:
        listed: list[Entry] = []
        names: list[str] = []
        image_of: dict[int | str, int] = {}
        for n, entry in enumerate(self._list("images"), 1):
            name = entry.get("file_name") or entry.get("filename") or entry.get("coco_url")
            if not isinstance(name, str) or entry.get("id") is None:
                lacking = "id" if isinstance(name, str) else "file_name"
                raise UnreadableFile(self.path, f"has no {lacking} in entry {n} of `images`")
            index = image_of.setdefault(_key(entry["id"]), len(listed))
            if index == len(listed):
                listed.append(entry)
                names.append(name)
            elif names[index] != name:
                item = f"{names[index]} and {name} both have id {entry['id']} in {self.name}"
                self.issues.append(Issue("repeated-image-id", item, self.split))
        if not listed:
            raise UnreadableFile(self.path, "looks like COCO json, but lists no `images`")
        splits = [stated_split(entry.get("split") or entry.get("subset"), self.split) for entry in listed]
        found = self.folder.find_by_split(names, splits, self.path, self._stated_image_folder())
        images = tuple(
            ImageRecord(
                name,
                path,
                pixel_count(entry.get("width")),
                pixel_count(entry.get("height")),
                entry["id"] if isinstance(entry["id"], str) else _key(entry["id"]),
                self.name,
                split,
                notation=CORNER_AND_SIZE,
            )
            for entry, name, split, path in zip(listed, names, splits, found.paths, strict=True)
        )
        return images, image_of, Path(found.base)

    def _stated_image_folder(self) -> str | None:
        info = self.document.get("info")
        ours = info.get("weightport") if isinstance(info, dict) else None
        if not isinstance(ours, dict):
            return None
        if ours.get("version") != CLEANED_VERSION:
            raise UnreadableFile(
                self.path,
                f"is a cleaned dataset of version {quoted(ours.get('version'))}, "
                f"and this weightport reads version {CLEANED_VERSION}",
                "Upgrade weightport.",
            )
        return str(ours.get("images", "."))

    def _categories(self) -> dict[int | str, Entry]:
        categories: dict[int | str, Entry] = {}
        listed = self._list("categories") or [
            {"id": key} for key in {_key(entry.get("category_id", 1)) for entry in self.entries}
        ]
        unnamed = any(not str(entry.get("name") or "").strip() for entry in self._list("categories"))
        used = set(map(_key, self._column("category_id"))) if unnamed else set()
        for entry in listed:
            if self._is_heading(entry, listed):
                continue
            if entry.get("id") is None:
                raise UnreadableFile(self.path, f"has a category without an id: {quoted(entry)}")
            key = _key(entry["id"])
            name = "" if entry.get("name") is None else str(entry["name"])
            if not name.strip():
                name = str(key)
                if key in used:
                    self.issues.append(Issue("unnamed-class", f"category {key} in {self.name}"))
            if categories.setdefault(key, entry | {"name": name})["name"] != name:
                raise UnreadableFile(
                    self.path, f"gives category id {key} to both {categories[key]['name']!r} and {name!r}"
                )
        return dict(sorted(categories.items(), key=lambda item: (isinstance(item[0], str), item[0])))

    def _is_heading(self, category: Entry, listed: list[Entry]) -> bool:
        """Roboflow lists the parent of all classes as one more class, often under the name of a real one."""
        return (
            category.get("id") == 0
            and category.get("supercategory") == "none"
            and any(other.get("supercategory") == category.get("name") for other in listed)
            and 0 not in map(_key, self._column("category_id"))
        )

    def _column(self, field: str) -> list[Any]:
        """Each annotation's value, or None."""
        return list(map(dict.get, self.entries, repeat(field)))

    def _rows_with(self, field: str) -> list[int]:
        return list(compress(range(len(self.entries)), self._column(field))) if field in self.fields else []

    def _look_up(self, field: str, table: dict[int | str, int]) -> np.ndarray:
        """-1 where the table lacks the entry's value."""
        values = self._column(field)
        if not set(map(type, values)) <= {int}:
            values = list(map(_key, values))
        return np.fromiter(map(table.get, values, repeat(-1)), np.int64, len(values))

    def _ids(self) -> np.ndarray:
        ids = self._column("id")
        if set(map(type, ids)) <= {int}:
            with suppress(OverflowError):
                return np.array(ids, np.int64)
        return object_column(
            Place(f"entry {n}") if own is None else _key(own) for n, own in enumerate(ids, 1)
        )

    def _masks(self) -> np.ndarray:
        if "segmentation" not in self.fields:
            return np.full(len(self.entries), None)
        # Popping frees each polygon's list as its array is made.
        return object_column(_mask(entry.pop("segmentation", None), self.base) for entry in self.entries)

    def _poses(self) -> np.ndarray:
        if self.fields.isdisjoint(("rot_mat", "trans_mat")):
            return np.full(len(self.entries), None)
        return object_column(read_pose(entry, self.base) for entry in self.entries)

    def _corners(self) -> np.ndarray:
        """Detectron2 states a box's notation in `bbox_mode`, and CVAT its angle among the attributes."""
        modes = np.ones(len(self.entries), np.int64)
        degrees = np.zeros(len(self.entries))
        for row, entry in enumerate(self.entries if self.fields & {"bbox_mode", "attributes"} else ()):
            try:
                modes[row], degrees[row] = _mode_and_angle(entry)
            except ValueError as error:
                self._leave_out("unreadable-object", row, str(error))
        numbers = self._boxes()
        boxes = CORNER_AND_SIZE.boxes(numbers, np.empty(0))
        for mode, notation in enumerate(_BOX_MODES.values()):
            if notation != CORNER_AND_SIZE and (rows := (modes == mode) & (self.image >= 0)).any():
                sizes = np.array([image.size for image in self.images], np.float64)[self.image[rows]]
                boxes[rows] = notation.boxes(numbers[rows], sizes)
                if rows.all():
                    self.images = tuple(replace(image, notation=notation) for image in self.images)
        for row in np.flatnonzero(degrees).tolist():
            boxes[row] = enclosed(boxes[row].tolist(), np.radians(degrees[row]))
            self._add_issue("rotated-box", row, "enclosed")
        return boxes

    def _report_partial_labels(self) -> None:
        """In LVIS, an image is labelled for only some of the classes."""
        fields = ("neg_category_ids", "not_exhaustive_category_ids")
        if any(image.get(name) for image in self._list("images") for name in fields):
            item = f"{self.name}: {' and '.join(fields)}; objects that were not labelled count as background"
            self.issues.append(Issue("unread-field", item, self.split))

    def _boxes(self) -> np.ndarray:
        written = [box or NO_BOX for box in self._column("bbox")]
        try:
            return np.array(written, np.float64).reshape(len(written), 4)
        except (ValueError, TypeError, OverflowError):
            boxes = np.full((len(written), 4), np.nan)
        for row, box in enumerate(written):
            try:
                if not isinstance(box, list | tuple) or len(box) != 4:
                    raise ValueError(f"its bbox is {quoted(box)}, not four numbers")
                boxes[row] = [np.nan if value is None else number(value) for value in box]
            except ValueError as error:
                self._leave_out("unreadable-object", row, str(error))
        return boxes

    def _crowd(self) -> np.ndarray:
        crowd = np.zeros(len(self.entries), bool)
        for field in ("iscrowd", "ignore"):
            for row in self._rows_with(field):
                try:
                    crowd[row] |= is_true(self.entries[row][field])
                except ValueError as error:
                    self._leave_out("unreadable-object", row, f"{field} {error}")
        return crowd

    def _areas(self) -> np.ndarray:
        try:
            areas = np.array(self._column("area"), np.float64).reshape(len(self.entries))
        except (ValueError, TypeError, OverflowError):
            return np.full(len(self.entries), np.nan)  # they are worked out when they are needed
        return np.where(np.isfinite(areas), areas, np.nan)

    def _keypoints(self, categories: dict[int | str, Entry]) -> tuple[Skeleton | None, np.ndarray]:
        """Categories with different keypoints share one skeleton, which holds all their names."""
        rows_by_category: dict[int | str, list[int]] = {}
        for row in self._rows_with("keypoints"):
            rows_by_category.setdefault(_key(self.entries[row].get("category_id")), []).append(row)
        skeletons = {
            key: self._skeleton(category, rows_by_category[key])
            for key, category in categories.items()
            if key in rows_by_category
        }
        skeleton = Skeleton.union(list(skeletons.values()))
        keypoints = np.zeros((len(self.entries), len(skeleton.names), 3))
        for key, own in skeletons.items():
            columns = np.array([skeleton.names.index(name) for name in own.names], np.int64)
            for row in rows_by_category[key]:
                if (points := self._points(row, len(columns))) is not None:
                    keypoints[row, columns] = points
        return skeleton if skeleton.names else None, keypoints

    def _skeleton(self, category: Entry, rows: list[int]) -> Skeleton:
        names = category.get("keypoints")
        if not isinstance(names, list) or not names:
            lengths = Counter(np.size(np.array(self.entries[row]["keypoints"], object)) for row in rows)
            return Skeleton.numbered(lengths.most_common(1)[0][0] // 3)
        names = [plain_name(str(name)) for name in names]
        if len(set(names)) < len(names):
            raise UnreadableFile(self.path, f"names a keypoint of {category['name']!r} twice")
        skeleton = Skeleton.named(names, _edges(category.get("skeleton"), len(names)))
        try:
            if "flip_idx" in category:
                skeleton = skeleton.with_flip(category["flip_idx"])
        except ValueError as error:
            self.issues.append(Issue("flip-order", f"{category['name']} in {self.name}: {error}"))
        if "sigmas" not in category:
            return skeleton
        sigmas = category["sigmas"]
        is_full = isinstance(sigmas, list) and len(sigmas) == len(names)
        if not (is_full and all(isinstance(s, int | float) and 0 < s < np.inf for s in sigmas)):
            raise UnreadableFile(self.path, f"needs {len(names)} positive `sigmas` for {category['name']!r}")
        return replace(skeleton, sigmas=tuple(sigmas))

    def _points(self, row: int, count: int) -> np.ndarray | None:
        entry = self.entries[row]
        try:
            points = np.array(entry["keypoints"], np.float64).ravel()
        except (ValueError, TypeError, OverflowError):
            self._add_issue("keypoint-count", row, "its keypoints are not a list of numbers")
            return None
        if len(points) != 3 * count:
            cause = f"{len(points)} numbers, where {count} keypoints take {3 * count}"
            self._add_issue("keypoint-count", row, cause)
            return None
        labelled, stated = np.count_nonzero(points[2::3]), entry.get("num_keypoints")
        if isinstance(stated, int) and stated != labelled:
            cause = f"num_keypoints is {stated}, and {labelled} are labelled"
            self._add_issue("stated-keypoint-count", row, cause)
        return np.where(points[2::3, None] == 0, 0.0, points.reshape(count, 3))

    def _leave_out_unknown(self, kind: IssueKind, field: str, found: np.ndarray) -> None:
        for row in np.flatnonzero(found < 0).tolist():
            self._leave_out(kind, row, f"its {field} is {quoted(self.entries[row].get(field))}")

    def _leave_out(self, kind: IssueKind, row: int, cause: str) -> None:
        if not self.unread[row]:
            self.unread[row] = True
            self._add_issue(kind, row, cause)

    def _add_issue(self, kind: IssueKind, row: int, cause: str) -> None:
        own = self.entries[row].get("id")
        place = f"entry {row + 1}" if own is None else f"annotation {own}"
        split = self.split
        if self.image[row] >= 0:
            image = self.images[self.image[row]]
            place, split = f"{image.name}, {place}", image.split
        self.issues.append(Issue(kind, f"{place} in {self.name}: {cause}", split))


def _mode_and_angle(entry: Entry) -> tuple[int, float]:
    """The number of its `bbox_mode`, and degrees. An angle that stands in `bbox` is taken out of it."""
    written, names = entry.get("bbox_mode"), list(_BOX_MODES)
    mode = 1 if written is None else _key(str(written).removeprefix("BoxMode."))
    if mode not in (*names, *range(len(names))):
        raise ValueError(f"its bbox_mode is {quoted(written)}, which Detectron2 does not have")
    mode = names.index(mode) if isinstance(mode, str) else mode
    box, attributes = entry.get("bbox"), entry.get("attributes")
    if names[mode] == "XYWHA_ABS" and isinstance(box, list) and len(box) == 5:
        return mode, number(box.pop())
    # With a mask, CVAT has already turned the shape, and the box is the mask's.
    is_turned = isinstance(attributes, dict) and not entry.get("segmentation")
    return mode, number(entry["attributes"].get("rotation") or 0) if is_turned else 0


def _key(value: Any) -> int | str:
    """7, 7.0 and "7" are one id."""
    if type(value) is int:
        return value
    text = str(value).strip().removesuffix(".0")
    return int(text) if text.isdecimal() and len(text) < 19 else text


def _edges(pairs: Any, count: int) -> list[tuple[int, int]]:
    """COCO counts them from 1, and some exporters from 0. They serve only for drawing."""
    try:
        edges = np.array(pairs or [], np.int64).reshape(-1, 2)
    except (ValueError, TypeError, OverflowError):
        return []
    edges -= int(edges.all())
    return [(a, b) for a, b in edges.tolist() if 0 <= a < count and 0 <= b < count]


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
