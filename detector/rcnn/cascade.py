"""Cascade R-CNN's head: each stage moves the boxes, and the next pools from where they then are."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from weightport.detector import boxes as box_ops
from weightport.detector.parts import Body, Maps
from weightport.detector.rcnn.branches import BoxHead, MaskHead, of_class
from weightport.detector.rcnn.head import RcnnHead
from weightport.detector.rcnn.losses import RcnnLosses
from weightport.detector.sampling import IGNORED, Samples, match
from weightport.detector.structures import Batch, LossOptions, LossTerm, Regions, Size, Target
from weightport.model.checkpoint import Checkpoint
from weightport.model.families.cascade import Cascade


class MeanOfMasks(nn.ModuleDict):
    """Several mask heads as one, whose probabilities are the mean of theirs."""

    def forward(self, x: Tensor, classes: Tensor) -> Tensor:
        logits = torch.stack([head(x, classes).float() for head in self.values()])
        return F.logsigmoid(logits).logsumexp(0) - F.logsigmoid(-logits).logsumexp(0)


class CascadeHead(RcnnHead):
    family: Cascade

    def __init__(self, checkpoint: Checkpoint, body: Body, fast: bool) -> None:
        super().__init__(checkpoint, body, fast)
        self.stages: list[BoxHead] = list(self.box.values())

    def _box_head(self, checkpoint: Checkpoint) -> Any:
        return nn.ModuleDict({_own(name): BoxHead(checkpoint, name) for name in self.family.box_heads})

    def _mask_head(self, checkpoint: Checkpoint, names: Sequence[str]) -> Any:
        if "mask" in names:
            return MaskHead(checkpoint)
        return MeanOfMasks({_own(name): MaskHead(checkpoint, name) for name in names})

    def _losses(self, options: LossOptions) -> RcnnLosses:
        return CascadeLosses(self, options)

    def chance_losses(self, classes: int) -> dict[str, float]:
        return super().chance_losses(classes) | {"class": len(self.stages) * math.log(classes + 1)}

    def classified(
        self, levels: Maps, proposals: Sequence[Tensor], batch: Batch
    ) -> tuple[Sequence[Tensor], Tensor, Tensor]:
        """The boxes and deltas are the last stage's, and the logits are those of all stages together."""
        pooler, counts, scores = self.pooler(levels), [len(boxes) for boxes in proposals], []
        for stage in self.stages:
            logits, deltas = self.outputs_of(stage, pooler, proposals)
            scores.append(logits.float())
            if stage is not self.stages[-1]:
                each = zip(proposals, logits.split(counts), deltas.split(counts), batch.sizes, strict=True)
                proposals = [self.moved(stage, *of_image) for of_image in each]
        if self.conventions.score_fusion == "logits":
            return proposals, torch.stack(scores).mean(0), deltas
        return proposals, torch.stack(scores).log_softmax(2).logsumexp(0), deltas

    @torch.no_grad()
    def moved(self, stage: BoxHead, boxes: Tensor, logits: Tensor, deltas: Tensor, size: Size) -> Tensor:
        """One image's (R, 4) boxes for the next stage: those of the likeliest class, clipped."""
        own = of_class(deltas.unflatten(1, (-1, 4)), logits[:, :-1].argmax(1))
        boxes = box_ops.decode(own, boxes, stage.box_weights, self.conventions.delta_cap)
        # A NaN shows in the scores and the losses; here it would only stop the pooling.
        return box_ops.clip(boxes.nan_to_num()[None], [size], self.conventions)[0]


@dataclass(frozen=True)
class CascadeLosses(RcnnLosses):
    """As in Detectron2: regions are sampled once, and each later stage labels them where they then are."""

    head: CascadeHead

    def _of_box_heads(
        self, regions: Regions, samples: Samples, batch: Batch, targets: Sequence[Target]
    ) -> tuple[dict[str, LossTerm], Tensor]:
        """Each loss is the sum over the stages. The features get the mean of the stages' gradients."""
        head, stages, terms, features = self.head, self.head.stages, [], []
        for stage, next_overlap in zip(stages, [*head.family.overlaps[1:], None], strict=True):
            features.append(head.region_features(regions.pool(head.family.pooled_side)))
            logits, deltas = stage(_ScaleGradient.apply(features[-1], len(stages)))
            terms.append(self._box_losses(stage, logits, deltas, regions, samples))
            if next_overlap:
                parts = (rows.unflatten(0, samples.rows.shape) for rows in (regions.boxes, logits, deltas))
                boxes = torch.stack(
                    [head.moved(stage, *one) for one in zip(*parts, batch.sizes, strict=True)]
                )
                samples = _labelled_anew(samples, boxes, targets, next_overlap)
                regions = replace(regions, boxes=boxes.flatten(0, 1), classes=samples.true_classes.flatten())
        totals = {name: torch.stack([one[name].total for one in terms]).sum() for name in terms[0]}
        return {name: LossTerm(total, terms[0][name].count) for name, total in totals.items()}, features[0]


class _ScaleGradient(torch.autograd.Function):
    """The same values, with a gradient that is divided by a number."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, divisor: int) -> Tensor:
        ctx.divisor = divisor
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient / ctx.divisor, None


def _labelled_anew(samples: Samples, boxes: Tensor, targets: Sequence[Target], overlap: float) -> Samples:
    """boxes: (N, S, 4). Places that were left over stay so, and boxes that clipping has emptied join them."""
    counts = (samples.labels != IGNORED) & (box_ops.sides(boxes) > 0).all(-1)
    drawn = []
    for rows, own, counted, target in zip(samples.rows, boxes, counts, targets, strict=True):
        labels, objects = match(own, target, (overlap, overlap))
        drawn.append((rows, labels.where(counted, IGNORED), objects))
    return Samples.of(drawn, targets)


def _own(name: str) -> str:
    return name.rpartition(".")[2]
