"""Swin Transformer."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from weightport.detector.bodies.attention import Block, Windows
from weightport.detector.bodies.groups import channels_first, channels_last, in_whole_patches
from weightport.detector.bodies.staged import StagedBody
from weightport.detector.parts import Maps
from weightport.model.checkpoint import Checkpoint
from weightport.model.families.staged import STAGES
from weightport.model.families.swin import BIAS_TABLE, Swin
from weightport.passes.buffers import window_index


class SwinBlock(Block):
    index: Tensor

    def __init__(self, checkpoint: Checkpoint, name: str, heads: int, window: int) -> None:
        super().__init__(checkpoint, name)
        self.heads, self.activation = heads, checkpoint.conventions.activation
        self.register_buffer("index", torch.from_numpy(window_index(window)), persistent=False)

    def forward(self, x: Tensor, windows: Windows) -> Tensor:
        return self.mix_channels(self.attend(x, windows, partial(self._bias, windows, x.shape[0])))

    def _bias(self, windows: Windows, images: int, queries: Tensor) -> Tensor:
        # CUDA's fused attention takes only a bias whose last axis is contiguous.
        bias = F.embedding(self.index, self[BIAS_TABLE](queries)).permute(2, 0, 1).contiguous()[None]
        return bias if windows.mask is None else (bias + windows.mask).repeat(images, 1, 1, 1)


class SwinBody(StagedBody):
    def __init__(self, checkpoint: Checkpoint) -> None:
        family = checkpoint.architecture.body
        assert isinstance(family, Swin)
        self._family, self._conventions = family, checkpoint.conventions
        self._blocks = [
            {
                name: SwinBlock(checkpoint, name, family.heads[s], family.windows[s])
                for name in family.blocks_of(s)
            }
            for s in STAGES
        ]
        super().__init__(checkpoint, {name: block for stage in self._blocks for name, block in stage.items()})

    def stages(self, pixels: Tensor, last: str = "") -> dict[str, Tensor]:
        """`last` is ignored, since every neck reads the last stage."""
        body, outputs = self._body, {}
        pixels = in_whole_patches(pixels, self._family.patch, self._conventions.partial_patches)
        x = body["patch_embed.norm"](channels_last(body["patch_embed.proj"](pixels)))
        for stage, feature in enumerate(self._family.features()):
            if stage:
                x = body[f"layers.{stage}.downsample.reduction"](
                    body[f"layers.{stage}.downsample.norm"](_merged(x))
                )
            size, side = (x.shape[1], x.shape[2]), self._family.windows[stage]
            pads_first = self._conventions.window_padding == "before-shift"
            windows = (
                Windows(size, side, x.device),
                Windows(size, side, x.device, self._shifts(stage, x), pads_first),
            )
            x = x.reshape(x.shape[0], -1, feature.width)
            for number, block in enumerate(self._blocks[stage].values()):
                x = block(x, windows[number % 2])
            x = x.reshape(x.shape[0], *size, feature.width)
            outputs[feature.name] = channels_first(x)
        return outputs

    def _shifts(self, stage: int, x: Tensor) -> Tensor:
        """Along the rows and the columns, in every second block."""
        rule, side = self._conventions.window_shift, self._family.windows[stage]
        is_large = torch.stack(
            [torch.arange(length, device=x.device)[-1] >= side for length in x.shape[1:3]]
        ).long()
        if rule == "unless-small":
            is_large = is_large * is_large.flip(0)
        elif rule != "per-axis":
            built = self._conventions.built_size // self._family.features()[stage].stride
            is_large = torch.full_like(is_large, int(rule == "always" or built > side))
        return is_large * (side // 2)

    def logits(self, stages: Maps) -> Tensor:
        norm = self._body["norm" if "norm" in self._body else "norm3"]
        return self.layers["classifier"](norm(channels_last(stages["stage4"])).mean((1, 2)))


def _merged(x: Tensor) -> Tensor:
    """(N, H, W, C) to (N, H / 2, W / 2, 4 * C). An odd side is padded."""
    height, width = ((side + 1) // 2 for side in x.shape[1:3])
    x = F.pad(x, (0, 0, 0, 2 * width - x.shape[2], 0, 2 * height - x.shape[1]))
    cells = x.reshape(x.shape[0], height, 2, width, 2, -1).permute(0, 1, 3, 4, 2, 5)
    return cells.reshape(x.shape[0], height, width, -1)
