"""Rules on polygons, run-length codes and mask images."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from weightport.datasets.dataset import Dataset, object_column
from weightport.datasets.masks import BrokenMask, RunLengths, decode_mask, run_length_box
from weightport.datasets.rules.faults import Fault, counted, object_fault, spelt
from weightport.datasets.rules.geometry import (
    SLACK,
    clipped,
    has_area,
    overhangs,
    overlap,
    rows_by_file,
    sides,
)
from weightport.datasets.rules.images import in_parallel
from weightport.images import UnreadableImage
from weightport.model.findings import rule
from weightport.model.results import Progress

_OBJECTS_AT_ONCE = 50_000
# Rasterising takes time and memory in proportion to a polygon's length, inside the image or not.
_FARTHEST_IN_IMAGES = 10
_DISAGREEING_OVERLAP, _AGREEING_OVERLAP, _PIXELS_APART = 0.5, 0.9, 3


@dataclass(frozen=True)
class Defect:
    """`rest` is what is left of the mask: its sound polygons, if it has any."""

    cause: str
    rest: tuple[np.ndarray, ...] = ()


def measure_masks(dataset: Dataset, progress: Progress) -> tuple[Dataset, dict[int, Defect]]:
    """Fills in `mask_boxes`, and the boxes of objects that were drawn as a mask alone."""
    objects, sizes = dataset.objects, dataset.sizes[dataset.objects.image]
    extents = np.full((len(objects), 4), np.nan)
    defects: dict[int, Defect] = {}
    is_polygon = np.fromiter((type(mask) is tuple for mask in objects.masks), bool, len(objects))
    polygons = np.flatnonzero(is_polygon)
    for start in range(0, len(polygons), _OBJECTS_AT_ONCE):
        rows = polygons[start : start + _OBJECTS_AT_ONCE]
        extents[rows], found = _measure_polygons(objects.masks[rows], sizes[rows])
        defects |= {int(rows[n]): defect for n, defect in found.items()}
    others = np.flatnonzero(objects.has_mask & ~is_polygon).tolist()
    measured = in_parallel(
        lambda row: _measure(objects.masks[row], sizes[row]), others, "Checking masks", progress
    )
    for row, result in zip(others, measured, strict=True):
        if isinstance(result, Defect):
            defects[row] = result
        else:
            extents[row] = result
    boxes = np.where(np.isnan(objects.boxes).all(axis=1, keepdims=True), extents, objects.boxes)
    return replace(dataset, objects=replace(objects, boxes=boxes, mask_boxes=extents)), dict(
        sorted(defects.items())
    )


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
    yield object_fault(
        dataset,
        "bad-mask",
        "error" if widespread else "warning",
        rows,
        f"{counted(len(rows), 'mask', 'is/are')} malformed. The bad part is removed.",
        "Export the dataset again." if widespread else "Draw them again.",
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
    encloses = ((boxes[:, :2] <= extents[:, :2] + SLACK) & (boxes[:, 2:] >= extents[:, 2:] - SLACK)).all(
        axis=1
    )
    single = wrong & has_area(boxes)
    for file, rows in rows_by_file(dataset):
        rows = rows[measured[rows]]
        normalised_masks = len(rows) and (extents[rows] <= SLACK).all()
        if np.count_nonzero(wrong[rows] & (~encloses[rows] | normalised_masks)) > max(1, len(rows) / 2):
            single[rows] = False
            yield _whole_file(
                dataset, file, rows[apart[rows] & (agreement[rows] < _AGREEING_OVERLAP)], len(rows)
            )
    if single.any():
        rows = np.flatnonzero(single)
        message = f"{counted(len(rows), 'box', 'does not match its mask/do not match their masks')}."
        remedy = "Look at them with check-data --report, and correct the box or the mask."
        yield object_fault(
            dataset, "box-mask-mismatch", "warning", rows, message, remedy, details=_both(dataset, rows)
        )


@rule("missing-mask")
def missing_mask(dataset: Dataset) -> Iterator[Fault]:
    """Most objects have masks and some have only a box, so the mask head cannot learn from those.

    Where only a few objects have masks, the dataset is taken to be one of boxes, and this is a note.
    """
    objects = dataset.objects
    bare, masked = (
        np.flatnonzero(~objects.has_mask & ~objects.crowd),
        (objects.has_mask & ~objects.crowd).sum(),
    )
    if len(bare) and masked:
        yield object_fault(
            dataset,
            "missing-mask",
            "warning" if masked >= len(bare) else "note",
            bare,
            f"{counted(len(bare), 'object', 'has/have')} no mask, beside {masked:,} with one.",
            "Draw their masks, or train with --task box.",
        )


def _whole_file(dataset: Dataset, file: str, rows: np.ndarray, total: int) -> Fault:
    objects = dataset.objects[rows]
    sizes, extents = dataset.sizes[objects.image], objects.mask_boxes
    ratios = sides(extents) / sides(objects.boxes)
    only_scale = np.mean(overlap(objects.boxes * np.tile(np.median(ratios, axis=0), 2), extents) > 0.8) > 0.9
    sound = not only_scale and overhangs(extents, sizes).mean() < 0.1 and (extents > SLACK).any()
    report = partial(
        object_fault,
        dataset,
        "box-mask-mismatch",
        "error",
        rows,
        f"{len(rows):,} of {counted(total, 'box')} in {file} do not match their masks.",
        details=_both(dataset, rows),
    )
    if not sound:
        return report(
            "Boxes and masks are in different units or frames. Export the dataset again.", halts=True
        )
    return report(
        "Whatever wrote the file computed the boxes wrongly. check-data --fix takes them from the masks.",
        mend=lambda faulty: faulty.with_values("boxes", rows, extents).with_values("areas", rows, np.nan),
        change="box taken from the mask",
    )


def _both(dataset: Dataset, rows: np.ndarray) -> list[str]:
    objects = dataset.objects[rows]
    pairs = zip(objects.boxes.tolist(), objects.mask_boxes.tolist(), strict=True)
    return [f"box {spelt(box)}, mask {spelt(extent)}" for box, extent in pairs]


def _measure_polygons(masks: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, dict[int, Defect]]:
    """The extents of each mask's sound polygons, and the defects by position in `masks`."""
    parts = [part for mask in masks for part in mask]
    counts = np.fromiter(map(len, masks), np.int64, len(masks))
    firsts = np.cumsum(counts) - counts
    lengths = np.fromiter(map(len, parts), np.int64, len(parts))
    whole = (lengths >= 6) & (lengths % 2 == 0)
    extents = np.full((len(parts), 4), np.nan)
    if whole.any():
        points = np.concatenate([part for part, ok in zip(parts, whole.tolist(), strict=True) if ok])
        starts = (np.cumsum(lengths[whole]) - lengths[whole]) // 2
        extents[whole] = np.stack(
            [
                extreme.reduceat(points[axis::2], starts)
                for extreme in (np.minimum, np.maximum)
                for axis in (0, 1)
            ],
            axis=1,
        )
    limits = _FARTHEST_IN_IMAGES * np.repeat(np.nan_to_num(sizes.max(axis=1), nan=1e5), counts)
    sound = (np.abs(extents) <= limits[:, None]).all(axis=1) & has_area(extents)

    defects = {}
    for n in np.unique(np.repeat(np.arange(len(masks)), counts)[~sound]).tolist():
        own = range(firsts[n], firsts[n] + counts[n])
        bad = next(k for k in own if not sound[k])
        defects[n] = Defect(
            _polygon_fault(parts[bad], extents[bad]), tuple(parts[k] for k in own if sound[k])
        )
    extents[~sound] = np.nan
    return np.hstack(
        [np.fmin.reduceat(extents[:, :2], firsts), np.fmax.reduceat(extents[:, 2:], firsts)]
    ), defects


def _polygon_fault(part: np.ndarray, extent: np.ndarray) -> str:
    if len(part) % 2:
        return f"has a polygon with an odd number of coordinates ({len(part)})"
    if len(part) < 6:
        return f"has a polygon of only {counted(len(part) // 2, 'point')}"
    if not np.isfinite(part).all():
        return "has a polygon with a point that is not finite"
    if not has_area(extent[None])[0]:
        return "has a polygon without area"
    return f"has a polygon that reaches far outside the image, to {spelt(extent.tolist())}"


def _measure(mask: RunLengths | Path | BrokenMask, size: np.ndarray) -> tuple[float, ...] | Defect:
    if isinstance(mask, BrokenMask):
        return Defect(mask.cause)
    if isinstance(mask, Path):
        try:
            plane = decode_mask(mask, 0, 0)
        except UnreadableImage as error:
            return Defect(f"file {mask} {error.cause}")
        height, width = plane.shape
        xs, ys = np.flatnonzero(plane.any(axis=0)), np.flatnonzero(plane.any(axis=1))
        extent = (xs[0], ys[0], xs[-1] + 1, ys[-1] + 1) if len(xs) else (np.nan,) * 4
    else:
        height, width = mask.height, mask.width
        try:
            runs = mask.runs()
        except (ValueError, TypeError, OverflowError):
            return Defect("has run lengths that cannot be decoded")
        if runs.ndim != 1 or (runs < 0).any() or runs.sum(dtype=np.float64) != height * width:
            return Defect(f"has run lengths that do not add up to {width}x{height}")
        extent = run_length_box(runs, height)
    if not np.isnan(size[0]) and (width, height) != tuple(size):
        return Defect(f"is {width}x{height}, on an image of {size[0]:.0f}x{size[1]:.0f}")
    return Defect("is empty") if np.isnan(extent[0]) else extent
