"""What one-stage heads share: the towers, the focal loss, and the choice of detections."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.ops import sigmoid_focal_loss

from weightport.detector import boxes as box_ops
from weightport.detector.anchors import anchors
from weightport.detector.layers import build, numbered
from weightport.detector.parts import Body, Maps, Trial
from weightport.detector.sampling import FOREGROUND, IGNORED, Samples
from weightport.detector.structures import Batch, Detections, LossOptions, LossTerm, Size, Target
from weightport.model.checkpoint import Checkpoint
from weightport.model.families.dense import PRIOR, TOWERS, Dense

_ALPHA, _GAMMA = 0.25, 2  # of the focal loss, in every framework
# Each (N, anchors, any), by level, row, column and anchor: the logits, the box outputs, and any others.
Outputs = Sequence[Tensor]


class DenseHead(ABC):
    def __init__(self, checkpoint: Checkpoint, body: Body, fast: bool) -> None:
        family = checkpoint.architecture.head
        assert isinstance(family, Dense)
        self.family, self.conventions = family, checkpoint.conventions
        self.geometry = self.conventions  # from which the anchors are made
        self.strides = tuple(level.stride for level in family.neck.levels())
        self._towers = [numbered(checkpoint, run) for run in TOWERS]
        others = (s.name for s in family.slots() if not s.name.startswith(TOWERS))
        self.last: dict[str, Any] = {name.partition(".")[2]: build(checkpoint, name) for name in others}
        self.layers: dict[str, nn.Module] = {
            "dense": nn.ModuleDict(self._towers[0] | self._towers[1] | self.last)
        }

    @abstractmethod
    def predict(self, classes: Any, boxes: Any, level: int) -> list[Any]:
        """One level's maps, in the order of `Outputs`, from the end of each tower."""

    @abstractmethod
    def boxes(self, regressed: Tensor, anchors: Tensor) -> Tensor:
        """(..., 4) in resized pixels."""

    @abstractmethod
    def match(self, anchors: Tensor, target: Target) -> tuple[Tensor, Tensor]:
        """Each anchor's label, and the row of its object."""

    @abstractmethod
    def box_losses(self, outputs: Outputs, anchors: Tensor, samples: Samples) -> dict[str, LossTerm]: ...

    def scores(self, outputs: Outputs) -> tuple[Tensor, Tensor]:
        """Shaped as the logits: the values by which candidates are chosen, and the scores that they get."""
        probabilities = outputs[0].sigmoid()
        return probabilities, probabilities

    def on_level(self, x: Any, level: int) -> list[Any]:
        ends = []
        for tower in self._towers:
            ends.append(x)
            for conv in tower.values():
                ends[-1] = conv.normed(ends[-1]).relu_()
        return self.predict(ends[0], ends[1], level)

    def outputs(self, levels: Maps) -> list[Outputs]:
        """Per level."""
        count = self.family.anchors
        return [
            [
                y.float().permute(0, 2, 3, 1).reshape(len(y), -1, y.shape[1] // count)
                for y in self.on_level(x, n)
            ]
            for n, x in enumerate(levels.values())
        ]

    def anchors(self, levels: Maps, batch: Batch) -> list[Tensor]:
        canvas = batch.pixels.shape[2], batch.pixels.shape[3]
        return anchors(list(levels.values()), self.strides, canvas, self.geometry)

    def labelled(self, anchors: Tensor, targets: Sequence[Target]) -> Samples:
        """Nothing is sampled: every anchor has a place."""
        rows = torch.arange(len(anchors), device=anchors.device)
        return Samples.of([(rows, *self.match(anchors, target)) for target in targets], targets)

    def losses(
        self,
        levels: Maps,
        batch: Batch,
        targets: Sequence[Target],
        seeds: Sequence[int],
        options: LossOptions,
    ) -> dict[str, LossTerm]:
        outputs = [torch.cat(parts, 1) for parts in zip(*self.outputs(levels), strict=True)]
        anchors = torch.cat(self.anchors(levels, batch))
        samples = self.labelled(anchors, targets)
        is_object = samples.labels == FOREGROUND
        wanted = torch.zeros_like(outputs[0])
        wanted.scatter_(2, samples.true_classes[..., None], is_object[..., None].float())
        each = sigmoid_focal_loss(outputs[0], wanted, _ALPHA, _GAMMA).sum(2)
        score = LossTerm(each.where(samples.labels != IGNORED, 0).sum(), is_object.sum())
        return {"class": score, **self.box_losses(outputs, anchors, samples)}

    def chance_losses(self, classes: int) -> dict[str, float]:
        """That of an object's anchor under the prior. The background adds next to nothing."""
        return {"class": -_ALPHA * (1 - PRIOR) ** _GAMMA * math.log(PRIOR)}

    def detections(self, levels: Maps, batch: Batch, min_score: float) -> list[Detections]:
        outputs, anchors, found = self.outputs(levels), self.anchors(levels, batch), []
        # A sum is finite only if all of its terms are.
        finite = torch.stack([part.sum((1, 2)) for level in outputs for part in level]).isfinite().all(0)
        for image, (size, original) in enumerate(zip(batch.sizes, batch.original_sizes, strict=True)):
            own = [[part[image] for part in level] for level in outputs]
            found.append(self._suppressed(self._candidates(own, anchors, size, min_score), original))
        return [replace(one, overflowed=not ok) for one, ok in zip(found, finite.tolist(), strict=True)]

    def trial(self, levels: Maps, batch: Batch, regions: int) -> Trial:
        outputs, anchors = self.outputs(levels), torch.cat(self.anchors(levels, batch))
        logits, regressed, *_ = (torch.cat(parts, 1) for parts in zip(*outputs, strict=True))
        best = logits.amax(2).topk(min(self.conventions.proposals_before_nms, len(anchors))).indices
        chosen = regressed.take_along_dim(best[..., None], 1)
        boxes = box_ops.clip(self.boxes(chosen, anchors[best]), batch.sizes, self.conventions)
        return Trial(list(boxes.nan_to_num()), {"dense": [logits]}, regressed, chosen[:, :regions])

    def _candidates(
        self, outputs: Sequence[Outputs], anchors: Sequence[Tensor], size: Size, min_score: float
    ) -> Detections:
        """Each level's best pairs of an anchor and a class, so one anchor can give several.

        A GPU does not wait to learn how many pass `min_score`. It gives the others a score of -1.
        """
        parts, most = [], self.conventions.proposals_before_nms
        for level, references in zip(outputs, anchors, strict=True):
            ranks, scores = (values.flatten() for values in self.scores(level))
            passes = ranks > min_score
            if ranks.is_cpu:
                places = passes.nonzero()[:, 0]
                places = places[ranks[places].topk(min(most, len(places))).indices]
            else:
                places = ranks.where(passes, -1).topk(min(most, len(ranks))).indices
            rows, classes = places // self.family.classes, places % self.family.classes
            parts.append(
                (
                    self.boxes(level[1][rows], references[rows]),
                    scores[places].where(passes[places], -1),
                    classes,
                )
            )
        boxes, scores, classes = map(torch.cat, zip(*parts, strict=True))
        return Detections(boxes, scores, classes, size)

    def _suppressed(self, found: Detections, original: Size) -> Detections:
        conventions, scores, classes = self.conventions, found.scores, found.classes
        boxes = box_ops.rescale(found.boxes, found.image_size, original, conventions)
        clipped = box_ops.clip(boxes[None], [original], conventions)[0]
        has_area, clips_first = (box_ops.sides(clipped) > 0).all(1), conventions.clipping == "before-nms"
        rows = ((has_area if clips_first else boxes.isfinite().all(1)) & (scores >= 0)).nonzero()[:, 0]
        compared = (clipped if clips_first else boxes)[rows]
        kept = box_ops.nms_by_class(compared, scores[rows], classes[rows], conventions.detection_nms)
        best = rows[kept][: conventions.max_detections or None]
        best = best if clips_first else best[has_area[best]]
        return Detections(clipped[best], scores[best], classes[best], original)
