"""ConvNeXt."""

import torch
from torch import Tensor

from weightport.detector.bodies.groups import Residual, activate, channels_first, channels_last
from weightport.detector.bodies.staged import StagedBody
from weightport.detector.parts import Maps
from weightport.model.checkpoint import Checkpoint
from weightport.model.families.convnext import ConvNeXt
from weightport.model.families.staged import STAGES


class ConvNeXtBlock(Residual):
    """Takes and gives (N, H, W, C)."""

    def __init__(self, checkpoint: Checkpoint, name: str) -> None:
        super().__init__(checkpoint, name)
        self.activation = checkpoint.conventions.activation

    def forward(self, x: Tensor) -> Tensor:
        y = self["norm"](channels_last(self["conv_dw"](channels_first(x))))
        y = activate(self["mlp.fc1"](y), self.activation)
        if "mlp.grn.weight" in self:
            sizes = torch.linalg.vector_norm(y.float(), dim=(1, 2), keepdim=True)
            shares = sizes / (sizes.mean(3, keepdim=True) + 1e-6)
            y = torch.addcmul(
                self["mlp.grn.bias"](y), y, (1 + self["mlp.grn.weight"](shares) * shares).to(y.dtype)
            )
        return self.added(x, self["mlp.fc2"](y), "gamma")


class ConvNeXtBody(StagedBody):
    def __init__(self, checkpoint: Checkpoint) -> None:
        family = checkpoint.architecture.body
        assert isinstance(family, ConvNeXt)
        self._blocks = [
            {name: ConvNeXtBlock(checkpoint, name) for name in family.blocks_of(s)} for s in STAGES
        ]
        self._names = [feature.name for feature in family.features()]
        super().__init__(checkpoint, {name: block for stage in self._blocks for name, block in stage.items()})

    def stages(self, pixels: Tensor, last: str = "") -> dict[str, Tensor]:
        """`last` is ignored, since every neck reads the last stage."""
        body, outputs = self._body, {}
        x = body["stem.1"](channels_last(body["stem.0"](pixels)))
        for stage, name in enumerate(self._names):
            if stage:
                x = channels_first(body[f"stages.{stage}.downsample.0"](x))
                x = channels_last(body[f"stages.{stage}.downsample.1"](x))
            for block in self._blocks[stage].values():
                x = block(x)
            outputs[name] = channels_first(x)
        return outputs

    def logits(self, stages: Maps) -> Tensor:
        x = channels_last(stages["stage4"])
        pooled = (
            self._body["head.norm"](x.mean((1, 2)))
            if "head.norm" in self._body
            else self._body["norm3"](x).mean((1, 2))
        )
        return self.layers["classifier"](pooled)
