"""An R-CNN's losses on one batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torchvision.ops import roi_align

from weightport.detector import boxes as box_ops
from weightport.detector.keypoints import encode_keypoints
from weightport.detector.mesh.losses import shape_losses
from weightport.detector.parts import Maps
from weightport.detector.pooling import Pooler
from weightport.detector.rcnn.branches import BoxHead, of_class
from weightport.detector.rcnn.rpn import RPN_WEIGHTS, RpnOutputs, best_proposals
from weightport.detector.sampling import FOREGROUND, IGNORED, Samples, draw, match
from weightport.detector.structures import Batch, LossOptions, LossTerm, Regions, Target, constant

if TYPE_CHECKING:
    from weightport.detector.rcnn.head import RcnnHead

# The IoU below which a candidate is background, and the one from which it is foreground.
_ANCHOR_THRESHOLDS, _REGION_THRESHOLDS = (0.3, 0.7), (0.5, 0.5)
_MASKS_AT_ONCE = 32
_ANCHOR_FOREGROUND = 0.5  # the most of an image's sampled anchors that may be objects


@dataclass(frozen=True)
class RcnnLosses:
    """Every branch runs in every step, on no regions if need be, so that every parameter has a gradient."""

    head: "RcnnHead"
    options: LossOptions

    def on(
        self, levels: Maps, batch: Batch, targets: Sequence[Target], seeds: Sequence[int]
    ) -> dict[str, LossTerm]:
        head = self.head
        generators = [torch.Generator(batch.pixels.device).manual_seed(int(seed)) for seed in seeds]
        anchors = head.anchors(list(levels.values()), batch)
        pooler = head.pooler(levels)
        outputs, losses = self._rpn(levels, pooler, torch.cat(anchors), targets, generators)
        boxes, samples = self._sample_regions(outputs, anchors, batch, targets, generators)

        owners = torch.arange(len(targets), device=boxes.device)[:, None].expand_as(samples.rows)
        regions = Regions(
            boxes.flatten(0, 1),
            samples.true_classes.flatten(),
            owners.flatten(),
            samples.objects.flatten(),
            pooler,
        )
        of_boxes, features = self._of_box_heads(regions, samples, batch, targets)
        losses |= of_boxes
        if not head.family.branches:
            return losses

        rows = (samples.labels.flatten() == FOREGROUND).nonzero()[:, 0]
        foreground = regions.select(rows)
        if head.mask is not None:
            shared = head.mask_reads_tail
            pooled = features[rows] if shared else foreground.pool(head.mask_side)
            if len(pooled) > _MASKS_AT_ONCE and any(target.mask_windows is not None for target in targets):
                # A crowded image fills every place for foreground, so the activations are not kept.
                parts = zip(
                    pooled.split(_MASKS_AT_ONCE), foreground.classes.split(_MASKS_AT_ONCE), strict=True
                )
                logits = torch.cat([checkpoint(head.mask, *part, use_reentrant=False) for part in parts])
            else:
                logits = head.mask(pooled, foreground.classes)
            losses["mask"] = self._mask_loss(logits, foreground, targets)
        if head.keypoint is not None:
            losses["keypoint"] = self._keypoint_loss(foreground, targets)
        if head.shapes is not None:
            losses |= shape_losses(head.shapes, foreground, targets, seeds)
        return losses

    def _rpn(
        self,
        levels: Maps,
        pooler: Pooler,
        anchors: Tensor,
        targets: Sequence[Target],
        generators: Sequence[torch.Generator],
    ) -> tuple[RpnOutputs, dict[str, LossTerm]]:
        options, drawn = self.options, []
        for target, generator in zip(targets, generators, strict=True):
            labels, objects = match(anchors, target, _ANCHOR_THRESHOLDS, keep_best=True)
            rows, labels = draw(labels, options.anchors_per_image, _ANCHOR_FOREGROUND, generator)
            drawn.append((rows, labels, objects[rows]))
        samples = Samples.of(drawn, targets)

        rpn = self.head.rpn
        if self.head.fast and rpn.reads_3x3:
            # Only the sampled anchors have a loss, so only they are computed with a gradient.
            logits, deltas = rpn.at(pooler.cells, samples.rows)
            with torch.no_grad():
                outputs = rpn(levels)
        else:
            outputs = rpn(levels)
            logits, deltas = (torch.cat(parts, 1) for parts in outputs.by_anchor())
            logits, deltas = logits.gather(1, samples.rows), deltas.take_along_dim(samples.rows[..., None], 1)

        counts, is_object = samples.labels != IGNORED, samples.labels == FOREGROUND
        score = F.binary_cross_entropy_with_logits(logits.float(), is_object.float(), reduction="none")
        wanted = box_ops.encode(samples.true_boxes, anchors[samples.rows], RPN_WEIGHTS)
        return outputs, {
            "rpn_score": LossTerm(score.where(counts, 0).sum(), counts.sum()),
            "rpn_box": LossTerm(_regression(deltas, wanted, is_object, options.rpn_beta), counts.sum()),
        }

    @torch.no_grad()
    def _sample_regions(
        self,
        outputs: RpnOutputs,
        anchors: Sequence[Tensor],
        batch: Batch,
        targets: Sequence[Target],
        generators: Sequence[torch.Generator],
    ) -> tuple[Tensor, Samples]:
        """(N, S, 4) boxes, drawn from the proposals and the true boxes."""
        options, head = self.options, self.head
        before_nms = 2000 if head.strides[1:] else 12000  # per level
        proposals, usable = best_proposals(
            outputs, anchors, batch.sizes, head.conventions, before_nms, options.proposals_after_nms
        )
        count = options.rois_per_image
        missing = max(count - proposals.shape[1], 0)  # every image fills the same number of places
        proposals, usable = F.pad(proposals, (0, 0, 0, missing)), F.pad(usable, (0, missing))
        boxes, drawn = [], []
        for image, (target, generator) in enumerate(zip(targets, generators, strict=True)):
            candidates = torch.cat([proposals[image], target.boxes])
            labels, objects = match(candidates, target, _REGION_THRESHOLDS)
            labels = labels.where(F.pad(usable[image], (0, len(target.boxes)), value=True), IGNORED)
            rows, labels = draw(labels, count, options.roi_foreground, generator)
            boxes.append(candidates[rows])
            drawn.append((rows, labels, objects[rows]))
        return torch.stack(boxes), Samples.of(drawn, targets)

    def _of_box_heads(
        self, regions: Regions, samples: Samples, batch: Batch, targets: Sequence[Target]
    ) -> tuple[dict[str, LossTerm], Tensor]:
        """The losses, and the regions' features."""
        head = self.head
        features = head.region_features(regions.pool(head.family.pooled_side))
        logits, deltas = head.box(features)
        return self._box_losses(head.box, logits, deltas, regions, samples), features

    def _box_losses(
        self, box: BoxHead, logits: Tensor, deltas: Tensor, regions: Regions, samples: Samples
    ) -> dict[str, LossTerm]:
        labels = samples.labels.flatten()
        counts, is_object = labels != IGNORED, labels == FOREGROUND
        background = logits.shape[1] - 1
        score = F.cross_entropy(
            logits.float(), regions.classes.where(is_object, background), reduction="none"
        )
        wanted = box_ops.encode(samples.true_boxes.flatten(0, 1), regions.boxes, box.box_weights)
        own = of_class(deltas.unflatten(1, (-1, 4)), regions.classes)
        return {
            "class": LossTerm(score.where(counts, 0).sum(), counts.sum()),
            "box": LossTerm(_regression(own, wanted, is_object, self.options.box_beta), counts.sum()),
        }

    def _mask_loss(self, logits: Tensor, regions: Regions, targets: Sequence[Target]) -> LossTerm:
        """An object whose mask is absent or empty teaches this head nothing."""
        conventions, side = self.head.conventions, logits.shape[-1]
        rois = torch.cat(
            [regions.objects[:, None].float(), box_ops.as_written(regions.boxes, conventions)], 1
        )
        counts = (regions.images == torch.arange(len(targets), device=rois.device)[:, None]).sum(1).tolist()
        total, count = logits[:0].float().sum(), regions.images.new_zeros(())
        for target, own_rois, own in zip(targets, rois.split(counts), logits.split(counts), strict=True):
            if target.masks is not None and len(own):
                masks = target.masks[:, None].float()
                if target.mask_windows is not None:
                    windows = target.mask_windows[own_rois[:, 0].long()]
                    scales = (masks.shape[-1] / box_ops.sides(windows)).repeat(1, 2)
                    own_rois = torch.cat(
                        [own_rois[:, :1], (own_rois[:, 1:] - windows[:, :2].repeat(1, 2)) * scales], 1
                    )
                wanted = roi_align(masks, own_rois, side, aligned=conventions.pooling == "aligned")[:, 0]
                each = F.binary_cross_entropy_with_logits(own.float(), wanted, reduction="none")
                has_mask = masks.flatten(1).amax(1)[own_rois[:, 0].long()] > 0
                total = total + each.sum((1, 2)).where(has_mask, 0).sum()
                count = count + has_mask.sum() * side**2
        return LossTerm(total, count)

    def _keypoint_loss(self, regions: Regions, targets: Sequence[Target]) -> LossTerm:
        branch = self.head.keypoint
        assert branch is not None
        unlabelled = regions.boxes.new_zeros(1, branch.logits.weight.shape[1], 3)
        every = [
            unlabelled.expand(len(t.boxes), -1, -1) if t.keypoints is None else t.keypoints for t in targets
        ]
        firsts = constant([0, *(len(t.boxes) for t in targets)], regions.boxes, torch.long).cumsum(0)
        keypoints = torch.cat([part for part in every if len(part)] or [unlabelled])
        keypoints = keypoints[firsts[regions.images] + regions.objects]
        boxes = box_ops.as_written(regions.boxes, self.head.conventions)
        cells, counts = encode_keypoints(keypoints, boxes, self.head.heatmap_side)
        rows = counts.any(1).nonzero()[:, 0]
        pooled = regions.select(rows).pool(self.head.conventions.keypoint_side)
        logits = branch(pooled).float().flatten(2).flatten(0, 1)
        each = F.cross_entropy(logits, cells[rows].flatten(), reduction="none")
        return LossTerm(each.where(counts[rows].flatten(), 0).sum(), counts.sum())


def _regression(deltas: Tensor, wanted: Tensor, is_object: Tensor, beta: float) -> Tensor:
    each = F.smooth_l1_loss(deltas.float(), wanted, reduction="none", beta=beta)
    return each.where(is_object[..., None], 0).sum()
