"""Paste each detection's mask from its box into the image."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from weightport.detector import boxes as box_ops
from weightport.detector.structures import Detections, Size
from weightport.model.conventions import Conventions

THRESHOLD = 0.5


def paste_masks(detections: Detections, conventions: Conventions) -> Tensor:
    """(D, H, W) bool, on the CPU."""
    masks = torch.zeros(len(detections), *detections.image_size, dtype=torch.bool)
    for mask, (left, top, patch) in zip(masks, each_patch(detections, conventions), strict=True):
        mask[top : top + patch.shape[0], left : left + patch.shape[1]] = patch
    return masks


def each_patch(detections: Detections, conventions: Conventions) -> Iterator[tuple[int, int, Tensor]]:
    """The first column, the first row and the pixels of each mask. Whole planes of a photo take gigabytes."""
    assert detections.mask_probabilities is not None
    paste = _on_whole_pixels if conventions.mask_pasting == "integer" else _at_pixel_centres
    boxes = box_ops.as_written(detections.boxes, conventions).tolist()
    for probabilities, box in zip(detections.mask_probabilities.float().cpu(), boxes, strict=True):
        yield paste(probabilities, box, detections.image_size)


def _at_pixel_centres(probabilities: Tensor, box: Sequence[float], size: Size) -> tuple[int, int, Tensor]:
    """Sample the zero-padded mask bilinearly. That is separable, so it is two small matrix products."""
    rows, row_weights = _interpolation(box[1], box[3], len(probabilities), size[0])
    columns, column_weights = _interpolation(box[0], box[2], len(probabilities), size[1])
    return columns.start, rows.start, row_weights @ probabilities @ column_weights.T >= THRESHOLD


def _interpolation(low: float, high: float, cells: int, pixels: int) -> tuple[slice, Tensor]:
    """The pixels that a box touches along one axis, and (those pixels, cells) weights."""
    first = min(max(math.floor(low), 0), pixels)
    last = max(min(math.ceil(high), pixels), first)
    places = (torch.arange(first, last) + 0.5 - low) * (cells / max(high - low, 1e-6)) - 0.5
    return slice(first, last), (1 - (places[:, None] - torch.arange(cells)).abs()).clamp(min=0)


def _on_whole_pixels(probabilities: Tensor, box: Sequence[float], size: Size) -> tuple[int, int, Tensor]:
    """Pad the mask by one cell, grow the box to match, cut its corners to integers, and resize."""
    growth = (len(probabilities) + 2) / len(probabilities)
    (left, right), (top, bottom) = (
        (int((low + high - (high - low) * growth) / 2), int((low + high + (high - low) * growth) / 2))
        for low, high in (box[0::2], box[1::2])
    )
    shape = max(bottom - top + 1, 1), max(right - left + 1, 1)
    resized = F.interpolate(F.pad(probabilities, (1, 1, 1, 1))[None, None], shape, mode="bilinear")[0, 0]
    x, y = min(max(left, 0), size[1]), min(max(top, 0), size[0])
    return x, y, resized[max(-top, 0) :, max(-left, 0) :][: size[0] - y, : size[1] - x] > THRESHOLD
