"""Rules on boxes that are missing, without area, outside their image, repeated or tiny."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from weightport.datasets.dataset import Dataset, Objects
from weightport.datasets.geometry import (
    TrainingSize,
    clipped,
    has_area,
    overhangs,
    overlap,
    rows_by_file,
    sides,
    sides_in_training,
    with_boxes,
)
from weightport.datasets.rules.faults import Fault, share, spelt
from weightport.model.findings import Severity, rule
from weightport.model.words import counted

# The usual smallest anchors are 32 pixels, and below an overlap of 0.3 an anchor counts as background.
_SMALLEST_ANCHOR, _BACKGROUND_OVERLAP = 32, 0.3
_WORTH_TILES = 1.5
MANY_TINY = 1 / 3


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
    message = share(len(rows), len(objects), "object", "has/have")
    message += " points only and no box" if points.all() else " no box"
    message += ", so a detector cannot be trained on this dataset." if most else ", and will be dropped."
    remedy = "Draw a box around each object, and group it with the object's points if it has any."
    details = [counted(count, "point") if count else "no usable box or mask" for count in points.tolist()]
    report = partial(Fault, "missing-box", message=message, remedy=remedy, objects=rows, details=details)
    yield report("error", halts=True) if most else report("warning", drop=True)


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
        "a coordinate that is not finite": ~finite,
        "a negative width or height (inverted corners)": inverted,
        "zero width or height": flat & ~inverted,
    }
    remedy = "Delete them or draw them again. check-data --fix writes a copy without them."
    for cause, found in causes.items():
        if len(rows := np.flatnonzero(found)):
            symptom = f"{counted(len(rows), 'box', 'has/have')} {cause}"
            message = f"{symptom}, and will be dropped."
            yield Fault(
                "degenerate-box", "warning", message, remedy, objects=rows, drop=True, symptom=symptom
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

    def report(severity: Severity, rows: np.ndarray, seen: str, fate: str, remedy: str) -> Fault:
        message = f"{seen}, and will be {fate}." if fate else f"{seen}."
        pairs = zip(objects.boxes[rows].tolist(), sizes[rows].tolist(), strict=True)
        details = [f"box {spelt(box)} on {width:.0f}x{height:.0f}" for box, (width, height) in pairs]
        return Fault(
            "box-outside-image", severity, message, remedy, objects=rows, details=details, symptom=seen
        )

    for file, rows in rows_by_file(dataset):
        if np.count_nonzero(mostly[rows]) >= max(5, len(rows) / 3):
            outside = rows[gone[rows] | partly[rows]]
            gone[rows] = partly[rows] = False
            symptom = f"{len(outside):,} of {counted(len(rows), 'box')} in {file} leave their images"
            remedy = "Check that these are the images that were labelled, at the size they had then."
            yield replace(report("error", outside, symptom, "", remedy), halts=True)
    if gone.any():
        symptom = f"{counted(gone.sum(), 'box', 'lies/lie')} wholly outside the image"
        remedy = "Delete them or draw them again."
        yield replace(report("warning", np.flatnonzero(gone), symptom, "dropped", remedy), drop=True)
    if len(cut := np.flatnonzero(partly)):
        symptom = f"{counted(len(cut), 'box', 'reaches/reach')} outside the image"
        fault = report(
            "warning", cut, symptom, "clipped", "check-data --fix writes a copy with them clipped."
        )
        mend = partial(with_boxes, rows=cut, boxes=inside[cut])
        yield replace(fault, mend=mend, change="clipped to the image")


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
        yield Fault(
            "duplicate-annotation",
            "warning",
            f"{counted(len(copies), 'annotation', 'repeats/repeat')} another exactly, and will be dropped.",
            "Delete the copies. check-data --fix writes a copy of the dataset without them.",
            objects=list(copies),
            details=[f"the same as {dataset.place_of(own)}" for own in copies.values()],
            drop=True,
        )


def too_small_for(anchor: float, scaled: np.ndarray) -> np.ndarray:
    """Which of these (N, 2) widths and heights overlap an anchor of that side as little as background."""
    area, best = scaled.prod(axis=1), np.zeros(len(scaled))
    for ratio in (0.5, 1, 2):
        shared = np.minimum(scaled, anchor * np.sqrt([ratio, 1 / ratio])).prod(axis=1)
        best = np.maximum(best, shared / (area + anchor**2 - shared))
    return (best < _BACKGROUND_OVERLAP) & (area < anchor**2)


@rule("tiny-object")
def tiny_object(dataset: Dataset, image_size: TrainingSize) -> Iterator[Fault]:
    """At the training size, an object is too small for any of the usual anchors.

    Even centred on it, the smallest anchors (32 pixels, in three shapes) overlap it by less than 0.3, which
    is what background does. It is still trained on through its best anchor, but is seldom found. Most
    datasets have some such objects, so this is a note until they are a third of all. In `finetune` it stays
    a note if the run's own anchors, which are fitted to the objects, do reach them.

    `--tile` trains on crops at full resolution. Then only objects that anchors of 8 pixels miss are reported.
    """
    objects = dataset.objects
    scaled = sides_in_training(dataset, image_size)
    area, anchor = scaled.prod(axis=1), _SMALLEST_ANCHOR / (4 if image_size == "native" else 1)
    rows = np.flatnonzero(too_small_for(anchor, scaled) & ~objects.crowd)
    if not len(rows):
        return
    rows = rows[np.argsort(area[rows], kind="stable")]
    many = len(rows) >= MANY_TINY * len(objects)
    subject = share(len(rows), len(objects), "object", "is/are")
    if image_size == "native":
        message, remedy = f"{subject} too small for any anchor at full resolution.", "Enlarge the images."
    else:
        needed = image_size * np.sqrt(_BACKGROUND_OVERLAP * anchor**2 / np.median(area[rows]))
        message = f"{subject} too small for the usual anchors at image size {image_size}."
        remedy = f"--image-size {32 * np.ceil(needed / 32):.0f} would reach half of them."
        if (
            shrinking := float(np.median(sides(objects.boxes[rows])[:, 0] / scaled[rows, 0]))
        ) >= _WORTH_TILES:
            remedy = f"Resizing shrinks them {shrinking:.2g} times. To keep their size: --tile {image_size}"
    details = [f"{width:.1f}x{height:.1f} pixels in training" for width, height in scaled[rows].tolist()]
    yield Fault("tiny-object", "warning" if many else "note", message, remedy, objects=rows, details=details)


def _content(objects: Objects, row: int) -> object:
    mask = objects.masks[row]
    shape = [part.tobytes() for part in mask] if isinstance(mask, tuple) else [repr(mask)]
    columns = (objects.image, objects.labels, objects.boxes, objects.crowd, objects.keypoints)
    return *shape, *(column[row].tobytes() for column in columns)
