"""The region proposal network, and the choice of proposals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import nms

from weightport.detector import boxes as box_ops
from weightport.detector.cells import Cells
from weightport.detector.layers import Conv, Stack, build
from weightport.detector.structures import Size, constant
from weightport.model.checkpoint import Checkpoint
from weightport.model.conventions import Conventions

RPN_WEIGHTS = (1, 1, 1, 1)
_BOXES_PER_NMS = 65536  # a GPU's table of pairs then takes 512 MiB


@dataclass(frozen=True)
class RpnOutputs:
    """
    Attributes:
        logits: per level, (N, A, H, W).
        deltas: per level, (N, 4A, H, W).
    """

    logits: list[Tensor]
    deltas: list[Tensor]

    def by_anchor(self) -> tuple[list[Tensor], list[Tensor]]:
        """Per level, (N, H * W * A) and (N, H * W * A, 4)."""
        return (
            [level.permute(0, 2, 3, 1).flatten(1) for level in self.logits],
            [level.permute(0, 2, 3, 1).reshape(len(level), -1, 4) for level in self.deltas],
        )


class Rpn(Stack):
    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint, "rpn")
        self.objectness: Conv = build(checkpoint, "rpn.objectness")
        self.deltas: Conv = build(checkpoint, "rpn.deltas")

    def forward(self, levels: Mapping[str, Tensor]) -> RpnOutputs:  # type: ignore[override]
        logits, deltas = zip(*map(self.on_level, levels.values()), strict=True)
        return RpnOutputs(list(logits), list(deltas))

    def on_level(self, level: Any) -> tuple[Any, Any]:
        """The logits and the deltas."""
        hidden = super().forward(level)
        return self.objectness(hidden), self.deltas(hidden)

    @property
    def reads_3x3(self) -> bool:
        """Whether an anchor's outputs depend on its cell's neighbourhood alone, as `at` needs."""
        return len(self.convs) == 1 and self.convs[0].norm is None and self.convs[0].weight.shape[2] == 3

    def at(self, cells: Cells, anchors: Tensor) -> tuple[Tensor, Tensor]:
        """The (N, S) logits and (N, S, 4) deltas of the anchors in those (N, S) rows, and of no others."""

        def apply(conv: Conv, x: Tensor) -> Tensor:
            return F.linear(x, conv.weight.flatten(1), conv.bias)

        per_cell = len(self.objectness.weight)
        hidden = apply(self.convs[0], cells.neighbourhoods(anchors // per_cell).flatten(2)).relu()
        shape = (anchors % per_cell)[..., None]
        deltas = apply(self.deltas, hidden).unflatten(2, (-1, 4)).take_along_dim(shape[..., None], 2)
        return apply(self.objectness, hidden).gather(2, shape)[..., 0], deltas[:, :, 0]


@torch.no_grad()
def best_proposals(
    outputs: RpnOutputs,
    anchors: Sequence[Tensor],
    sizes: Sequence[Size],
    conventions: Conventions,
    before_nms: int,
    after_nms: int,
) -> tuple[Tensor, Tensor]:
    """(N, R, 4) boxes, best first, and (N, R) for which of them count.

    Rejected boxes are marked and not removed, so that no shape depends on a value held by the device.
    """
    picked = []
    for logits, deltas, references in zip(*outputs.by_anchor(), anchors, strict=True):
        scores, best = logits.float().topk(min(before_nms, logits.shape[1]))
        picked.append((scores, deltas.gather(1, best[..., None].expand(-1, -1, 4)), references[best]))
    scores, deltas, references = (torch.cat(column, 1) for column in zip(*picked, strict=True))
    boxes = box_ops.decode(deltas, references, RPN_WEIGHTS, conventions.delta_cap)
    boxes = box_ops.clip(boxes, sizes, conventions)
    usable = (box_ops.sides(boxes) >= conventions.proposal_min_size).all(-1) & scores.isfinite()
    if conventions.proposal_min_score:
        usable &= scores.sigmoid() >= conventions.proposal_min_score
    boxes, scores = boxes.nan_to_num(), scores.where(usable, -torch.inf)
    kept = _survivors(boxes, scores, [level[0].shape[1] for level in picked], conventions.proposal_nms)
    scores, best = scores.where(kept, -torch.inf).sort(dim=1, descending=True, stable=True)
    return boxes.gather(1, best[:, :after_nms, None].expand(-1, -1, 4)), scores[:, :after_nms] > -torch.inf


def _survivors(boxes: Tensor, scores: Tensor, counts: Sequence[int], threshold: float) -> Tensor:
    """(N, R): which boxes NMS keeps within each image and level. `counts` are those of the levels.

    On the CPU the cost is in the pairs. Elsewhere it is in waiting for each call, so they share calls.
    """
    if not boxes.is_cpu and scores.numel() <= box_ops.BOXES_IN_ONE_NMS:
        levels = constant(np.repeat(np.arange(len(counts)), counts)[:, None] * (1, 0, 1, 0), boxes)
        return _in_one_call(boxes + levels * (boxes.max() + 1), scores, threshold)  # side by side
    kept = []
    for level, ranks in zip(boxes.split(list(counts), 1), scores.split(list(counts), 1), strict=True):
        together = 1 if boxes.is_cpu else max(_BOXES_PER_NMS // level.shape[1], 1)
        parts = zip(level.split(together), ranks.split(together), strict=True)
        kept.append(torch.cat([_in_one_call(*part, threshold) for part in parts]))
    return torch.cat(kept, 1)


def _in_one_call(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    if len(boxes) > 1:  # one image below the other
        images = constant(np.arange(len(boxes))[:, None, None] * (0, 1, 0, 1), boxes)
        boxes = boxes + images * (boxes[..., 3].max() + 1)
    rows = nms(boxes.flatten(0, 1), scores.flatten(), threshold)
    return scores.new_zeros(scores.numel(), dtype=torch.bool).index_fill_(0, rows, True).view(scores.shape)
