"""A whole detector, in steps that can be run one at a time."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from weightport.detector import boxes as box_ops
from weightport.detector.anchors import anchors
from weightport.detector.backbone import Backbone
from weightport.detector.heads import BoxHead, KeypointHead, MaskHead
from weightport.detector.keypoints import decode_keypoints
from weightport.detector.mesh.heads import ShapeHeads
from weightport.detector.pooling import Pooler
from weightport.detector.preprocessing import ImageSize
from weightport.detector.rpn import Pyramid, Rpn, RpnOutputs, best_proposals
from weightport.detector.structures import Batch, Detections, Regions, Size, constant
from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import WeightportError
from weightport.model.words import counted

Levels = Mapping[str, Tensor]
MIN_SCORE = 0.05
REGION_SIDE = 14  # of the features that res5, the mask head and the keypoint head are given
_REGIONS_AT_ONCE = 256  # bounds the memory that res5 takes as a box head


class Detector(Backbone):
    """Faster R-CNN, and whichever further heads the checkpoint has."""

    def _build(self, checkpoint: Checkpoint) -> None:
        architecture = self.architecture
        if "box" not in architecture.heads:
            raise WeightportError(
                f"These weights are a {architecture.body_name} with no box head, so they detect nothing.",
                "Train a detector from them with `weightport finetune`.",
            )
        super()._build(checkpoint)
        self.fpn = Pyramid(checkpoint) if architecture.neck == "fpn" else None
        self.rpn = Rpn(checkpoint)
        self.box = BoxHead(checkpoint)
        self.mask = MaskHead(checkpoint) if "mask" in architecture.heads else None
        self.keypoint = KeypointHead(checkpoint) if "keypoint" in architecture.heads else None
        self.shapes = ShapeHeads.attached(self, checkpoint)

        self.strides = (4, 8, 16, 32, 64) if self.fpn else (16,)
        self.res5_is_head = self.fpn is None and "res5" in self.stage_names
        if self.res5_is_head:
            self.stage_names = self.stage_names[:-1]
        self.box_side = self._box_side()
        self._check_anchors(checkpoint)

    def _box_side(self) -> int:
        if self.res5_is_head:
            return REGION_SIDE
        channels = len(self.box.convs[-1].weight) if self.box.convs else self.rpn.convs[0].weight.shape[1]
        return math.isqrt((self.top or self.box).fcs[0].weight.shape[1] // channels)

    def _check_anchors(self, checkpoint: Checkpoint) -> None:
        sizes, ratios = len(self.conventions.anchor_sizes), len(self.conventions.anchor_ratios)
        scored, levels = len(self.rpn.objectness.weight), len(self.strides)
        if sizes % levels or sizes * ratios != scored * levels:
            key = checkpoint.key_of("rpn.objectness")
            raise WeightportError(
                f"{key} scores {scored} anchors per cell on {counted(levels, 'level')}, "
                f"which {sizes} anchor sizes and {ratios} ratios do not give.",
                "Give the model's --config, or --set anchor_sizes=... and --set anchor_ratios=...",
                key,
            )

    def levels(self, stages: Levels) -> Levels:
        """The maps that the RPN and the heads read: p2 to p6, or the one stage of stride 16."""
        last = self.stage_names[-1]
        if self.fpn is None:
            return {last: stages[last]}
        return self.fpn({**stages, last: self.closed(stages[last])})

    def anchors(self, levels: Sequence[Tensor], batch: Batch) -> list[Tensor]:
        canvas = batch.pixels.shape[2], batch.pixels.shape[3]
        return anchors(levels, self.strides, canvas, self.conventions)

    def proposals(self, outputs: RpnOutputs, batch: Batch, limit: int | None = None) -> list[Tensor]:
        """Per image, (R, 4) in resized pixels, best first."""
        conventions = self.conventions
        boxes, usable = best_proposals(
            outputs,
            self.anchors(outputs.logits, batch),
            batch.sizes,
            conventions,
            conventions.proposals_before_nms,
            conventions.proposals_after_nms,
        )
        return [image_boxes[rows][:limit] for image_boxes, rows in zip(boxes, usable, strict=True)]

    def pooler(self, levels: Levels) -> Pooler:
        return Pooler(list(levels.values()), self.strides, self.conventions, self.fast)

    def region_features(self, pooled: Tensor) -> Tensor:
        """Pooled features after the end of the body, where a single-level detector runs that per region."""
        if self.res5_is_head:
            return self.closed(self.get_submodule("res5")(pooled))
        return self.top(pooled) if self.top else pooled

    @property
    def mask_reads_res5(self) -> bool:
        return self.res5_is_head and self.mask is not None and not self.mask.convs

    def box_outputs(self, levels: Levels, proposals: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """(R, K + 1) logits and (R, 4K) or (R, 4) deltas, for the proposals of all images in a row."""
        pool, boxes, images = self.pooler(levels), torch.cat(list(proposals)), _image_of_each(proposals)
        step = _REGIONS_AT_ONCE if self.res5_is_head else max(len(boxes), 1)
        parts = [
            self.box(self.region_features(pool(some_boxes, their_images, self.box_side)))
            for some_boxes, their_images in zip(boxes.split(step), images.split(step), strict=True)
        ]
        return torch.cat([logits for logits, _ in parts]), torch.cat([deltas for _, deltas in parts])

    def mask_logits(self, regions: Regions) -> Tensor:
        """(R, M, M)."""
        assert self.mask is not None
        pooled = regions.pool(REGION_SIDE)
        return self.mask(self.region_features(pooled) if self.mask_reads_res5 else pooled, regions.classes)

    def detections(
        self,
        levels: Levels,
        proposals: Sequence[Tensor],
        logits: Tensor,
        deltas: Tensor,
        batch: Batch,
        min_score: float = MIN_SCORE,
    ) -> list[Detections]:
        """Choose the final boxes, and run the further heads on them."""
        counts = [len(boxes) for boxes in proposals]
        found = []
        for image, (size, original) in enumerate(zip(batch.sizes, batch.original_sizes, strict=True)):
            references = box_ops.rescale(proposals[image], size, original, self.conventions)
            outputs = logits.split(counts)[image], deltas.split(counts)[image]
            found.append(self._best_boxes(references, *outputs, original, min_score))
        if self.architecture.heads == ("box",):
            return found
        pooler = self.pooler(levels)
        return [self._described(boxes, pooler, i, batch.sizes[i]) for i, boxes in enumerate(found)]

    @torch.no_grad()
    def detect(
        self, images: Sequence[Tensor], size: ImageSize = None, min_score: float = MIN_SCORE
    ) -> list[Detections]:
        """Every step, on images as `prepare` takes them."""
        batch = self.prepare(images, size)
        levels = self.levels(self.stages(batch.pixels))
        outputs = self.rpn(levels)
        proposals = self.proposals(outputs, batch)
        found = self.detections(levels, proposals, *self.box_outputs(levels, proposals), batch, min_score)
        finite = torch.cat(outputs.by_anchor()[0], 1).isfinite().all(1).tolist()
        return [one if ok else replace(one, overflowed=True) for one, ok in zip(found, finite, strict=True)]

    def _best_boxes(
        self, proposals: Tensor, logits: Tensor, deltas: Tensor, size: Size, min_score: float
    ) -> Detections:
        conventions = self.conventions
        probabilities = logits.float().softmax(1)[:, :-1]
        rows, classes = (probabilities > min_score).nonzero().unbind(1)
        per_class = deltas.unflatten(1, (-1, 4)).expand(-1, probabilities.shape[1], -1)
        boxes = box_ops.decode(
            per_class[rows, classes], proposals[rows], conventions.box_weights, conventions.delta_cap
        )
        boxes, scores = box_ops.clip(boxes[None], [size], conventions)[0], probabilities[rows, classes]
        # Classes are set apart by offsets, which would cost float32 its fractions of a pixel.
        exact = torch.float32 if boxes.is_mps else torch.float64
        rows = (box_ops.sides(boxes) > 0).all(1).nonzero()[:, 0]
        kept = batched_nms(
            boxes[rows].to(exact), scores[rows].to(exact), classes[rows], conventions.detection_nms
        )
        rows = rows[kept.sort().values]  # so that equal scores keep their order
        best = rows[scores[rows].argsort(descending=True, stable=True)][: conventions.max_detections or None]
        overflowed = not (logits.isfinite().all() and deltas.isfinite().all())
        return Detections(boxes[best], scores[best], classes[best], size, overflowed=overflowed)

    def _described(self, found: Detections, pooler: Pooler, image: int, size: Size) -> Detections:
        boxes = box_ops.rescale(found.boxes, found.image_size, size, self.conventions)
        zeros = torch.zeros_like(found.classes)
        regions = Regions(boxes, found.classes, zeros + image, zeros, pooler)
        added: dict[str, Any] = {}
        if self.mask is not None:
            added["mask_probabilities"] = self.mask_logits(regions).float().sigmoid()
        if self.keypoint is not None:
            heatmaps = self.keypoint(regions.pool(REGION_SIDE))
            keypoints = decode_keypoints(heatmaps, box_ops.as_written(boxes, self.conventions))
            height, width = found.image_size
            added["keypoints"] = keypoints * constant((width / size[1], height / size[0], 1), keypoints)
        if self.shapes is not None:
            added["extras"] = self.shapes.predict(regions)
        return replace(found, **added)


def _image_of_each(per_image: Sequence[Tensor]) -> Tensor:
    return torch.cat([rows.new_full((len(rows),), i, dtype=torch.long) for i, rows in enumerate(per_image)])
