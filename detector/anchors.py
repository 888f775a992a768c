"""Anchors: the boxes that the deltas of an RPN or a one-stage head refer to."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from weightport.detector.structures import Size, constant
from weightport.model.conventions import Conventions


def cell_anchors(strides: Sequence[int], conventions: Conventions) -> list[np.ndarray]:
    """For each level, (A, 4) around the origin of its first cell, by size and then by ratio."""
    sizes = conventions.anchor_sizes
    per_level = len(sizes) // len(strides)
    return [
        _around_origin(sizes[level * per_level : (level + 1) * per_level], stride, conventions)
        for level, stride in enumerate(strides)
    ]


def _around_origin(sizes: Sequence[float], stride: int, conventions: Conventions) -> np.ndarray:
    ratios = np.array(conventions.anchor_ratios, np.float64)
    if conventions.anchor_rounding == "cell":  # shaped in whole pixels at the size of one cell, then enlarged
        widths = np.round(stride / np.sqrt(ratios))
        shapes = np.stack([widths, np.round(widths * ratios)], 1) / stride
    else:
        shapes = np.stack([1 / np.sqrt(ratios), np.sqrt(ratios)], 1)
    halves = np.concatenate([shapes * size / 2 for size in sizes])
    if conventions.anchor_rounding == "half-sides":
        halves = np.round(halves)
    return (np.concatenate([-halves, halves], 1) + conventions.anchor_offset * stride).astype(np.float32)


def anchors(
    maps: Sequence[Tensor], strides: Sequence[int], canvas: Size, conventions: Conventions
) -> list[Tensor]:
    """For each level's (N, any, H, W) map, its (H * W * A, 4) anchors, row by row."""
    levels = []
    for level, stride, cell in zip(maps, strides, cell_anchors(strides, conventions), strict=True):
        ys, xs = (
            torch.arange(cells, device=level.device, dtype=torch.float32)
            * (pixels // cells if conventions.anchor_stride == "measured" else stride)
            for pixels, cells in zip(canvas, level.shape[2:], strict=True)
        )
        y, x = torch.meshgrid(ys, xs, indexing="ij")
        levels.append((torch.stack([x, y, x, y], -1).view(-1, 1, 4) + constant(cell, level)).view(-1, 4))
    return levels
