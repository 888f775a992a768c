"""FCOS's head. An anchor is a square around a cell's point, and its side is the unit of distance.

It trains as the framework whose conventions it has. The first form of FCOS, with exp, lets any point inside
a box learn it, under -ln IoU; the later ones only those near the centre, under GIoU. Where the score is the
plain product, as in MMDetection, a point's box counts by its centerness.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from weightport.detector import boxes as box_ops
from weightport.detector.dense.head import DenseHead, Outputs
from weightport.detector.parts import Body
from weightport.detector.sampling import BACKGROUND, FOREGROUND, IGNORED, PAIRS_AT_ONCE, Samples
from weightport.detector.structures import LossTerm, Target
from weightport.model.checkpoint import Checkpoint

# In units: how far from a box's centre a point may lie, and the range of its longest distance.
_RADIUS, _NEAREST, _FARTHEST = 1.5, 4, 8
_TINY = 1e-6


class FcosHead(DenseHead):
    def __init__(self, checkpoint: Checkpoint, body: Body, fast: bool) -> None:
        super().__init__(checkpoint, body, fast)
        self.geometry = self.conventions.updated({"anchor_ratios": (1,), "anchor_rounding": "none"})
        self.takes_exp = self.conventions.distances == "exp"
        self.takes_root = self.conventions.centerness_score == "root"

    def predict(self, classes: Any, boxes: Any, level: int) -> list[Any]:
        distances = self.last["distances"](boxes)
        if scale := self.last.get(f"scale{level + 1}"):
            distances = distances * scale(distances)
        centerness = self.last["centerness"](boxes if self.conventions.centerness_reads == "box" else classes)
        return [self.last["scores"](classes), distances, centerness]

    def scores(self, outputs: Outputs) -> tuple[Tensor, Tensor]:
        probabilities = outputs[0].sigmoid()
        product = probabilities * outputs[2].sigmoid()
        return (root := product.sqrt(), root) if self.takes_root else (probabilities, product)

    def distances(self, regressed: Tensor, anchors: Tensor) -> Tensor:
        """Left, top, right and bottom, in pixels."""
        return regressed.exp() if self.takes_exp else regressed.relu() * box_ops.sides(anchors)[..., :1]

    def boxes(self, regressed: Tensor, anchors: Tensor) -> Tensor:
        near, far = self.distances(regressed, anchors).split(2, -1)
        return torch.cat([_points(anchors) - near, _points(anchors) + far], -1)

    def match(self, anchors: Tensor, target: Target) -> tuple[Tensor, Tensor]:
        """Of the boxes that suit a point's level, it takes the smallest."""
        boxes = target.boxes if len(target.boxes) else anchors.new_zeros(1, 4)
        units = box_ops.sides(anchors)[:, :1]
        least = (_NEAREST * units).where(units > units.min(), 0)
        most = (_FARTHEST * units).where(units < units.max(), math.inf)

        def smallest(points: Tensor, unit: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
            distances = _distances(points[:, None], boxes)
            fits, longest = distances.amin(2) > 0, distances.amax(2)
            if not self.takes_exp:
                fits &= (distances[..., :2] - distances[..., 2:]).abs().amax(2) / 2 < _RADIUS * unit
            # torchvision and Detectron2 leave out both ends, and so never learn from a point just on one.
            fits &= (longest >= low) & (longest <= high)
            return box_ops.areas(boxes).where(fits, math.inf).min(1)

        parts = (
            column.split(max(PAIRS_AT_ONCE // len(boxes), 1)) for column in (anchors, units, least, most)
        )
        area, objects = map(torch.cat, zip(*map(smallest, *parts), strict=True))
        others = torch.full_like(objects, BACKGROUND)
        if target.ignored is not None and len(target.ignored):
            others = others.masked_fill(
                (_distances(anchors[:, None], target.ignored).amin(2) > 0).any(1), IGNORED
            )
        return others.masked_fill(area.isfinite(), FOREGROUND), objects

    def box_losses(self, outputs: Outputs, anchors: Tensor, samples: Samples) -> dict[str, LossTerm]:
        is_object = samples.labels == FOREGROUND
        # The other points get harmless values, since a NaN would pass through their zero weight.
        wanted = _distances(anchors, samples.true_boxes).where(is_object[..., None], 1)
        given = self.distances(outputs[1].where(is_object[..., None], 0), anchors)
        near, far = wanted.split(2, -1)
        across, down = (near.minimum(far) / near.maximum(far)).unbind(-1)
        centerness = (across * down).sqrt()
        shared = _area(given.minimum(wanted))
        union = (_area(given) + _area(wanted) - shared).clamp(min=_TINY)
        if self.takes_exp:
            each = -(shared / union).clamp(min=_TINY).log()
        else:
            each = 2 - shared / union - union / _area(given.maximum(wanted)).clamp(min=_TINY)
        weights = is_object if self.takes_root else is_object * centerness
        missed = F.binary_cross_entropy_with_logits(outputs[2][..., 0], centerness, reduction="none")
        return {
            "box": LossTerm((each * weights).sum(), weights.sum()),
            "centerness": LossTerm(missed.where(is_object, 0).sum(), is_object.sum()),
        }

    def chance_losses(self, classes: int) -> dict[str, float]:
        return super().chance_losses(classes) | {"centerness": math.log(2)}


def _points(anchors: Tensor) -> Tensor:
    return (anchors[..., :2] + anchors[..., 2:]) / 2


def _distances(anchors: Tensor, boxes: Tensor) -> Tensor:
    return torch.cat([_points(anchors) - boxes[..., :2], boxes[..., 2:] - _points(anchors)], -1)


def _area(distances: Tensor) -> Tensor:
    left, top, right, bottom = distances.unbind(-1)
    return (left + right) * (top + bottom)
