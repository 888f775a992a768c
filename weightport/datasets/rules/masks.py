"""Rules on polygons, run-length codes and mask images."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from weightport.datasets.dataset import Dataset, object_column
from weightport.datasets.geometry import SLACK, clipped, has_area, overhangs, overlap, rows_by_file, sides
from weightport.datasets.rules.boxes import box_outside_image, degenerate_box
from weightport.datasets.rules.faults import Fault, spelt
from weightport.datasets.rules.mask_extents import Defect
from weightport.model.findings import rule
from weightport.model.words import counted

_DISAGREEING_OVERLAP, _AGREEING_OVERLAP, _PIXELS_APART = 0.5, 0.9, 3


@rule("bad-mask")
def bad_mask(dataset: Dataset, defects: dict[int, Defect]) -> Iterator[Fault]:
    """A polygon, run-length code or mask image cannot be turned into a mask of its image.

    Polygons need three or more finite points. Run lengths must add up to the image's size; pycocotools does
    not check that, and reads past its buffer or returns noise. The bad polygon or mask is removed and the
    object keeps its box. It is an error when most masks are bad.
    """
    if not defects:
        return
    rows = np.array(list(defects))
    lost = sum(not defect.rest for defect in defects.values())
    widespread = lost > max(2, dataset.objects.has_mask.sum() / 2)
    rests = object_column(defect.rest or None for defect in defects.values())
    yield Fault(
        "bad-mask",
        "error" if widespread else "warning",
        f"{counted(len(rows), 'mask', 'is/are')} malformed. The bad part is removed.",
        "Export the dataset again." if widespread else "Draw them again.",
        objects=rows,
        details=[f"its mask {defect.cause}" for defect in defects.values()],
        mend=lambda faulty: faulty.with_values("masks", rows, rests),
        change="bad polygon or mask removed",
    )


@rule("box-mask-mismatch")
def box_mask_mismatch(dataset: Dataset) -> Iterator[Fault]:
    """A box overlaps the extent of its own mask by less than a half.

    Mask targets are cropped to boxes, so such an object teaches the wrong shape. When this is true of most of
    a file, a conversion script computed the boxes wrongly: it is an error, and `--fix` takes the boxes from
    the masks, unless the masks look wrong themselves. Single cases are a warning and stay as they are, and so
    do boxes that enclose their masks, which may mark the hidden extent of an object on purpose.
    """
    objects, sizes = dataset.objects, dataset.sizes[dataset.objects.image]
    boxes, extents = clipped(objects.boxes, sizes), clipped(objects.mask_boxes, sizes)
    measured = ~np.isnan(extents[:, 0]) & ~objects.crowd
    agreement = overlap(boxes, extents)
    apart = measured & ~(np.abs(boxes - extents) <= _PIXELS_APART).all(axis=1)
    wrong = apart & (agreement < _DISAGREEING_OVERLAP)
    within = (boxes[:, :2] <= extents[:, :2] + SLACK) & (boxes[:, 2:] >= extents[:, 2:] - SLACK)
    encloses = within.all(axis=1)
    single = wrong & has_area(boxes)
    for file, rows in rows_by_file(dataset):
        rows = rows[measured[rows]]
        normalised_masks = len(rows) and (extents[rows] <= SLACK).all()
        if np.count_nonzero(wrong[rows] & (~encloses[rows] | normalised_masks)) > max(1, len(rows) / 2):
            single[rows] = False
            culprits = rows[apart[rows] & (agreement[rows] < _AGREEING_OVERLAP)]
            yield _whole_file(dataset, file, culprits, len(rows))
    if len(rows := np.flatnonzero(single)):
        message = f"{counted(len(rows), 'box', 'does not match its mask/do not match their masks')}."
        remedy = "Look at them with check-data --report, and correct the box or the mask."
        yield Fault(
            "box-mask-mismatch",
            "warning",
            message,
            remedy,
            objects=rows,
            details=_boxes_and_extents(dataset, rows),
        )


@rule("missing-mask")
def missing_mask(dataset: Dataset) -> Iterator[Fault]:
    """Most objects have masks and some have only a box, so the mask head cannot learn from those.

    Where only a few objects have masks, the dataset is taken to be one of boxes, and this is a note.
    """
    objects = dataset.objects
    bare = np.flatnonzero(~objects.has_mask & ~objects.crowd)
    masked = (objects.has_mask & ~objects.crowd).sum()
    if len(bare) and masked:
        message = f"{counted(len(bare), 'object', 'has/have')} no mask, beside {masked:,} with one."
        remedy = "Draw their masks, or train with --task box."
        yield Fault(
            "missing-mask", "warning" if masked >= len(bare) else "note", message, remedy, objects=bare
        )


def _whole_file(dataset: Dataset, file: str, rows: np.ndarray, total: int) -> Fault:
    wrong = dataset.with_objects(rows)
    boxes, extents, sizes = wrong.objects.boxes, wrong.objects.mask_boxes, dataset.sizes[wrong.objects.image]
    # Wrong boxes that also lack area or leave the image are neither dropped nor clipped.
    following = [
        replace(fault, objects=rows[fault.objects], message=f"{fault.symptom}.", remedy="")
        for fault in (*degenerate_box(wrong), *box_outside_image(wrong))
    ]
    message = f"{len(rows):,} of {counted(total, 'box')} in {file} do not match their masks."
    report = partial(
        Fault, "box-mask-mismatch", "error", message, objects=rows, details=_boxes_and_extents(dataset, rows)
    )
    ratios = sides(extents) / sides(boxes)
    only_scale = np.mean(overlap(boxes * np.tile(np.median(ratios, axis=0), 2), extents) > 0.8) > 0.9
    sound = not only_scale and overhangs(extents, sizes).mean() < 0.1 and (extents > SLACK).any()
    if not sound:
        remedy = "Boxes and masks are in different units or frames. Export the dataset again."
        return report(remedy, consequences=following, halts=True)
    return report(
        "Whatever wrote the file computed the boxes wrongly. check-data --fix takes them from the masks.",
        consequences=following,
        mend=lambda faulty: faulty.with_values("boxes", rows, extents).with_values("areas", rows, np.nan),
        change="box taken from the mask",
    )


def _boxes_and_extents(dataset: Dataset, rows: np.ndarray) -> list[str]:
    objects = dataset.objects[rows]
    pairs = zip(objects.boxes.tolist(), objects.mask_boxes.tolist(), strict=True)
    return [f"box {spelt(box)}, mask {spelt(extent)}" for box, extent in pairs]
