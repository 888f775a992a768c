"""Compute the box around each mask, and find the masks that are malformed."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from weightport.datasets.dataset import Dataset
from weightport.datasets.geometry import has_area
from weightport.datasets.masks import BrokenMask, RunLengths, decode_mask, plane_box, run_length_box
from weightport.datasets.rules.faults import spelt
from weightport.datasets.rules.image_scan import in_parallel
from weightport.images import UnreadableImage
from weightport.model.results import Progress
from weightport.model.words import counted

_OBJECTS_AT_ONCE = 50_000
# Rasterising takes time and memory in proportion to a polygon's length, inside the image or not.
_FARTHEST_IN_IMAGES = 10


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
    return dataset.with_columns(boxes=boxes, mask_boxes=extents), dict(sorted(defects.items()))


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
        for axis in (0, 1):
            extents[whole, axis] = np.minimum.reduceat(points[axis::2], starts)
            extents[whole, axis + 2] = np.maximum.reduceat(points[axis::2], starts)
    limits = _FARTHEST_IN_IMAGES * np.repeat(np.nan_to_num(sizes.max(axis=1), nan=1e5), counts)
    sound = (np.abs(extents) <= limits[:, None]).all(axis=1) & has_area(extents)

    defects = {}
    for n in np.unique(np.repeat(np.arange(len(masks)), counts)[~sound]).tolist():
        own = range(firsts[n], firsts[n] + counts[n])
        bad = next(k for k in own if not sound[k])
        rest = tuple(parts[k] for k in own if sound[k])
        defects[n] = Defect(_polygon_fault(parts[bad], extents[bad]), rest)
    extents[~sound] = np.nan
    low, high = np.fmin.reduceat(extents[:, :2], firsts), np.fmax.reduceat(extents[:, 2:], firsts)
    return np.hstack([low, high]), defects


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
        extent = plane_box(plane)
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
