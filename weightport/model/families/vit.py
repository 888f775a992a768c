"""The plain vision transformer, with the variants of DeiT, DINOv2, MAE, CLIP and ViTDet."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from weightport.model.conventions import Conventions
from weightport.model.errors import Unrepresentable
from weightport.model.families.attention import attention_slots, block_names, mlp_ratio, mlp_slots
from weightport.model.family import Body, Name, Stated
from weightport.model.shapes import Shapes, majority
from weightport.model.slots import Feature, Slot, conv, layer_norm, linear, parameter

PATCHES, POSITIONS = "body.patch_embed.proj", "body.pos_embed"
TOKENS = (
    "body.cls_token",
    "body.dist_token",
    "body.reg_token",
)  # they stand before the patches, in this order
_BLOCK = "body.blocks.{b}"
_KNOWN_DEPTHS = (12, 24, 32, 40)
_SIZES = {192: "Ti", 384: "S", 768: "B", 1024: "L", 1280: "H", 1408: "g", 1536: "g", 1664: "G"}
_SIXTEEN_HEADS = (1152, 1280, 1408, 1664, 1792)  # the published widths whose heads are not 64 wide


@dataclass(frozen=True)
class Vit(Body):
    """
    Attributes:
        hidden: the width inside each MLP, after any gate.
        grid: the side of the square of patches that its positions are stored for.
        placed_tokens: how many of the tokens before the patches have a position. ViTDet keeps one unused.
        relative_sides: for each block, the side that its relative positions are stored for. Only in ViTDet.
        head_width: as those show it; else 0.
        pre_norm: a norm before the blocks, as in CLIP. Its patch embedding needs no bias.
        final_norm, pooled_norm: one on every token, and one after the mean of the patches (timm's fc_norm).
        classifier: its outputs; None without one.
        reads_mean_too: the classifier takes the class token and the patches' mean, as DINOv2's does.
    """

    NAME = "vit"
    TITLE = "ViT"
    NAMES = (
        Name(PATCHES, "conv"),
        Name(POSITIONS, "parameter"),
        *(
            Name(name, "parameter", part=part)
            for name, part in zip(TOKENS, ("class token", "distillation token", "registers"), strict=True)
        ),
        Name("body.norm_pre", "layernorm", part="norm before its blocks"),
        *block_names(_BLOCK),
        *(Name(f"{_BLOCK}.attn.rel_pos_{axis}", "parameter", part="relative positions") for axis in "hw"),
        Name(_BLOCK + ".ls{i}.gamma", "parameter", i=range(1, 3), part="layer scale"),
        Name("body.norm", "layernorm"),
        Name("body.fc_norm", "layernorm", part="norm after pooling"),
        Name("classifier.distilled", "linear"),
    )
    LANDMARKS = (PATCHES, "body.blocks.0.attn.proj", "body.blocks.1.mlp.fc2")
    TRAITS = (
        "distilled",
        "one-classifier",
        "two-classifiers",
        "registers",
        "layer-scale",
        "no-layer-scale",
        "swiglu",
        "pre-norm",
        "no-pre-norm",
        "no-class-token",
        "mean-too",
    )
    WORDS: ClassVar = {"vit": "ViT"}
    MAY_LOOK_RANDOM = True
    NECK = "simple-pyramid"
    IN_DETECTORS = ("patch-16", "token-norm", "detector-conventions")

    depth: int
    width: int
    hidden: int
    swiglu: bool
    patch: int
    in_channels: int
    grid: int
    placed_tokens: int
    class_token: bool
    distilled: bool
    registers: int
    relative_sides: tuple[int, ...]
    head_width: int
    layer_scale: bool
    pre_norm: bool
    final_norm: bool
    pooled_norm: bool
    classifier: int | None
    two_classifiers: bool
    reads_mean_too: bool

    @classmethod
    def infer(cls, shapes: Shapes, stated: Stated) -> Self | None:
        numbers = shapes.numbers(f"{_BLOCK}.")
        if not numbers:
            return None
        depth, said, has = _depth(shapes, stated, max(numbers)[0] + 1), dict(reversed(stated)), shapes.weights

        def sizes(layer: str, axis: int) -> list[int]:
            return [shapes.size(f"body.blocks.{b}.{layer}", axis) for b in range(depth)]

        def is_lost(field: str, witness: bool) -> bool:
            """Only ViTDet's body lacks both the class token and the final norm by design."""
            return witness and not shapes.is_whole and said.get(field) is not False

        width, hidden = majority(sizes("norm1", 0)), majority(sizes("mlp.fc2", 1))
        positions, pooled_norm = shapes.size(POSITIONS, 1), "body.fc_norm" in has
        grid, has_relative = math.isqrt(positions), bool(shapes.numbers(f"{_BLOCK}.attn.rel_pos_"))
        return cls(
            depth,
            width,
            hidden,
            swiglu=0 < 2 * hidden == majority(sizes("mlp.fc1", 0)),
            patch=shapes.size(PATCHES, 2),
            in_channels=shapes.size(PATCHES, 1),
            grid=grid,
            placed_tokens=positions - grid**2,
            class_token=TOKENS[0] in has or is_lost("class_token", "body.norm" in has or pooled_norm),
            distilled=TOKENS[1] in has or "classifier.distilled" in has,
            registers=shapes.size(TOKENS[2], 1) or int(TOKENS[2] in has),
            relative_sides=tuple((n + 1) // 2 for n in sizes("attn.rel_pos_h", 0)) if has_relative else (),
            head_width=majority(sizes("attn.rel_pos_h", 1)),
            layer_scale=shapes.has("body.blocks.", ".gamma"),
            pre_norm="body.norm_pre" in has,
            final_norm="body.norm" in has or is_lost("final_norm", TOKENS[0] in has and not pooled_norm),
            pooled_norm=pooled_norm,
            classifier=shapes.size("classifier", 0) if "classifier" in shapes else None,
            two_classifiers="classifier.distilled" in has,
            reads_mean_too=0 < 2 * width == shapes.size("classifier", 1),
        )

    def slots(self) -> Iterator[Slot]:
        width = self.width
        first = {"stride": self.patch, "takes_pixels": True, "needs_bias": not self.pre_norm}
        yield conv(PATCHES, self.in_channels, width, self.patch, stage="stem", **first)
        for name, count in zip(TOKENS, (self.class_token, self.distilled, self.registers), strict=True):
            if count:
                yield parameter(name, 1, int(count), width, stage="stem")
        yield parameter(POSITIONS, 1, self.placed_tokens + self.grid**2, width, stage="stem")
        if self.pre_norm:
            yield layer_norm("body.norm_pre", width, stage="stem")
        for number in range(self.depth):
            yield from self._block_slots(number)
        if self.final_norm:
            yield layer_norm("body.norm", width, stage=self.stage_of(self.depth - 1))
        if self.pooled_norm:
            yield layer_norm("body.fc_norm", width)
        for name in ("classifier", "classifier.distilled")[
            : (self.classifier is not None) + self.two_classifiers
        ]:
            yield linear(name, width * (1 + self.reads_mean_too), self.classifier or 0, needs_bias=False)

    def _block_slots(self, number: int) -> Iterator[Slot]:
        block, stage = _BLOCK.format(b=number), self.stage_of(number)
        scales = [parameter(f"{block}.ls{i}.gamma", self.width, stage=stage, block=block) for i in (1, 2)]
        relative = (
            parameter(f"{block}.attn.rel_pos_{axis}", 2 * self.relative_sides[number] - 1, self.head_width)
            for axis in ("hw" if self.relative_sides else "")
        )
        yield from attention_slots(block, stage, self.width, relative)
        yield from scales[:1] * self.layer_scale
        yield from mlp_slots(block, stage, self.width, self.hidden, gated=self.swiglu)
        yield from scales[1:] * self.layer_scale

    def stage_of(self, block: int) -> str:
        """It has no stages of its own, so each quarter of its blocks counts as one."""
        return f"stage{block * min(self.depth, 4) // self.depth + 1}"

    def features(self) -> tuple[Feature, ...]:
        """The patches' tokens as a map. The last is taken after the final norm."""
        return tuple(Feature(f"stage{s + 1}", self.patch, self.width) for s in range(min(self.depth, 4)))

    def assumed(self) -> dict[str, Any]:
        usual = 16 if self.width in _SIXTEEN_HEADS else self.width // 64 if self.width % 64 == 0 else 1
        values: dict[str, Any] = {
            "attention_heads": self.width // self.head_width if self.head_width else usual
        }
        if len(set(self.relative_sides)) > 1:  # the largest tables serve the whole map
            values["attention_windows"] = tuple(s % max(self.relative_sides) for s in self.relative_sides)
        return values

    def traits(self) -> set[str]:
        holding = {
            "distilled": self.distilled,
            "one-classifier": self.classifier is not None and not self.two_classifiers,
            "two-classifiers": self.two_classifiers,
            "registers": self.registers,
            "layer-scale": self.layer_scale,
            "no-layer-scale": not self.layer_scale,
            "swiglu": self.swiglu,
            "pre-norm": self.pre_norm,
            "no-pre-norm": not self.pre_norm,
            "mean-too": self.reads_mean_too,
            "no-class-token": not self.class_token,
        }
        return {trait for trait, holds in holding.items() if holds}

    def conventions(self, values: Conventions) -> set[str]:
        matters = {"activation": not self.swiglu, "attention_windows": any(values.attention_windows)}
        own = {"attention_heads", "position_resampling", "partial_patches"}
        return own | {name for name, holds in matters.items() if holds}

    def misfits(self, conventions: Conventions) -> Iterator[tuple[str, str, str]]:
        heads, windows, qkv = (
            conventions.attention_heads,
            conventions.attention_windows,
            "body.blocks.0.attn.qkv",
        )
        if not heads or self.width % heads or self.head_width not in (0, self.width // heads):
            yield qkv, f"it cannot be cut into {heads} heads", "State the count with --set attention_heads=N."
        elif any(windows) and (len(windows) != self.depth or self.token_count):
            needs = "no class token" if self.token_count else f"a side for each of the {self.depth} blocks"
            yield qkv, f"attention in windows needs {needs}", "Correct --set attention_windows."

    def unsupported(self, shapes: Shapes) -> str:
        body = self.infer(shapes, ())  # with its sizes, which this one may lack
        if body and body.placed_tokens not in (0, 1, 1 + body.distilled, body.token_count):
            return "a ViT whose positions are not those of a square image"
        return ""

    def __str__(self) -> str:
        size = _SIZES.get(self.width)
        name = f"ViT-{size}/{self.patch}" if size else f"ViT/{self.patch} of width {self.width}"
        return name + " with registers" * bool(self.registers)

    @property
    def blocks(self) -> tuple[int, ...]:  # type: ignore[override]
        return (self.depth,)

    @property
    def token_count(self) -> int:
        """Of those before the patches."""
        return self.class_token + self.distilled + self.registers

    @property
    def pools_mean(self) -> bool:
        """Whether the classifier reads the patches' mean in place of the class token."""
        return self.pooled_norm or not self.class_token

    # What tables ask under `build`.

    @property
    def pool(self) -> str:
        return "mean" if self.pools_mean else "token"

    @property
    def has_any_final_norm(self) -> bool:
        return self.final_norm or self.pooled_norm

    @property
    def has_relative_positions(self) -> bool:
        return bool(self.relative_sides)

    @property
    def has_no_token_positions(self) -> bool:
        return not self.placed_tokens

    @property
    def dinov2_hidden(self) -> int:
        """Before SwiGLU takes two thirds of it."""
        return self.width * self.dinov2_mlp_ratio

    @property
    def image_size(self) -> int:
        return self.grid * self.patch

    @property
    def input_shape(self) -> tuple[int, int, int]:
        return self.in_channels, self.image_size, self.image_size

    @property
    def mlp_ratio(self) -> float:
        """Of the first layer's outputs, gate included."""
        return mlp_ratio(self.width, self.hidden * (1 + self.swiglu))

    @property
    def dinov2_mlp_ratio(self) -> int:
        """DINOv2 takes two thirds of the ratio for SwiGLU, and rounds the width up to a multiple of 8."""
        for ratio in range(1, 33):
            hidden = self.width * ratio
            if self.hidden == ((int(hidden * 2 / 3) + 7) // 8 * 8 if self.swiglu else hidden):
                return ratio
        raise Unrepresentable(f"it builds no MLP of width {self.hidden} in blocks of width {self.width}")


def _depth(shapes: Shapes, stated: Stated, seen: int) -> int:
    """One block short of a known depth, it has lost its last, unless that depth is stated."""
    said = [depth for field, depth in stated if field == "depth" and isinstance(depth, int)]
    return seen + (not shapes.is_whole and seen + 1 in _KNOWN_DEPTHS and seen not in said)
