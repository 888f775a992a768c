"""The rule that a whole file writes its boxes in the wrong notation, such as xyxy for xywh."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from weightport.datasets.dataset import Dataset, Objects
from weightport.datasets.geometry import (
    SLACK,
    clipped,
    has_area,
    overhangs,
    overlap,
    rescaled,
    rows_by_file,
    sides,
    with_boxes,
)
from weightport.datasets.notations import NOTATIONS, Notation
from weightport.datasets.rules.faults import Fault, spelt
from weightport.model.findings import rule


@rule("box-convention")
def box_convention(dataset: Dataset) -> Iterator[Fault]:
    """A whole file writes its boxes in another convention than its format says.

    Typical cases are corners where COCO wants width and height, numbers from 0 to 1 where pixels are wanted,
    and pixels in YOLO files. The rule fires when many boxes make no sense as written, and all of them do in
    another reading: they have an area, lie in their image, and match their masks and stated areas. `--fix`
    converts them if just one reading fits. Wrong boxes that stay inside their images, without masks or areas
    to hold them against, cannot be detected: look at the pictures of `--report`.
    """
    for file, rows in rows_by_file(dataset):
        sizes = dataset.sizes[dataset.objects.image[rows]]
        known = np.isfinite(dataset.objects.boxes[rows]).all(axis=1) & ~np.isnan(sizes[:, 0])
        rows, sizes = rows[known], sizes[known]
        if not len(rows):
            continue
        objects = dataset.objects[rows]
        stated = dataset.images[objects.image[0]].notation
        numbers = stated.numbers(objects.boxes, sizes)
        notations = _better_notations(objects, numbers, sizes, stated)
        if not notations:
            continue
        message = f"The boxes in {file} should be {stated}, but they are {' or '.join(map(str, notations))}."
        details = [f"written as {spelt(written)}" for written in numbers.tolist()]
        report = partial(Fault, "box-convention", "error", message, objects=rows, details=details)
        if len(notations) > 1:
            yield report("Several readings fit, so correct the script that wrote the file.", halts=True)
        else:
            mend = partial(_converted, rows=rows, boxes=notations[0].boxes(numbers, sizes))
            yield report("check-data --fix converts them.", mend=mend, change=f"read as {notations[0]}")


def _better_notations(
    objects: Objects, numbers: np.ndarray, sizes: np.ndarray, stated: Notation
) -> list[Notation]:
    misfits = np.count_nonzero(~_sensible(objects.boxes, objects, sizes))
    by_area = _matches_areas(objects.boxes, objects)
    outvoted = misfits >= min(len(objects), max(2, len(objects) / 2)) or misfits >= max(5, len(objects) / 10)
    if not outvoted and (by_area or len(objects) < 2):
        return []
    fitting = {
        notation: boxes
        for notation in NOTATIONS
        if notation != stated
        and (len(objects) > 1 or notation.normalised != stated.normalised)
        and _sensible(boxes := notation.boxes(numbers, sizes), objects, sizes).mean() >= 0.98
    }
    confirmed = (
        [] if by_area else [notation for notation, boxes in fitting.items() if _matches_areas(boxes, objects)]
    )
    return confirmed or (list(fitting) if outvoted else [])


def _sensible(boxes: np.ndarray, objects: Objects, sizes: np.ndarray) -> np.ndarray:
    extents = objects.mask_boxes
    # Masks that are themselves normalised are compared in pixels.
    extents = np.where((extents <= SLACK).all(), extents * np.tile(sizes, 2), extents)
    matches = np.isnan(extents[:, 0]) | (overlap(boxes, clipped(extents, sizes)) > 0.5)
    return has_area(boxes) & ~overhangs(boxes, sizes) & (boxes.max(axis=1) > SLACK) & matches


def _matches_areas(boxes: np.ndarray, objects: Objects) -> bool:
    """Without masks, COCO's `area` is the box's. Where there are none to compare, nothing speaks against."""
    stated = ~objects.has_mask & (objects.areas > 0)
    if not stated.any():
        return True
    return bool(np.isclose(sides(boxes[stated]).prod(axis=1), objects.areas[stated], rtol=0.02).mean() > 0.9)


def _converted(dataset: Dataset, rows: np.ndarray, boxes: np.ndarray) -> Dataset:
    """Polygons and keypoints in the same wrong units as the boxes are converted with them."""
    objects, sizes = dataset.objects[rows], dataset.sizes[dataset.objects.image[rows]]
    others = np.concatenate(
        [objects.mask_boxes[objects.has_mask].ravel(), objects.keypoints[:, :, :2].ravel()]
    )
    normalised = dataset.images[objects.image[0]].notation.normalised
    if len(others) and others.max() <= SLACK:
        dataset = rescaled(dataset, rows, sizes)
    elif len(others) and normalised and others.max() > 2 * sizes.max():
        dataset = rescaled(dataset, rows, 1 / sizes)
    return with_boxes(dataset, rows, boxes)
