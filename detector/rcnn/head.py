"""An R-CNN's head, in steps that can be run one at a time."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from weightport.detector import boxes as box_ops
from weightport.detector.anchors import anchors
from weightport.detector.keypoints import decode_keypoints
from weightport.detector.mesh.heads import ShapeHeads
from weightport.detector.parts import Body, Maps, Trial
from weightport.detector.pooling import Pooler
from weightport.detector.rcnn.branches import BoxHead, KeypointHead, MaskHead
from weightport.detector.rcnn.losses import RcnnLosses
from weightport.detector.rcnn.rpn import Rpn, RpnOutputs, best_proposals
from weightport.detector.structures import (
    Batch,
    Detections,
    LossOptions,
    LossTerm,
    Regions,
    Size,
    Target,
    constant,
)
from weightport.model.checkpoint import Checkpoint
from weightport.model.families.rcnn import Rcnn
from weightport.model.families.rcnn_branches import Mask

_REGIONS_AT_ONCE = 256  # bounds the memory that a stage of the body takes as a box head
_POOLED_AT_ONCE, _DETECTIONS_AT_ONCE = 2048, 128  # and that of a crowded image's proposals and masks
_POOLED_ON_A_CPU = 512  # more would pass the size from which the allocator gets fresh pages for each tensor


class RcnnHead:
    """Faster R-CNN's, and whichever further branches the checkpoint has."""

    def __init__(self, checkpoint: Checkpoint, body: Body, fast: bool) -> None:
        family = checkpoint.architecture.head
        assert isinstance(family, Rcnn)
        self.family, self.conventions, self.fast, self._body = family, checkpoint.conventions, fast, body
        self.strides = tuple(level.stride for level in family.neck.levels())
        self.pooled_strides = self.strides[: family.neck.pooled_levels]
        self.rpn, self.box = Rpn(checkpoint), self._box_head(checkpoint)
        self.mask = self._mask_head(checkpoint, mask.heads) if (mask := family.branch(Mask)) else None
        self.keypoint = KeypointHead(checkpoint) if "keypoint" in family.outputs else None
        self.shapes = ShapeHeads.of(checkpoint)
        self.mask_reads_tail = Mask.reads_tail(family.neck)
        self.mask_side = family.pooled_side if self.mask_reads_tail else self.conventions.mask_side
        self.heatmap_side = 4 * self.conventions.keypoint_side
        layers = {"rpn": self.rpn, "box": self.box, "mask": self.mask, "keypoint": self.keypoint}
        layers |= vars(self.shapes) if self.shapes else {}
        self.layers: dict[str, nn.Module] = {
            name: layer for name, layer in layers.items() if layer is not None
        }

    def _box_head(self, checkpoint: Checkpoint) -> Any:
        return BoxHead(checkpoint)

    def _mask_head(self, checkpoint: Checkpoint, names: Sequence[str]) -> Any:
        return MaskHead(checkpoint)

    def losses(
        self,
        levels: Maps,
        batch: Batch,
        targets: Sequence[Target],
        seeds: Sequence[int],
        options: LossOptions,
    ) -> dict[str, LossTerm]:
        return self._losses(options).on(levels, batch, targets, seeds)

    def _losses(self, options: LossOptions) -> RcnnLosses:
        return RcnnLosses(self, options)

    def chance_losses(self, classes: int) -> dict[str, float]:
        choices = {"rpn_score": 2, "class": classes + 1, "mask": 2, "keypoint": self.heatmap_side**2}
        return {name: math.log(count) for name, count in choices.items()}

    def detections(self, levels: Maps, batch: Batch, min_score: float) -> list[Detections]:
        outputs = self.rpn(levels)
        proposals = self.proposals(outputs, batch)
        objectness = torch.cat(outputs.by_anchor()[0], 1)
        return self.chosen(levels, *self.classified(levels, proposals, batch), batch, min_score, objectness)

    def trial(self, levels: Maps, batch: Batch, regions: int) -> Trial:
        """The branches after the box head take one region of each image."""
        rpn = self.rpn(levels)
        proposals, dense = self.proposals(rpn, batch), torch.cat([level.flatten() for level in rpn.deltas])
        outputs, taken = {"rpn": list(rpn.logits)}, [boxes[:regions] for boxes in proposals]
        if not sum(map(len, taken)):
            return Trial(proposals, outputs, dense, dense[:0])
        _, logits, deltas = self.classified(levels, taken, batch)
        outputs["box"], best = [logits], [boxes[:1] for boxes in proposals]
        images = _image_of_each(best)
        few = Regions(torch.cat(best), images * 0, images, images * 0, self.pooler(levels))
        if self.mask is not None:
            outputs["mask"] = [self.mask_logits(few)]
        if self.keypoint is not None:
            outputs["keypoint"] = [self.keypoint(few.pool(self.conventions.keypoint_side))]
        return Trial(proposals, outputs, dense, deltas)

    def anchors(self, levels: Sequence[Tensor], batch: Batch) -> list[Tensor]:
        canvas = batch.pixels.shape[2], batch.pixels.shape[3]
        return anchors(levels, self.strides, canvas, self.conventions)

    def proposals(self, outputs: RpnOutputs, batch: Batch) -> list[Tensor]:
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
        counts = usable.sum(1).tolist()  # those that count come first
        return [image_boxes[:count] for image_boxes, count in zip(boxes, counts, strict=True)]

    def pooler(self, levels: Maps) -> Pooler:
        return Pooler(list(levels.values()), self.pooled_strides, self.conventions, self.fast)

    def region_features(self, pooled: Tensor) -> Tensor:
        """Pooled features after the end of the body, where a single-level detector runs that per region."""
        return self._body.tail(pooled) if self.family.neck.tail else pooled

    def classified(
        self, levels: Maps, proposals: Sequence[Tensor], batch: Batch
    ) -> tuple[Sequence[Tensor], Tensor, Tensor]:
        """Each image's boxes to which the deltas refer, and the logits and deltas."""
        return proposals, *self.outputs_of(self.box, self.pooler(levels), proposals)

    def outputs_of(self, box: BoxHead, pool: Pooler, proposals: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """(R, K + 1) logits and (R, 4K) or (R, 4) deltas, for the proposals of all images in a row."""
        boxes, images = torch.cat(list(proposals)), _image_of_each(proposals)
        tail = self.family.neck.tail
        step = _POOLED_ON_A_CPU if boxes.is_cpu else _POOLED_AT_ONCE
        if tail and tail.is_map:
            step = _REGIONS_AT_ONCE
        parts = [
            box(self.region_features(pool(some_boxes, their_images, self.family.pooled_side)))
            for some_boxes, their_images in zip(boxes.split(step), images.split(step), strict=True)
        ]
        return torch.cat([logits for logits, _ in parts]), torch.cat([deltas for _, deltas in parts])

    def mask_logits(self, regions: Regions) -> Tensor:
        """(R, M, M)."""
        assert self.mask is not None
        pooled = regions.pool(self.mask_side)
        return self.mask(self.region_features(pooled) if self.mask_reads_tail else pooled, regions.classes)

    def chosen(
        self,
        levels: Maps,
        proposals: Sequence[Tensor],
        logits: Tensor,
        deltas: Tensor,
        batch: Batch,
        min_score: float,
        objectness: Tensor | None = None,
    ) -> list[Detections]:
        """Choose the final boxes, and run the further heads on them.

        Args:
            objectness: (N, anchors), to tell whether the RPN overflowed.
        """
        counts = [len(boxes) for boxes in proposals]
        found, finite = [], []
        for image, (size, original) in enumerate(zip(batch.sizes, batch.original_sizes, strict=True)):
            references = box_ops.rescale(proposals[image], size, original, self.conventions)
            outputs = logits.split(counts)[image], deltas.split(counts)[image]
            found.append(self._best_boxes(references, *outputs, original, min_score))
            checked = outputs if objectness is None else (*outputs, objectness[image])
            finite.append(torch.cat([part.flatten().float() for part in checked]).isfinite().all())
        found = [
            replace(one, overflowed=not ok)
            for one, ok in zip(found, torch.stack(finite).tolist(), strict=True)
        ]
        if not self.family.branches:
            return found
        pooler = self.pooler(levels)
        return [self._with_branches(boxes, pooler, i, batch.sizes[i]) for i, boxes in enumerate(found)]

    def _best_boxes(
        self, proposals: Tensor, logits: Tensor, deltas: Tensor, size: Size, min_score: float
    ) -> Detections:
        conventions = self.conventions
        probabilities = logits.float().softmax(1)[:, :-1]
        per_class, weights = deltas.unflatten(1, (-1, 4)), conventions.box_weights[-4:]
        boxes = box_ops.decode(per_class, proposals[:, None], weights, conventions.delta_cap)
        boxes = box_ops.clip(boxes.flatten(0, 1)[None], [size], conventions).view_as(boxes)
        rows, classes = ((probabilities > min_score) & (box_ops.sides(boxes) > 0).all(2)).nonzero().unbind(1)
        boxes, scores = boxes.expand(*probabilities.shape, 4)[rows, classes], probabilities[rows, classes]
        kept = box_ops.nms_by_class(boxes, scores, classes, conventions.detection_nms)
        rows = kept.sort().values  # so that equal scores keep their order
        best = rows[scores[rows].argsort(descending=True, stable=True)][: conventions.max_detections or None]
        return Detections(boxes[best], scores[best], classes[best], size)

    def _with_branches(self, found: Detections, pooler: Pooler, image: int, size: Size) -> Detections:
        """The detections with their masks, keypoints and meshes."""
        if len(found) > _DETECTIONS_AT_ONCE and self.shapes is None:
            starts = range(0, len(found), _DETECTIONS_AT_ONCE)
            parts = [
                self._with_branches(found.select(slice(n, n + _DETECTIONS_AT_ONCE)), pooler, image, size)
                for n in starts
            ]
            names = (
                name for name in ("mask_probabilities", "keypoints") if getattr(parts[0], name) is not None
            )
            columns: dict[str, Any] = {
                name: torch.cat([getattr(part, name) for part in parts]) for name in names
            }
            return replace(found, **columns)
        boxes = box_ops.rescale(found.boxes, found.image_size, size, self.conventions)
        zeros = torch.zeros_like(found.classes)
        regions = Regions(boxes, found.classes, zeros + image, zeros, pooler)
        added: dict[str, Any] = {}
        if self.mask is not None:
            added["mask_probabilities"] = self.mask_logits(regions).float().sigmoid()
        if self.keypoint is not None:
            heatmaps = self.keypoint(regions.pool(self.conventions.keypoint_side))
            keypoints = decode_keypoints(heatmaps, box_ops.as_written(boxes, self.conventions))
            height, width = found.image_size
            added["keypoints"] = keypoints * constant((width / size[1], height / size[0], 1), keypoints)
        if self.shapes is not None:
            added["extras"] = self.shapes.predict(regions)
        return replace(found, **added)


def _image_of_each(per_image: Sequence[Tensor]) -> Tensor:
    return torch.cat([rows.new_full((len(rows),), i, dtype=torch.long) for i, rows in enumerate(per_image)])
