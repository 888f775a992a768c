"""`Dataset`: images and their objects, whatever format they were read from.

Coordinates are in pixels of the image as `ImageRecord.open` gives it. They are continuous: (0, 0) is the
top left corner of the first pixel, and a box around the whole image is (0, 0, width, height).
"""

import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
from PIL import Image

from weightport.datasets.keypoints import Skeleton
from weightport.datasets.masks import Patch, decode_mask, decode_patch
from weightport.datasets.notations import CORNERS, Notation
from weightport.images import open_image
from weightport.model.conventions import UNSTATED_RANGE, Conventions
from weightport.pixels import read_pixels

UNSPLIT = "all"  # the split of images that the dataset assigns to none


@dataclass(frozen=True, slots=True)
class ImageRecord:
    """One image of a dataset: where it is, its size and its split.

    Attributes:
        name: as the annotations spell it.
        path: where the file was found; empty if it was not.
        width, height: 0 until the file is probed, where the annotations state none.
        id: the dataset's own; None where the format has none.
        source: the annotation file that lists it, relative to the dataset.
        upright: whether the labels refer to the image after its EXIF rotation.
        notation: how the annotation file is meant to write a box.
        shown_range: the values that are drawn as black and white, if it has more than 8 bits.
    """

    name: str
    path: str = ""
    width: int = 0
    height: int = 0
    id: int | str | None = None
    source: str = ""
    split: str = UNSPLIT
    upright: bool = True
    notation: Notation = CORNERS
    shown_range: tuple[float, float] = UNSTATED_RANGE

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def identity(self) -> object:
        """Equal for records of one file. A file that was not found is known by its name and split."""
        return self.path or (self.name, self.split)

    def open(self, side: int = 0) -> Image.Image:
        """8-bit RGB to look at, in the frame of the labels. With `side`, shrunk as `as_picture` does it."""
        return open_image(self.path, upright=self.upright, intensity_range=self.shown_range, side=side)

    def pixels(self, conventions: Conventions) -> np.ndarray:
        """(height, width, bands) from 0 to 255 for a network, in the frame of the labels."""
        return read_pixels(self.path, conventions, upright=self.upright)


@dataclass(frozen=True, eq=False)
class Objects:
    """N annotations as columns, so that checking a million takes seconds. Index it like an array.

    Attributes:
        image: (N,) int64 into `Dataset.images`, ascending.
        labels: (N,) int64 into `Dataset.classes`.
        boxes: (N, 4) float64 x1, y1, x2, y2.
        crowd: (N,) bool; regions that are neither learnt nor scored.
        areas: (N,) float64 as stated; NaN where not.
        ids: (N,) int64 or objects: the dataset's own id, else the place in its file, such as "line 3".
        masks: (N,) objects: a `masks.Mask`, or None.
        mask_boxes: (N, 4) around each mask; NaN without one, and until the checks have measured it.
        keypoints: (N, K, 3) float64 x, y and 0 (unlabelled), 1 (hidden) or 2 (visible). K may be 0.
        poses: (N,) objects: a `Pose`, a `BrokenPose`, or None.
    """

    image: np.ndarray
    labels: np.ndarray
    boxes: np.ndarray
    crowd: np.ndarray
    areas: np.ndarray
    ids: np.ndarray
    masks: np.ndarray
    mask_boxes: np.ndarray
    keypoints: np.ndarray
    poses: np.ndarray

    def __len__(self) -> int:
        return len(self.image)

    def __getitem__(self, rows: slice | np.ndarray) -> "Objects":
        return Objects(*(getattr(self, column.name)[rows] for column in fields(self)))

    @cached_property
    def has_mask(self) -> np.ndarray:
        return _present(self.masks)

    @cached_property
    def has_pose(self) -> np.ndarray:
        return _present(self.poses)

    @property
    def has_keypoints(self) -> np.ndarray:
        return np.count_nonzero(self.keypoints[:, :, 2], axis=1) > 0


@dataclass(frozen=True, eq=False)
class Dataset:
    """Images and their objects. One split of a dataset is a Dataset too, with the same classes.

    Attributes:
        class_ids: the dataset's own id of each class.
        skeleton: None without keypoints.
    """

    images: tuple[ImageRecord, ...]
    objects: Objects
    classes: tuple[str, ...]
    class_ids: tuple[int | str, ...]
    skeleton: Skeleton | None = None

    def __len__(self) -> int:
        return len(self.images)

    @cached_property
    def split_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(image.split for image in self.images))

    @cached_property
    def sizes(self) -> np.ndarray:
        """(images, 2) width and height; NaN where unknown."""
        sizes = np.array([[i.width for i in self.images], [i.height for i in self.images]], np.float64).T
        sizes[(sizes <= 0).any(axis=1)] = np.nan
        return sizes

    @property
    def tasks(self) -> tuple[str, ...]:
        """What the annotations can teach, among box, mask, keypoint and mesh."""
        objects = self.objects
        labelled = {"mask": objects.has_mask, "keypoint": objects.has_keypoints, "mesh": objects.has_pose}
        return ("box", *(task for task, has in labelled.items() if (has & ~objects.crowd).any()))

    @property
    def class_counts(self) -> np.ndarray:
        return self.count_classes(slice(None))

    def count_classes(self, rows: slice | np.ndarray) -> np.ndarray:
        """(classes,) how many of these objects each has."""
        return np.bincount(self.objects.labels[rows], minlength=len(self.classes))

    def in_split(self, name: str) -> np.ndarray:
        """(N,) whether each object is."""
        return np.array([image.split == name for image in self.images], bool)[self.objects.image]

    def rows_of(self, image: int) -> slice:
        start, stop = np.searchsorted(self.objects.image, [image, image + 1])
        return slice(int(start), int(stop))

    def objects_of(self, image: int) -> Objects:
        return self.objects[self.rows_of(image)]

    def masks_of(self, image: int) -> np.ndarray:
        """(n, height, width) bool, a plane for each of `objects_of(image)`; empty for one without a mask."""
        record, masks = self.images[image], self.objects.masks[self.rows_of(image)]
        planes = np.zeros((len(masks), record.height, record.width), bool)
        for plane, mask in zip(planes, masks, strict=True):
            if mask is not None:
                plane[:] = decode_mask(mask, record.width, record.height)
        return planes

    def patches_of(self, image: int) -> Iterator[Patch]:
        """The same masks, one at a time and each only around its object."""
        return (
            decode_patch(mask, *self.images[image].size) for mask in self.objects.masks[self.rows_of(image)]
        )

    def split(self, *names: str) -> "Dataset":
        return self.with_images([i for i, image in enumerate(self.images) if image.split in names])

    def distinct(self) -> "Dataset":
        """An image that two splits list is only in the first."""
        first: dict[object, str] = {}
        return self.with_images(
            [n for n, i in enumerate(self.images) if first.setdefault(i.identity, i.split) == i.split]
        )

    def with_images(self, chosen: Sequence[int] | np.ndarray) -> "Dataset":
        """Only these images, in the dataset's order, with their objects."""
        keep = np.zeros(len(self), bool)
        keep[np.asarray(chosen, np.int64)] = True
        if keep.all():
            return self
        kept = self.with_objects(keep[self.objects.image])
        renumbered = kept.with_columns(image=(np.cumsum(keep) - 1)[kept.objects.image])
        return replace(renumbered, images=tuple(self.images[i] for i in np.flatnonzero(keep)))

    def with_objects(self, rows: np.ndarray) -> "Dataset":
        return replace(self, objects=self.objects[rows])

    def with_columns(self, **columns: np.ndarray) -> "Dataset":
        return replace(self, objects=replace(self.objects, **columns))

    def with_values(self, column: str, rows: np.ndarray, values: Any) -> "Dataset":
        """A copy in which these rows of one column of `objects` are changed."""
        changed = getattr(self.objects, column).copy()
        changed[rows] = values
        return self.with_columns(**{column: changed})

    def with_classes(self, names: Sequence[str]) -> "Dataset":
        """Relabelled so that `names` are the first classes. Its own other classes follow them."""
        classes = tuple(dict.fromkeys((*names, *self.classes)))
        own_ids = dict(zip(self.classes, self.class_ids, strict=True))
        unused = max((own for own in self.class_ids if isinstance(own, int)), default=0) + 1
        class_ids = tuple(own_ids.get(name, unused + label) for label, name in enumerate(classes))
        labels = np.array([classes.index(name) for name in self.classes], np.int64)[self.objects.labels]
        return replace(self.with_columns(labels=labels), classes=classes, class_ids=class_ids)

    def with_skeleton(self, skeleton: Skeleton) -> "Dataset":
        """With its keypoints in the order of a skeleton that has all their names, and perhaps more."""
        keypoints = np.zeros((len(self.objects), len(skeleton.names), 3))
        if self.skeleton:
            keypoints[:, list(map(skeleton.names.index, self.skeleton.names))] = self.objects.keypoints
        return replace(self.with_columns(keypoints=keypoints), skeleton=skeleton)

    def place_of(self, row: int) -> str:
        own = self.objects.ids[row]
        return own if isinstance(own, Place) else f"annotation {own}"

    def describe_object(self, row: int) -> str:
        """In the user's own terms: `cat.jpg, annotation 12 (dog) in train.json`."""
        image, name = self.images[self.objects.image[row]], self.classes[self.objects.labels[row]]
        return f"{image.name}, {self.place_of(row)} ({name}) in {image.source}"

    def describe_image(self, index: int) -> str:
        image = self.images[index]
        return f"{image.name} in {image.source}" if image.source else image.name


class Place(str):
    """Where an annotation without an id stands in its file, such as "line 3"."""

    __slots__ = ()


def _present(column: np.ndarray) -> np.ndarray:
    return np.fromiter(map(operator.is_not, column.tolist(), repeat(None)), bool, len(column))


def object_column(values: Iterable[Any]) -> np.ndarray:
    """A (N,) array of Python objects, even where they are sequences."""
    return np.fromiter(values, object)


def joined(parts: Sequence[Dataset], classes: Sequence[str]) -> Dataset:
    """Classes and keypoints are matched by name, since ids can differ from file to file."""
    if len(parts) == 1 and parts[0].classes == tuple(classes):
        return parts[0]
    own_ids: dict[str, int | str] = {}
    for part in parts:
        for name, own in zip(part.classes, part.class_ids, strict=True):
            own_ids.setdefault(name, own)
    class_ids = tuple(own_ids.get(name, -1) for name in classes)
    if len(own_ids) < len(classes) or len(set(class_ids)) < len(classes):
        class_ids = parts[0].with_classes(classes).class_ids

    skeleton = Skeleton.union([part.skeleton for part in parts if part.skeleton])
    position = {name: label for label, name in enumerate(classes)}
    tables, first_image = [], 0
    for part in parts:
        objects = part.with_skeleton(skeleton).objects
        labels = np.array([position[name] for name in part.classes], np.int64)[objects.labels]
        tables.append(replace(objects, image=objects.image + first_image, labels=labels))
        first_image += len(part)
    columns = (np.concatenate([getattr(one, column.name) for one in tables]) for column in fields(Objects))
    images = tuple(image for part in parts for image in part.images)
    return Dataset(images, Objects(*columns), tuple(classes), class_ids, skeleton if skeleton.names else None)
