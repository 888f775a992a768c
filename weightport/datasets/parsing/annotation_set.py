"""`AnnotationSet`, which every format reader returns, and the `Collector` that builds one."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from weightport.datasets.dataset import Dataset, ImageRecord, Objects, object_column
from weightport.datasets.keypoints import Skeleton
from weightport.datasets.masks import Mask
from weightport.datasets.parsing.folder import Folder, base_name, stem
from weightport.datasets.parsing.text import plain_name
from weightport.images import UnreadableImage, upright_size

NO_BOX = (math.nan,) * 4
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
]
Point = tuple[float, float, float]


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


class _Row(NamedTuple):
    image: int
    name: str
    box: Sequence[float]
    id: int | str
    mask: Mask | None
    crowd: bool
    keypoints: Mapping[str, Point]


@dataclass
class Collector:
    """
    Attributes:
        classes, keypoint_names: those that the dataset declares, in its order. Others are added after them.
    """

    format: str
    name: str
    classes: list[str] = field(default_factory=list)
    keypoint_names: list[str] = field(default_factory=list)
    images: list[ImageRecord] = field(default_factory=list)
    issues: list[Issue] = field(default_factory=list)
    _rows: list[_Row] = field(default_factory=list)

    def add_image(self, image: ImageRecord) -> int:
        self.images.append(image)
        return len(self.images) - 1

    def add_object(
        self,
        image: int,
        name: str,
        box: Sequence[float],
        id: int | str,
        *,
        mask: Mask | None = None,
        crowd: bool = False,
        keypoints: Mapping[str, Point] | None = None,
    ) -> None:
        """`box` is x1, y1, x2, y2, or NO_BOX to take it from the mask."""
        if not name.strip():
            raise KeyError("class")
        points = {plain_name(own): point for own, point in (keypoints or {}).items()}
        self._rows.append(_Row(image, name, box, id, mask, crowd, points))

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

    def find_images(self, listed_in: str, folder: Folder) -> None:
        """For one file that lists them all."""
        names, splits = [image.name for image in self.images], [image.split for image in self.images]
        found = folder.find_by_split(names, splits, listed_in)
        self.images = [
            replace(image, path=path) for image, path in zip(self.images, found.paths, strict=True)
        ]

    def pair_images(self, stems: Sequence[str], place: str, folder: Folder) -> None:
        """For files that describe an image each: the image of the same stem, else the one that they name.

        The name inside goes stale when both files are renamed.
        """
        by_stem = folder.find(stems, place).paths
        names = [image.name for image in self.images]
        agree = all(stem(base_name(name)) == stem(own) for name, own in zip(names, stems, strict=True))
        by_name = by_stem if agree and all(by_stem) else folder.find(names, place).paths
        for n, (image, own, named) in enumerate(zip(self.images, by_stem, by_name, strict=True)):
            if own and named and stem(base_name(own)) != stem(base_name(named)):
                item = f"{image.source} names {image.name}, and was taken to describe {base_name(own)}"
                self.issues.append(Issue("two-images", item, image.split))
            self.images[n] = replace(image, name=base_name(own) or image.name, path=own or named)

    def finish(self, *, first_class_id: int = 1, as_written: bool = False) -> AnnotationSet:
        """`as_written` says that the numbers are still in the images' notation."""
        rows = sorted(self._rows, key=lambda row: row.image)
        spellings = [*self.classes, *in_order({row.name for row in rows} - set(self.classes))]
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
            image=np.array([row.image for row in rows], np.int64),
            labels=np.array([labels[row.name] for row in rows], np.int64),
            boxes=np.array([row.box for row in rows], np.float64).reshape(-1, 4),
            crowd=np.array([row.crowd for row in rows], bool),
            areas=np.full(len(rows), np.nan),
            ids=object_column(row.id for row in rows),
            masks=object_column(row.mask for row in rows),
            mask_boxes=np.full((len(rows), 4), np.nan),
            keypoints=keypoints,
            poses=np.full(len(rows), None),
        )
        if as_written and self.images:
            objects = _in_pixels(objects, self.images)
        skeleton = Skeleton.named(names) if names else None
        dataset = Dataset(tuple(self.images), objects, tuple(own_ids), tuple(own_ids.values()), skeleton)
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


def _in_pixels(objects: Objects, images: Sequence[ImageRecord]) -> Objects:
    notation = images[0].notation
    if not notation.normalised:
        return replace(objects, boxes=notation.boxes(objects.boxes, np.empty(0)))
    sizes = np.array([_scale(image) for image in images], np.float64)[objects.image]
    masks = (
        tuple(part * np.resize(size, len(part)) for part in mask) if isinstance(mask, tuple) else mask
        for mask, size in zip(objects.masks, sizes, strict=True)
    )
    keypoints = objects.keypoints.copy()
    keypoints[:, :, :2] *= sizes[:, None]
    boxes = notation.boxes(objects.boxes, sizes)
    return replace(objects, boxes=boxes, masks=object_column(masks), keypoints=keypoints)


def _scale(image: ImageRecord) -> tuple[int, int]:
    try:
        return upright_size(image.path)
    except UnreadableImage:  # the checks report it; meanwhile its labels need some frame
        return _NOMINAL_SIZE
