"""Keypoints to and from heatmaps over a box. The boxes are as the conventions write them."""

import torch
from torch import Tensor
from torch.nn import functional as F

from weightport.detector import boxes as box_ops


def decode_keypoints(heatmaps: Tensor, boxes: Tensor) -> Tensor:
    """(R, P, side, side) logits to (R, P, 3): x, y and the peak's share of the heatmap.

    Each map is resized to one cell per pixel of its box, and the centre of the best cell is taken.
    """
    heatmaps = heatmaps.float()
    keypoints = heatmaps.new_zeros(*heatmaps.shape[:2], 3)
    extents = box_ops.sides(boxes).clamp(min=1)
    for row, (width, height) in enumerate(extents.ceil().int().tolist()):
        peak, place = F.interpolate(heatmaps[row, None], (height, width), mode="bicubic")[0].flatten(1).max(1)
        cells = torch.stack([place % width, place // width], 1)
        keypoints[row, :, :2] = boxes[row, :2] + (cells + 0.5) * (extents[row] / extents[row].ceil())
        keypoints[row, :, 2] = (peak - heatmaps[row].flatten(1).logsumexp(1)).exp().clamp(max=1)
    return keypoints


def encode_keypoints(keypoints: Tensor, boxes: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """(R, P, 3) to the (R, P) index of each one's cell, and whether it is labelled and inside its box."""
    places, near, far = keypoints[..., :2], boxes[:, None, :2], boxes[:, None, 2:]
    cells = ((places - near) * (side / (far - near).clamp(min=1e-6))).floor().where(places != far, side - 1)
    counts = ((cells >= 0) & (cells < side)).all(-1) & (keypoints[..., 2] > 0)
    return (cells[..., 1] * side + cells[..., 0]).where(counts, 0).long(), counts
