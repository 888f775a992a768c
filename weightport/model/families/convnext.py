"""ConvNeXt: version 1 with layer scale, and version 2 with global response normalisation (GRN)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from weightport.model.conventions import Conventions
from weightport.model.families.staged import OUTPUT_NORM, STAGES, Staged, last_layers, stage_blocks
from weightport.model.family import Name, Stated
from weightport.model.shapes import Shapes, majority
from weightport.model.slots import Slot, conv, layer_norm, linear, parameter

_BLOCK = "body.stages.{s}.blocks.{b}"
_KNOWN_BLOCKS = ((2, 2, 6, 2), (2, 2, 8, 2), (3, 3, 9, 3), (3, 3, 27, 3))
_SIZES = {(9, 96): "T", (27, 96): "S", (27, 128): "B", (27, 192): "L", (27, 256): "XL"}
KERNEL, EXPANSION = 7, 4


@dataclass(frozen=True)
class ConvNeXt(Staged):
    """Its closing norm comes after the pooling."""

    NAME = "convnext"
    TITLE = "ConvNeXt"
    NAMES = (
        Name("body.stem.0", "conv"),
        Name("body.stem.1", "layernorm"),
        Name("body.stages.{s}.downsample.0", "layernorm", s=STAGES[1:]),
        Name("body.stages.{s}.downsample.1", "conv", s=STAGES[1:]),
        Name(f"{_BLOCK}.conv_dw", "conv", s=STAGES),
        Name(f"{_BLOCK}.norm", "layernorm", s=STAGES),
        *(Name(f"{_BLOCK}.mlp.{layer}", "linear", s=STAGES) for layer in ("fc1", "fc2")),
        *(Name(f"{_BLOCK}.mlp.grn.{leaf}", "parameter", s=STAGES, part="GRN") for leaf in ("weight", "bias")),
        Name(f"{_BLOCK}.gamma", "parameter", s=STAGES),
        Name("body.head.norm", "layernorm"),
        OUTPUT_NORM,
    )
    LANDMARKS = (
        "body.stages.0.blocks.0.conv_dw",
        "body.stages.1.blocks.1.mlp.fc1",
        "body.stages.2.blocks.0.mlp.fc2",
    )
    TRAITS = ("output-norms", "convnext-v1", "convnext-v2", "norm-before-pool")
    WORDS: ClassVar = {"convnext": "ConvNeXt"}
    IN_DETECTORS = ("output-norms",)
    CLOSING_NORM = "body.head.norm"

    layer_scale: bool
    grn: bool

    @classmethod
    def infer(cls, shapes: Shapes, stated: Stated) -> Self | None:
        if not shapes.has("body.stages."):
            return None
        blocks = stage_blocks(shapes, stated, f"{_BLOCK}.", _KNOWN_BLOCKS)
        widths = tuple(
            majority(shapes.width(f"{_BLOCK}.conv_dw".format(s=s, b=b)) for b in range(blocks[s]))
            for s in STAGES
        )
        return cls(
            blocks,
            widths,
            4,
            shapes.size("body.stem.0", 1),
            *last_layers(shapes, cls.CLOSING_NORM),
            layer_scale=shapes.has("body.stages.", ".gamma"),
            grn=bool(shapes.numbers(f"{_BLOCK}.mlp.grn")),
        )

    def slots(self) -> Iterator[Slot]:
        yield from self.stem_slots("body.stem.0", "body.stem.1")
        for s, (stage, _, width) in enumerate(self.features()):
            if s:
                fed = self.stage_widths[s - 1]
                yield layer_norm(f"body.stages.{s}.downsample.0", fed, stage=stage)
                yield conv(f"body.stages.{s}.downsample.1", fed, width, 2, stride=2, stage=stage)
            for block in self.blocks_of(s):
                place: dict[str, Any] = {"stage": stage, "block": block}
                yield conv(f"{block}.conv_dw", width, width, KERNEL, groups=max(width, 1), **place)
                yield layer_norm(f"{block}.norm", width, **place)
                yield linear(f"{block}.mlp.fc1", width, EXPANSION * width, **place)
                for leaf in ("weight", "bias") if self.grn else ():
                    yield parameter(f"{block}.mlp.grn.{leaf}", EXPANSION * width, **place)
                yield linear(f"{block}.mlp.fc2", EXPANSION * width, width, **place)
                if self.layer_scale:
                    yield parameter(f"{block}.gamma", width, **place)
        yield from self.last_slots()

    def blocks_of(self, stage: int) -> list[str]:
        return [_BLOCK.format(s=stage, b=number) for number in range(self.blocks[stage])]

    def traits(self) -> set[str]:
        early = {"norm-before-pool"} if self.output_norms == (3,) and not self.closing_norm else set()
        return super().traits() | early | {f"convnext-v{1 + self.grn}"}

    def conventions(self, values: Conventions) -> set[str]:
        return {"activation"}

    def unsupported(self, shapes: Shapes) -> str:
        kernels = {shape[2:] for name, shape in shapes.weights.items() if name.endswith(".conv_dw")}
        if kernels and (KERNEL, KERNEL) not in kernels:
            return f"ConvNeXt blocks with other kernels than {KERNEL}x{KERNEL}"
        return "ConvNeXt blocks with both layer scale and GRN" if self.grn and self.layer_scale else ""

    def __str__(self) -> str:
        size = _SIZES.get((self.blocks[2], self.stage_widths[0]))
        name = "ConvNeXt V2" if self.grn else "ConvNeXt"
        return f"{name}-{size}" if size else f"{name} {'-'.join(map(str, self.blocks))}"
