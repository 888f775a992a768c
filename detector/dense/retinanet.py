"""RetinaNet's head."""

from typing import Any

from torch import Tensor

from weightport.detector import boxes as box_ops
from weightport.detector.dense.head import DenseHead, Outputs
from weightport.detector.sampling import FOREGROUND, Samples, match
from weightport.detector.structures import LossTerm, Target

_THRESHOLDS = (0.4, 0.5)  # the IoU below which an anchor is background, and the one from which it is not


class RetinaNetHead(DenseHead):
    def predict(self, classes: Any, boxes: Any, level: int) -> list[Any]:
        return [self.last["scores"](classes), self.last["deltas"](boxes)]

    def boxes(self, regressed: Tensor, anchors: Tensor) -> Tensor:
        return box_ops.decode(regressed, anchors, self.conventions.box_weights, self.conventions.delta_cap)

    def match(self, anchors: Tensor, target: Target) -> tuple[Tensor, Tensor]:
        return match(anchors, target, _THRESHOLDS, keep_best=True)

    def box_losses(self, outputs: Outputs, anchors: Tensor, samples: Samples) -> dict[str, LossTerm]:
        is_object = samples.labels == FOREGROUND
        errors = outputs[1] - box_ops.encode(samples.true_boxes, anchors, self.conventions.box_weights)
        return {"box": LossTerm(errors.abs().where(is_object[..., None], 0).sum(), is_object.sum())}
