"""Rules on boxes."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from weightport.datasets.dataset import Dataset, Objects
from weightport.datasets.faults import Fault, counted, object_fault, spelt
from weightport.datasets.geometry import (
    SLACK,
    clipped,
    has_area,
    overhangs,
    overlap,
    rescaled,
    rows_by_file,
    sides,
)
from weightport.datasets.notations import NOTATIONS, Notation
from weightport.model.findings import Severity, rule

# The usual smallest anchors are 32 pixels, and below an overlap of 0.3 an anchor counts as background.
_SMALLEST_ANCHOR, _BACKGROUND_OVERLAP = 32, 0.3
_LONG_OVER_SHORT = 1333 / 800
_MANY_TINY = 1 / 3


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
        readings = _better_readings(objects, numbers, sizes, stated)
        if not readings:
            continue
        report = partial(
            object_fault,
            dataset,
            "box-convention",
            "error",
            rows,
            f"The boxes in {file} should be {stated}, but they are {' or '.join(map(str, readings))}.",
            details=[f"written as {spelt(written)}" for written in numbers.tolist()],
        )
        if len(readings) > 1:
            yield report("Several readings fit, so correct the script that wrote the file.", halts=True)
        else:
            yield report(
                "check-data --fix converts them.",
                mend=partial(_converted, rows=rows, boxes=readings[0].boxes(numbers, sizes)),
                change=f"read as {readings[0]}",
            )


@rule("missing-box")
def missing_box(dataset: Dataset) -> Iterator[Fault]:
    """An object has neither a box nor a mask to take one from, as when only points were placed.

    A detector finds a box first and keypoints inside it, and the extent of the points is not the extent of
    the object. Such objects are dropped. It is an error when they are most of the dataset.
    """
    objects = dataset.objects
    rows = np.flatnonzero(np.isnan(objects.boxes).all(axis=1))
    if not len(rows):
        return
    most = len(rows) > len(objects) / 2
    points = np.count_nonzero(objects.keypoints[rows, :, 2], axis=1)
    message = f"{len(rows):,} of {counted(len(objects), 'object')} {'has' if len(rows) == 1 else 'have'} "
    message += "points only and no box" if points.all() else "no box"
    yield object_fault(
        dataset,
        "missing-box",
        "error" if most else "warning",
        rows,
        message
        + (", so a detector cannot be trained on this dataset." if most else ", and will be dropped."),
        "Draw a box around each object, and group it with the object's points if it has any.",
        details=[counted(count, "point") if count else "no usable box or mask" for count in points.tolist()],
        drop=not most,
        halts=most,
    )


@rule("degenerate-box")
def degenerate_box(dataset: Dataset) -> Iterator[Fault]:
    """A box has no area, has its corners the wrong way round, or holds NaN or infinity.

    Box regression takes the logarithm of width and height, so one such box makes the loss NaN. It is dropped.
    In Pascal VOC, equal corners count as no area: they are a click without a drag.
    """
    boxes = dataset.objects.boxes
    finite = np.isfinite(boxes).all(axis=1)
    # Training computes in float32, where a sliver can vanish.
    inverted, flat = finite & (sides(boxes) < 0).any(axis=1), finite & (sides(boxes) < 1e-3).any(axis=1)
    causes = {
        "has/have a coordinate that is not finite": ~finite,
        "has/have a negative width or height (inverted corners)": inverted,
        "has/have zero width or height": flat & ~inverted,
    }
    for cause, found in causes.items():
        if found.any():
            verb, rest = cause.split(" ", 1)
            message = f"{counted(found.sum(), 'box', verb)} {rest}, and will be dropped."
            remedy = "Delete them or draw them again. check-data --fix writes a copy without them."
            yield object_fault(
                dataset, "degenerate-box", "warning", np.flatnonzero(found), message, remedy, drop=True
            )


@rule("box-outside-image")
def box_outside_image(dataset: Dataset) -> Iterator[Fault]:
    """A box leaves its image by more than a pixel and a half.

    It is clipped, or dropped if nothing of it is inside. When a third of a file's boxes lie mostly outside,
    the labels were made on other or larger images: that is an error, and nothing is changed.
    """
    objects, sizes = dataset.objects, dataset.sizes[dataset.objects.image]
    inside = clipped(objects.boxes, sizes)
    gone = has_area(objects.boxes) & (sides(inside) < 1e-3).any(axis=1)
    partly = overhangs(objects.boxes, sizes) & ~gone
    mostly = gone | (partly & (overlap(objects.boxes, inside) < 0.5))

    def report(severity: Severity, rows: np.ndarray, message: str, remedy: str, **repair: Any) -> Fault:
        pairs = zip(objects.boxes[rows].tolist(), sizes[rows].tolist(), strict=True)
        details = [f"box {spelt(box)} on {width:.0f}x{height:.0f}" for box, (width, height) in pairs]
        return object_fault(
            dataset, "box-outside-image", severity, rows, message, remedy, details=details, **repair
        )

    for file, rows in rows_by_file(dataset):
        if np.count_nonzero(mostly[rows]) >= max(5, len(rows) / 3):
            outside = rows[gone[rows] | partly[rows]]
            gone[rows] = partly[rows] = False
            message = f"{len(outside):,} of {counted(len(rows), 'box')} in {file} leave their images."
            remedy = "Check that these are the images that were labelled, at the size they had then."
            yield report("error", outside, message, remedy, halts=True)
    if gone.any():
        message = f"{counted(gone.sum(), 'box', 'lies/lie')} wholly outside the image, and will be dropped."
        yield report("warning", np.flatnonzero(gone), message, "Delete them or draw them again.", drop=True)
    if partly.any():
        cut = np.flatnonzero(partly)
        yield report(
            "warning",
            cut,
            f"{counted(len(cut), 'box', 'reaches/reach')} outside the image, and will be clipped.",
            "check-data --fix writes a copy with them clipped.",
            mend=lambda faulty: _with_boxes(faulty, cut, inside[cut]),
            change="clipped to the image",
        )


@rule("duplicate-annotation")
def duplicate_annotation(dataset: Dataset) -> Iterator[Fault]:
    """An object is annotated twice, with the same class, box, mask and keypoints.

    Non-maximum suppression lets a detector find it only once, so the copy always counts as a miss. The copy
    is dropped.
    """
    objects = dataset.objects
    fingerprint = objects.boxes @ np.array([1, np.pi, np.e, np.sqrt(2)]) + objects.labels * np.sqrt(3)
    order = np.lexsort((fingerprint, objects.image))
    alike = (np.diff(fingerprint[order]) == 0) & (np.diff(objects.image[order]) == 0)
    first: dict[object, int] = {}
    suspects = np.union1d(order[1:][alike], order[:-1][alike]).tolist()
    copies = {row: own for row in suspects if (own := first.setdefault(_content(objects, row), row)) != row}
    if copies:
        yield object_fault(
            dataset,
            "duplicate-annotation",
            "warning",
            list(copies),
            f"{counted(len(copies), 'annotation', 'repeats/repeat')} another exactly, and will be dropped.",
            "Delete the copies. check-data --fix writes a copy of the dataset without them.",
            details=[f"the same as {dataset.place_of(own)}" for own in copies.values()],
            drop=True,
        )


@rule("tiny-object")
def tiny_object(dataset: Dataset, image_size: int) -> Iterator[Fault]:
    """At the training size, an object is too small for any anchor.

    Even centred on it, the smallest anchors (32 pixels, in three shapes) overlap it by less than 0.3, which
    is what background does. It is still trained on through its best anchor, but is seldom found. Most
    datasets have some such objects, so this is a note until they are a third of all.
    """
    objects = dataset.objects
    scaled = sides(objects.boxes) * training_scales(dataset, image_size)[objects.image, None]
    area = scaled.prod(axis=1)
    best = np.zeros(len(objects))
    for ratio in (0.5, 1, 2):
        shared = np.minimum(scaled, _SMALLEST_ANCHOR * np.sqrt([ratio, 1 / ratio])).prod(axis=1)
        best = np.maximum(best, shared / (area + _SMALLEST_ANCHOR**2 - shared))
    rows = np.flatnonzero((best < _BACKGROUND_OVERLAP) & (area < _SMALLEST_ANCHOR**2) & ~objects.crowd)
    if not len(rows):
        return
    rows = rows[np.argsort(area[rows], kind="stable")]
    needed = image_size * np.sqrt(_BACKGROUND_OVERLAP * _SMALLEST_ANCHOR**2 / np.median(area[rows]))
    many = len(rows) >= _MANY_TINY * len(objects)
    yield object_fault(
        dataset,
        "tiny-object",
        "warning" if many else "note",
        rows,
        f"{len(rows):,} of {counted(len(objects), 'object')} {'is' if len(rows) == 1 else 'are'} "
        f"too small for any anchor at image size {image_size}.",
        f"--image-size {32 * np.ceil(needed / 32):.0f} would reach half of them; or cut the images into tiles.",
        details=[f"{width:.1f}x{height:.1f} pixels in training" for width, height in scaled[rows].tolist()],
    )


def training_scales(dataset: Dataset, image_size: int) -> np.ndarray:
    """(images,) the factor by which each is resized for training."""
    short, long = dataset.sizes.min(axis=1), dataset.sizes.max(axis=1)
    return np.minimum(image_size / short, max(1333, image_size * _LONG_OVER_SHORT) / long)


def _better_readings(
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
    if len(others) and others.max() <= SLACK:
        dataset = rescaled(dataset, rows, sizes)
    elif (
        len(others)
        and dataset.images[objects.image[0]].notation.normalised
        and others.max() > 2 * sizes.max()
    ):
        dataset = rescaled(dataset, rows, 1 / sizes)
    return _with_boxes(dataset, rows, boxes)


def _with_boxes(dataset: Dataset, rows: np.ndarray, boxes: np.ndarray) -> Dataset:
    stale = rows[~dataset.objects.has_mask[rows]]
    return dataset.with_values("boxes", rows, boxes).with_values("areas", stale, np.nan)


def _content(objects: Objects, row: int) -> object:
    mask = objects.masks[row]
    shape = [part.tobytes() for part in mask] if isinstance(mask, tuple) else [repr(mask)]
    columns = (objects.image, objects.labels, objects.boxes, objects.crowd, objects.keypoints)
    return *shape, *(column[row].tobytes() for column in columns)
