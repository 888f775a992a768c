"""Swin Transformer, version 1: attention within shifted windows, in four stages."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from weightport.model.conventions import Conventions
from weightport.model.errors import Unrepresentable
from weightport.model.families.attention import attention_slots, block_names, mlp_ratio, mlp_slots
from weightport.model.families.staged import OUTPUT_NORM, STAGES, Staged, last_layers, stage_blocks
from weightport.model.family import Name, Stated
from weightport.model.shapes import Shapes, majority
from weightport.model.slots import Slot, layer_norm, linear, parameter

BIAS_TABLE = "attn.relative_position_bias_table"
_BLOCK = "body.layers.{s}.blocks.{b}"
_SIZES: dict[tuple[tuple[int, ...], int], str] = {
    ((2, 2, 6, 2), 96): "T",
    ((2, 2, 18, 2), 96): "S",
    ((2, 2, 18, 2), 128): "B",
    ((2, 2, 18, 2), 192): "L",
}


@dataclass(frozen=True)
class Swin(Staged):
    """Each stage after the first starts by merging patches: top left, bottom left, top right, bottom right.

    Attributes:
        heads, windows: of each stage. A window's bias table shows both.
        hidden: the width of the first stage's MLPs. It doubles with each stage.
    """

    NAME = "swin"
    TITLE = "Swin"
    NAMES = (
        Name("body.patch_embed.proj", "conv"),
        Name("body.patch_embed.norm", "layernorm"),
        Name("body.layers.{s}.downsample.norm", "layernorm", s=STAGES[1:]),
        Name("body.layers.{s}.downsample.reduction", "linear", s=STAGES[1:]),
        *block_names(_BLOCK, s=STAGES),
        Name(f"{_BLOCK}.{BIAS_TABLE}", "parameter", s=STAGES),
        Name("body.norm", "layernorm"),
        OUTPUT_NORM,
    )
    LANDMARKS = (
        "body.patch_embed.proj",
        "body.layers.0.blocks.0.attn.proj",
        "body.layers.2.downsample.reduction",
    )
    TRAITS = ("output-norms",)
    WORDS: ClassVar = {"swin": "Swin"}
    IN_DETECTORS = ("output-norms", "detector-conventions")
    CLOSING_NORM = "body.norm"

    heads: tuple[int, ...]
    windows: tuple[int, ...]
    hidden: int

    @classmethod
    def infer(cls, shapes: Shapes, stated: Stated) -> Self | None:
        if not shapes.has("body.layers."):
            return None
        blocks = stage_blocks(shapes, stated, f"{_BLOCK}.", [depths for depths, _ in _SIZES])

        def size(stage: int, layer: str, axis: int) -> int:
            names = (f"{_BLOCK}.{layer}".format(s=stage, b=b) for b in range(blocks[stage]))
            return majority(shapes.size(name, axis) for name in names)

        width = majority(size(stage, "norm1", 0) >> stage for stage in STAGES)
        return cls(
            blocks,
            tuple(width << stage for stage in STAGES),
            4,
            shapes.size("body.patch_embed.proj", 1),
            *last_layers(shapes, cls.CLOSING_NORM),
            heads=tuple(size(stage, BIAS_TABLE, 1) for stage in STAGES),
            windows=tuple((math.isqrt(size(stage, BIAS_TABLE, 0)) + 1) // 2 for stage in STAGES),
            hidden=majority(size(stage, "mlp.fc1", 0) >> stage for stage in STAGES),
        )

    def slots(self) -> Iterator[Slot]:
        yield from self.stem_slots("body.patch_embed.proj", "body.patch_embed.norm")
        for s, (stage, _, width) in enumerate(self.features()):
            if s:
                merging = f"body.layers.{s}.downsample"
                yield layer_norm(f"{merging}.norm", 2 * width, stage=stage)
                yield linear(f"{merging}.reduction", 2 * width, width, needs_bias=False, stage=stage)
            for block in self.blocks_of(s):
                table = parameter(f"{block}.{BIAS_TABLE}", (2 * self.windows[s] - 1) ** 2, self.heads[s])
                yield from attention_slots(block, stage, width, [table])
                yield from mlp_slots(block, stage, width, self.hidden << s)
        yield from self.last_slots()

    def blocks_of(self, stage: int) -> list[str]:
        return [_BLOCK.format(s=stage, b=number) for number in range(self.blocks[stage])]

    def assumed(self) -> dict[str, Any]:
        return {"built_size": self.usual_size}

    def conventions(self, values: Conventions) -> set[str]:
        own = {"activation", "partial_patches", "window_shift", "window_padding"}
        return own | {"built_size"} if values.window_shift == "as-built" else own

    def misfits(self, conventions: Conventions) -> Iterator[tuple[str, str, str]]:
        for stage, (heads, width) in enumerate(zip(self.heads, self.stage_widths, strict=True)):
            if heads and width % heads:
                table = f"{self.blocks_of(stage)[0]}.{BIAS_TABLE}"
                yield table, f"{heads} heads do not divide {width} channels", "Convert again from the source."

    def __str__(self) -> str:
        size = _SIZES.get((self.blocks, self.stage_widths[0]))
        return f"Swin-{size}" if size else f"Swin {'-'.join(map(str, self.blocks))}"

    # What tables ask under `build`.

    @property
    def mlp_ratio(self) -> float:
        if self.hidden % self.stage_widths[0]:
            raise Unrepresentable("it builds MLPs whose width is a whole multiple of their stage's")
        return mlp_ratio(self.stage_widths[0], self.hidden)

    @property
    def usual_size(self) -> int:
        """One window covers the last map of every published Swin."""
        return 32 * self.windows[-1]

    @property
    def window(self) -> int:
        if len(set(self.windows)) > 1:
            raise Unrepresentable(f"it builds one size of window, and this has {list(self.windows)}")
        return self.windows[0]
