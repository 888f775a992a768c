"""Arithmetic on columns of boxes, (N, 4) as x1, y1, x2, y2."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from weightport.datasets.dataset import Dataset

TrainingSize = int | Literal["native"]  # the short side; "native" in tiles
# Pixels by which a label may overhang its image: rounding, and tools that count from 1.
SLACK = 1.5
_SHORT_SIDE, _LONG_SIDE = 800, 1333  # the usual limits, which grow together


def sides(boxes: np.ndarray) -> np.ndarray:
    """(N, 2) width and height."""
    return boxes[:, 2:] - boxes[:, :2]


def has_area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])


def overhangs(boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """False where the image's size is NaN."""
    beyond = np.maximum(-boxes[:, :2], boxes[:, 2:] - sizes)
    return np.maximum(beyond[:, 0], beyond[:, 1]) > SLACK


def clipped(boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(sizes[:, :1]), boxes, np.clip(boxes, 0, np.tile(sizes, 2)))


def overlap(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Intersection over union, row by row; 0 where either has no area."""
    shared = (np.minimum(a[:, 2:], b[:, 2:]) - np.maximum(a[:, :2], b[:, :2])).clip(min=0).prod(axis=1)
    return np.where(shared > 0, shared / (sides(a).prod(axis=1) + sides(b).prod(axis=1) - shared), 0.0)


def extents_by_image(dataset: Dataset) -> np.ndarray:
    """(images, 2) the largest x and y that each image's boxes and polygons reach; NaN without any."""
    objects = dataset.objects
    corners = objects.boxes[:, 2:].copy()
    for row in np.flatnonzero(np.isnan(corners[:, 0])):
        if isinstance(mask := objects.masks[row], tuple):
            corners[row] = [max(part[axis::2].max(initial=0) for part in mask) for axis in (0, 1)]
    reach = np.full((len(dataset), 2), np.nan)
    images, starts = np.unique(objects.image, return_index=True)
    if len(images):
        reach[images] = np.fmax.reduceat(np.where(np.isfinite(corners), corners, np.nan), starts)
    return reach


def rescaled(dataset: Dataset, rows: np.ndarray, factors: np.ndarray) -> Dataset:
    """With the boxes, polygons and keypoints of `rows` multiplied by (len(rows), 2) `factors`."""
    objects = dataset.objects[np.arange(len(dataset.objects))]
    objects.boxes[rows] *= np.tile(factors, 2)
    objects.mask_boxes[rows] *= np.tile(factors, 2)
    objects.areas[rows] = np.nan
    objects.keypoints[rows, :, :2] *= factors[:, None]
    masked = dataset.objects.has_mask[rows]
    for row, factor in zip(rows[masked], factors[masked], strict=True):
        if isinstance(mask := objects.masks[row], tuple):
            objects.masks[row] = tuple(part * np.resize(factor, len(part)) for part in mask)
    return replace(dataset, objects=objects)


def with_boxes(dataset: Dataset, rows: np.ndarray, boxes: np.ndarray) -> Dataset:
    """The stated area of an object without a mask goes with its old box."""
    stale = rows[~dataset.objects.has_mask[rows]]
    return dataset.with_values("boxes", rows, boxes).with_values("areas", stale, np.nan)


def rows_by_file(dataset: Dataset) -> Iterator[tuple[str, np.ndarray]]:
    """The objects of each annotation file, or of each folder where every image has a file of its own."""
    listed = Counter(image.source for image in dataset.images)
    together = {
        source: source if count > 2 or len(listed) <= 3 else os.path.dirname(source) or "."
        for source, count in listed.items()
    }
    names = list(dict.fromkeys(together.values()))
    number = {name: n for n, name in enumerate(names)}
    group = np.array([number[together[image.source]] for image in dataset.images], np.int64)
    of_object = group[dataset.objects.image]
    order = np.argsort(of_object, kind="stable")
    found, starts = np.unique(of_object[order], return_index=True)
    for n, rows in zip(found, np.split(order, starts[1:]), strict=False):
        yield names[n], rows


def sides_in_training(dataset: Dataset, image_size: TrainingSize) -> np.ndarray:
    """(N, 2) each box's width and height, once its image is resized to a short side of `image_size`."""
    if image_size == "native":
        return sides(dataset.objects.boxes)
    longest = _LONG_SIDE * max(1, image_size / _SHORT_SIDE)
    scales = np.minimum(image_size / dataset.sizes.min(axis=1), longest / dataset.sizes.max(axis=1))
    return sides(dataset.objects.boxes) * scales[dataset.objects.image, None]
