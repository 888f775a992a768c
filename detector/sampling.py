"""Match anchors and proposals to objects, and sample those that a training step learns from.

No shape here depends on a tensor's values, so nothing waits for the device.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from weightport.detector import boxes as box_ops
from weightport.detector.structures import Target

IGNORED, BACKGROUND, FOREGROUND = -1, 0, 1
PAIRS_AT_ONCE = 2**22  # thousands of objects by all the anchors would take gigabytes
_TINY = 1e-30
_INSIDE_IGNORED = 0.5  # the share of a box's area at which it counts as lying inside a crowd


@dataclass(frozen=True)
class Samples:
    """The same number of places for each image, foreground first. Those left over are labelled IGNORED.

    Attributes:
        rows: (N, S), among the candidates.
        labels: (N, S).
        objects: (N, S), the row of the best-matching object in the image's `Target`.
        true_boxes: (N, S, 4), of that object.
        true_classes: (N, S).
    """

    rows: Tensor
    labels: Tensor
    objects: Tensor
    true_boxes: Tensor
    true_classes: Tensor

    @classmethod
    def of(cls, drawn: Sequence[tuple[Tensor, Tensor, Tensor]], targets: Sequence[Target]) -> "Samples":
        """From each image's rows, labels and objects."""
        rows, labels, objects = (torch.stack(column) for column in zip(*drawn, strict=True))
        pairs = list(zip(targets, objects, strict=True))
        boxes = [t.boxes[own] if len(t.boxes) else t.boxes.new_zeros(len(own), 4) for t, own in pairs]
        classes = [t.classes[own] if len(t.boxes) else own for t, own in pairs]
        return cls(rows, labels, objects, torch.stack(boxes), torch.stack(classes))


def match(
    candidates: Tensor, target: Target, thresholds: tuple[float, float], *, keep_best: bool = False
) -> tuple[Tensor, Tensor]:
    """Each candidate's label, and the object that it overlaps most.

    Args:
        thresholds: an IoU below the first is background, and one from the second is foreground.
        keep_best: the candidates that fit an object best are foreground, however poor the fit.
    """
    background, foreground = thresholds
    best = candidates.new_zeros(len(candidates))
    objects, is_best = best.long(), best.bool()
    step = max(PAIRS_AT_ONCE // max(len(candidates), 1), 1)
    for first in range(0, len(target.boxes), step):
        overlaps = box_ops.iou(target.boxes[first : first + step], candidates)
        most, rows = overlaps.max(0)
        objects, best = torch.where(most > best, rows + first, objects), torch.maximum(best, most)
        if keep_best:
            is_best |= (overlaps == overlaps.amax(1, keepdim=True).clamp(min=_TINY)).any(0)
    is_background = best < background
    for crowds in () if target.ignored is None or not len(target.ignored) else target.ignored.split(step):
        inside = box_ops.intersections(crowds, candidates).amax(0)
        is_background &= inside <= _INSIDE_IGNORED * box_ops.areas(candidates)
    is_foreground = (best >= foreground) | is_best
    return torch.where(is_foreground, FOREGROUND, torch.where(is_background, BACKGROUND, IGNORED)), objects


def draw(labels: Tensor, count: int, share: float, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """`count` rows at random, of which at most `share` are foreground, and their labels."""
    lots = torch.rand(len(labels), generator=generator, device=labels.device)
    best, rows = lots.where(labels == FOREGROUND, -1).topk(min(int(count * share), len(labels)))
    ranks = lots.where(labels == BACKGROUND, -1)
    ranks.index_add_(0, rows, (best + 3).where(best >= 0, 0))  # the drawn foreground outranks all background
    best, rows = ranks.topk(min(count, len(labels)))
    return rows, labels[rows].where(best >= 0, IGNORED)
