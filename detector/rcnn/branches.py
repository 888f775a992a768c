"""The box, mask and keypoint heads. Each takes pooled features."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from weightport.detector.layers import Conv, Deconv, Linear, Stack, build
from weightport.model.checkpoint import Checkpoint


class BoxHead(Stack):
    def __init__(self, checkpoint: Checkpoint, name: str = "box") -> None:
        super().__init__(checkpoint, name, checkpoint.conventions.head_order == "relu-norm")
        self.scores: Linear = build(checkpoint, f"{name}.scores")
        self.deltas: Linear = build(checkpoint, f"{name}.deltas")
        self.box_weights = checkpoint.box_weights_of(f"{name}.deltas")
        neck = checkpoint.architecture.neck
        self.averages = not self.fcs and bool(neck and neck.tail and neck.tail.is_map)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """(R, K + 1) logits with the background last, and (R, 4K) deltas, or (R, 4) for all classes."""
        x = super().forward(x)
        if self.averages:
            x = x.mean((2, 3))
        return self.scores(x), self.deltas(x)


class MaskHead(Stack):
    def __init__(self, checkpoint: Checkpoint, name: str = "mask") -> None:
        super().__init__(checkpoint, name, checkpoint.conventions.head_order == "relu-norm")
        self.deconv: Deconv = build(checkpoint, f"{name}.deconv")
        self.logits: Conv = build(checkpoint, f"{name}.logits")

    def forward(self, x: Tensor, classes: Tensor) -> Tensor:  # type: ignore[override]
        """(R, M, M) logits, each for its region's class."""
        return of_class(self.of_every_class(x), classes)

    def of_every_class(self, x: Any) -> Any:
        return self.logits(self.deconv(super().forward(x)).relu_())


class KeypointHead(Stack):
    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint, "keypoint")
        self.logits: Deconv = build(checkpoint, "keypoint.logits")
        self.zero_padded = checkpoint.conventions.keypoint_upsampling == "zero-padded"

    def forward(self, x: Tensor) -> Tensor:
        """(R, P, side, side) logits, four times as fine as the input."""
        x = self.coarse(x)
        if self.zero_padded:  # the outermost ring is blended with zeros, and not with itself
            return F.interpolate(F.pad(x, (1, 1, 1, 1)), scale_factor=2, mode="bilinear")[..., 2:-2, 2:-2]
        return F.interpolate(x, scale_factor=2, mode="bilinear")

    def coarse(self, x: Any) -> Any:
        return self.logits(super().forward(x))


def of_class(outputs: Tensor, classes: Tensor) -> Tensor:
    """(R, K, ...) to (R, ...). A class-agnostic output, where K is 1, serves every class."""
    if outputs.shape[1] == 1:
        return outputs[:, 0]
    return outputs[torch.arange(len(outputs), device=outputs.device), classes]
