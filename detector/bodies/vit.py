"""The plain vision transformer."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from weightport.detector.bodies.attention import Block, Windows
from weightport.detector.bodies.groups import Group, channels_first, channels_last, in_whole_patches
from weightport.detector.layers import build
from weightport.detector.parts import Maps
from weightport.model.checkpoint import Checkpoint
from weightport.model.families.vit import TOKENS, Vit
from weightport.passes.resampling import MARGIN, resampled


class VitBlock(Block):
    def __init__(self, checkpoint: Checkpoint, family: Vit, number: int) -> None:
        super().__init__(checkpoint, f"body.blocks.{number}")
        conventions = checkpoint.conventions
        self.heads = conventions.attention_heads
        self.activation = "swiglu" if family.swiglu else conventions.activation
        self.window = conventions.attention_windows[number] if any(conventions.attention_windows) else 0

    def forward(self, x: Tensor, size: tuple[int, int], windows: Windows | None) -> Tensor:
        seen = (self.window, self.window) if windows else size
        return self.mix_channels(self.attend(x, windows, partial(self._relative_positions, seen)))

    def _relative_positions(self, size: tuple[int, int], queries: Tensor) -> Tensor | None:
        """ViTDet's: each query, unscaled, against a vector for the rows to its key, and one for columns."""
        if "attn.rel_pos_h" not in self:
            return None
        tables = []
        for axis, length in zip("hw", size, strict=True):
            table = self[f"attn.rel_pos_{axis}"](queries)
            table = F.interpolate(table.T[None], size=2 * length - 1, mode="linear")[0].T
            cells = torch.arange(length, device=queries.device)
            tables.append(table[cells[:, None] - cells + length - 1])
        grid = queries.reshape(*queries.shape[:2], *size, -1)
        down, across = (
            torch.einsum("nayxc,ykc->nayxk", grid, tables[0]),
            torch.einsum("nayxc,xkc->nayxk", grid, tables[1]),
        )
        return (down[..., None] + across[..., None, :]).reshape(*queries.shape[:3], -1)


class _Stages(dict[str, Tensor]):
    tokens: Tensor  # (N, L, C) after the last block and the final norm, with those before the patches


class VitBody:
    def __init__(self, checkpoint: Checkpoint) -> None:
        family = checkpoint.architecture.body
        assert isinstance(family, Vit)
        self._family, self._conventions = family, checkpoint.conventions
        self._blocks = [VitBlock(checkpoint, family, number) for number in range(family.depth)]
        self._body = Group(
            checkpoint, "body", {f"body.blocks.{n}": block for n, block in enumerate(self._blocks)}
        )
        self.layers: dict[str, nn.Module] = {"body": self._body}
        if family.classifier is not None:
            self.layers["classifier"] = build(checkpoint, "classifier")
        if family.two_classifiers:
            self.layers["classifier"].add_module("distilled", build(checkpoint, "classifier.distilled"))

    def stages(self, pixels: Tensor, last: str = "") -> dict[str, Tensor]:
        """`last` is ignored, since every neck reads the last stage."""
        family, outputs = self._family, _Stages()
        pixels = in_whole_patches(pixels, family.patch, self._conventions.partial_patches)
        patches = channels_last(self._body["patch_embed.proj"](pixels))
        size = patches.shape[1], patches.shape[2]
        x = self._body.apply_any("norm_pre", self._with_positions(patches))
        windows = {
            side: Windows(size, side, x.device) for side in {block.window for block in self._blocks} - {0}
        }
        for number, block in enumerate(self._blocks):
            x = block(x, size, windows.get(block.window))
            if number + 1 == family.depth:
                x = outputs.tokens = self._body.apply_any("norm", x)
            outputs[family.stage_of(number)] = channels_first(
                x[:, family.token_count :].reshape(x.shape[0], *size, -1)
            )
        return outputs

    def _with_positions(self, patches: Tensor) -> Tensor:
        """(N, H, W, C) to (N, L, C)."""
        family, table = self._family, self._body["pos_embed"].weight
        count = partial(torch.arange, dtype=table.dtype, device=table.device)
        grid = table[0, family.placed_tokens :].reshape(family.grid, family.grid, -1)
        rows, columns, taps = (
            count(patches.shape[1]),
            count(patches.shape[2]),
            count(-MARGIN, family.grid + MARGIN),
        )
        with torch.autocast(table.device.type, enabled=False):
            x = patches + resampled(grid, rows, columns, taps, self._conventions.position_resampling)
        x = x.reshape(x.shape[0], -1, family.width)
        names = (name.removeprefix("body.") for name in TOKENS)
        if not (tokens := [self._body[name](x) for name in names if name in self._body]):
            return x
        positions = F.pad(
            table[:, : family.placed_tokens], (0, 0, 0, family.token_count - family.placed_tokens)
        )
        return torch.cat([(torch.cat(tokens, 1) + positions).expand(x.shape[0], -1, -1), x], 1)

    def features(self, stages: Maps) -> Maps:
        return stages

    def logits(self, stages: Maps) -> Tensor:
        assert isinstance(stages, _Stages)
        family, tokens, classifier = self._family, stages.tokens, self.layers["classifier"]
        if family.two_classifiers:
            return (classifier(tokens[:, 0]) + classifier.get_submodule("distilled")(tokens[:, 1])) / 2
        mean = tokens[:, family.token_count :].mean(1)
        if family.reads_mean_too:
            return classifier(torch.cat([tokens[:, 0], mean], 1))
        return classifier(self._body.apply_any("fc_norm", mean) if family.pools_mean else tokens[:, 0])
