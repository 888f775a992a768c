"""Match two detectors' detections, and measure how well they agree."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from weightport.detector.boxes import iou
from weightport.detector.structures import Detections

SAME_OBJECT_IOU = 0.5


@dataclass(frozen=True)
class Agreement:
    """The result of comparing two detectors' detections on the same images.

    Attributes:
        total: the detections compared, of both sides together.
        matched: those of them with a partner of the same class on the other side.
        mean_iou, max_box_shift, max_score_change: between partners; the shift is a corner's, in pixels.
    """

    matched: int
    total: int
    mean_iou: float
    max_box_shift: float
    max_score_change: float

    @property
    def share(self) -> float:
        """1 where neither side found anything."""
        return self.matched / self.total if self.total else 1.0


def partners(ours: Detections, theirs: Detections) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows of each side that are the same object, one to one, and their IoU."""
    ours, theirs = ours.cpu(), theirs.cpu()
    overlaps = (iou(ours.boxes, theirs.boxes) * (ours.classes[:, None] == theirs.classes)).numpy()
    overlaps[overlaps < SAME_OBJECT_IOU] = 0
    rows, columns = linear_sum_assignment(overlaps, maximize=True)
    paired = overlaps[rows, columns] > 0
    return rows[paired], columns[paired], overlaps[rows, columns][paired]


def agreement(ours: Sequence[Detections], theirs: Sequence[Detections], best: int = 10) -> Agreement:
    """Compare each side's `best` detections per image with all of the other side's.

    So two detections that nearly tie, and change places at the cut, are no disagreement.
    """
    total = 0
    overlaps, shifts, changes = [], [], []
    for one, other in zip(ours, theirs, strict=True):
        for first, second in ((one.cpu(), other.cpu()), (other.cpu(), one.cpu())):
            leading = first.select(slice(best))
            rows, columns, paired = partners(leading, second)
            total += len(leading)
            overlaps += paired.tolist()
            shifts += (leading.boxes[rows] - second.boxes[columns]).abs().flatten().tolist()
            changes += (leading.scores[rows] - second.scores[columns]).abs().tolist()
    mean_iou = float(np.mean(overlaps)) if overlaps else float(total == 0)
    return Agreement(len(overlaps), total, mean_iou, max(shifts, default=0.0), max(changes, default=0.0))
