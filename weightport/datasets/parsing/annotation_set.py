"""`AnnotationSet`, which every format reader returns, and the `Collector` that builds one."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from weightport.datasets.dataset import Dataset, ImageRecord, Objects, Place, object_column
from weightport.datasets.geometry import rescaled
from weightport.datasets.keypoints import Skeleton
from weightport.datasets.masks import Mask
from weightport.datasets.notations import Notation
from weightport.datasets.parsing.folder import Folder, base_name, file_stem, stem
from weightport.datasets.parsing.text import plain_name
from weightport.images import UnreadableImage, upright_size

NO_BOX = (math.nan,) * 4
# Flags and attributes by which tools mark a region that is neither learnt nor scored.
CROWD_FLAGS = ("iscrowd", "is_crowd", "crowd", "ignore")
# For formats in which `crowd` may be a user's word for another thing.
COCO_CROWD_FLAGS = ("iscrowd", "ignore")
UNNAMED_CLASS = "object"
_NOMINAL_SIZE = (1000, 1000)

IssueKind = Literal[
    "unreadable-file",
    "unreadable-object",
    "no-area",
    "unknown-image",
    "unknown-class",
    "repeated-image-id",
    "repeated-class",
    "unnamed-class",
    "blank-class-line",
    "keypoint-count",
    "stated-keypoint-count",
    "flip-order",
    "absent-split",
    "absent-file",
    "two-images",
    "class-attribute",
    "no-class-column",
    "rotated-box",
    "duplicate-key",
    "difficult",
    "unread-field",
    "mask-meaning",
]


class Issue(NamedTuple):
    """Something amiss that only the reader can see. `split` is None where it concerns them all."""

    kind: IssueKind
    item: str
    split: str | None = None


@dataclass(frozen=True)
class AnnotationSet:
    """One annotation file, or one folder of files that each describe an image, as annotated."""

    format: str
    name: str
    dataset: Dataset
    issues: tuple[Issue, ...] = ()


@dataclass(slots=True)
class Shape:
    """An object as its file has it, or a part of one.

    Attributes:
        place: in the file, such as "line 3".
        box: x1, y1, x2, y2; None to take it from the mask.
        group: shapes of one label and group are parts of one object.
        is_rotated: `box` is the upright one around the box that was drawn.
    """

    label: str
    place: str
    box: Sequence[float] | None = None
    mask: Mask | None = None
    keypoints: dict[str, tuple[float, float, float]] = field(default_factory=dict)
    crowd: bool = False
    group: Hashable = None
    is_rotated: bool = False


class Collector:
    """For the annotation file, or the folder of them, at `path`.

    Attributes:
        split: the one that the path tells of.
        classes, keypoint_names: those that the dataset declares, in its order. Others are added after them.
    """

    def __init__(self, format: str, path: str, folder: Folder) -> None:
        self.format, self.path, self.folder = format, path, folder
        self.name, self.split = folder.relative(path), folder.split_of(path)
        self.classes: list[str] = []
        self.keypoint_names: list[str] = []
        self.images: list[ImageRecord] = []
        self.issues: list[Issue] = []
        self._objects: list[tuple[int, Shape]] = []

    def add_image(self, image: ImageRecord) -> int:
        self.images.append(image)
        return len(self.images) - 1

    def add_object(self, image: int, shape: Shape) -> None:
        if not shape.label.strip():
            raise KeyError("class")
        shape.keypoints = {plain_name(name): point for name, point in shape.keypoints.items()}
        self._objects.append((image, shape))
        if shape.is_rotated:
            self.add_issue("rotated-box", image, shape.place, "enclosed")

    def add_issue(self, kind: IssueKind, image: int, place: str, cause: str) -> None:
        record = self.images[image]
        self.issues.append(Issue(kind, f"{record.name}, {place} in {record.source}: {cause}", record.split))

    @contextmanager
    def parsing(self, image: int, place: str) -> Iterator[None]:
        """An object that cannot be read inside this block becomes an issue, and the next is still read."""
        try:
            yield
        except KeyError as error:
            self.add_issue("unreadable-object", image, place, f"it has no {error.args[0]}")
        except ValueError as error:
            self.add_issue("unreadable-object", image, place, str(error))
        except (TypeError, AttributeError, IndexError, OverflowError):
            self.add_issue("unreadable-object", image, place, f"it is not laid out as {self.format} has it")

    def find_images(self) -> None:
        """For one file that lists them all."""
        names, splits = [image.name for image in self.images], [image.split for image in self.images]
        paths = self.folder.find_by_split(names, splits, self.path).paths
        self.images = [replace(image, path=path) for image, path in zip(self.images, paths, strict=True)]

    def pair_images(self) -> None:
        """For files that describe an image each: the image of the same stem, else the one that they name.

        The name inside goes stale when both files are renamed.
        """
        stems = [file_stem(image.source) for image in self.images]
        by_stem = self.folder.find(stems, self.path).paths
        names = [image.name for image in self.images]
        agree = all(stem(base_name(name)) == stem(own) for name, own in zip(names, stems, strict=True))
        by_name = by_stem if agree and all(by_stem) else self.folder.find(names, self.path).paths
        for n, (image, own, named) in enumerate(zip(self.images, by_stem, by_name, strict=True)):
            if own and named and stem(base_name(own)) != stem(base_name(named)):
                item = f"{image.source} names {image.name}, and was taken to describe {base_name(own)}"
                self.issues.append(Issue("two-images", item, image.split))
            self.images[n] = replace(image, name=base_name(own) or image.name, path=own or named)

    def finish(self, *, first_class_id: int = 1, as_written: bool = False) -> AnnotationSet:
        """`as_written` says that the numbers are still in the images' notation."""
        self._objects.sort(key=lambda pair: pair[0])
        rows = [shape for _, shape in self._objects]
        spellings = [*self.classes, *in_order({row.label for row in rows} - set(self.classes))]
        own_ids, repeated = distinct_classes(enumerate(spellings, first_class_id), self.name)
        position = {name: label for label, name in enumerate(own_ids)}
        labels = {spelling: position[plain_name(spelling)] for spelling in spellings}
        placed = (name for row in rows for name in row.keypoints)
        names = list(dict.fromkeys([*map(plain_name, self.keypoint_names), *placed]))
        columns = {name: k for k, name in enumerate(names)}
        keypoints = np.zeros((len(rows), len(names), 3))
        for n, row in enumerate(rows):
            for name, point in row.keypoints.items():
                keypoints[n, columns[name]] = point if point[2] else 0
        objects = Objects(
            image=np.array([image for image, _ in self._objects], np.int64),
            labels=np.array([labels[row.label] for row in rows], np.int64),
            boxes=np.array([row.box or NO_BOX for row in rows], np.float64).reshape(-1, 4),
            crowd=np.array([row.crowd for row in rows], bool),
            areas=np.full(len(rows), np.nan),
            ids=object_column(Place(row.place) for row in rows),
            masks=object_column(row.mask for row in rows),
            mask_boxes=np.full((len(rows), 4), np.nan),
            keypoints=keypoints,
            poses=np.full(len(rows), None),
        )
        skeleton = Skeleton.named(names) if names else None
        dataset = Dataset(tuple(self.images), objects, tuple(own_ids), tuple(own_ids.values()), skeleton)
        if as_written and self.images:
            dataset = _in_pixels(dataset)
        return AnnotationSet(self.format, self.name, dataset, (*self.issues, *repeated))


def distinct_classes(
    listed: Iterable[tuple[int | str, str]], source: str
) -> tuple[dict[str, int | str], list[Issue]]:
    """From (id, name) pairs, the id of each name. Spaces around a name make no other class."""
    first: dict[str, tuple[int | str, str]] = {}
    issues = []
    for own, spelling in listed:
        earlier_id, earlier = first.setdefault(plain_name(spelling), (own, spelling))
        if earlier_id != own:
            issues.append(Issue("repeated-class", f"{earlier!r} and {spelling!r} in {source}"))
    return {name: own for name, (own, _) in first.items()}, issues


def in_order(names: Iterable[str]) -> list[str]:
    """Alphabetical, after any that are numbers."""
    return sorted(names, key=lambda name: (len(name) if name.isdecimal() else math.inf, name.strip(), name))


def _in_pixels(dataset: Dataset) -> Dataset:
    order, normalised = dataset.images[0].notation
    if normalised:
        sizes = np.array([_scale(image) for image in dataset.images], np.float64)
        dataset = rescaled(dataset, np.arange(len(dataset.objects)), sizes[dataset.objects.image])
    return dataset.with_columns(boxes=Notation(order).boxes(dataset.objects.boxes, np.empty(0)))


def _scale(image: ImageRecord) -> tuple[int, int]:
    try:
        return upright_size(image.path)
    except UnreadableImage:  # the checks report it; meanwhile its labels need some frame
        return _NOMINAL_SIZE
