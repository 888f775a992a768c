"""The region proposal network, and the choice of proposals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import nms

from weightport.detector import boxes as box_ops
from weightport.detector.cells import Cells
from weightport.detector.layers import Conv, Stack, build
from weightport.detector.structures import Size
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
    candidates, ranks = [], []
    for logits, deltas, references in zip(*outputs.by_anchor(), anchors, strict=True):
        scores, best = logits.float().topk(min(before_nms, logits.shape[1]))
        chosen = deltas.gather(1, best[..., None].expand(-1, -1, 4))
        boxes = box_ops.decode(chosen, references[best], RPN_WEIGHTS, conventions.delta_cap)
        boxes = box_ops.clip(boxes, sizes, conventions)
        usable = (box_ops.sides(boxes) >= conventions.proposal_min_size).all(-1) & scores.isfinite()
        if conventions.proposal_min_score:
            usable &= scores.sigmoid() >= conventions.proposal_min_score
        boxes, scores = boxes.nan_to_num(), scores.where(usable, -torch.inf)
        candidates.append(boxes)
        ranks.append(scores.where(_survivors(boxes, scores, conventions.proposal_nms), -torch.inf))
    scores, best = torch.cat(ranks, 1).sort(dim=1, descending=True, stable=True)
    best = best[:, :after_nms, None].expand(-1, -1, 4)
    return torch.cat(candidates, 1).gather(1, best), scores[:, :after_nms] > -torch.inf


def _survivors(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    """(N, R): which boxes NMS keeps within each image."""
    kept = torch.zeros_like(scores, dtype=torch.bool)
    # On the CPU the cost is in the pairs. Elsewhere it is in waiting for each call, so images share one.
    together = 1 if boxes.is_cpu else max(_BOXES_PER_NMS // boxes.shape[1], 1)
    for flags, some, ranks in zip(*(part.split(together) for part in (kept, boxes, scores)), strict=True):
        apart = torch.arange(len(some), device=some.device)[:, None, None] * (some.max() + 1)
        flags.view(-1).index_fill_(0, nms((some + apart).flatten(0, 1), ranks.flatten(), threshold), True)
    return kept
