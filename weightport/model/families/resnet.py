"""ResNet, with ResNeXt, wide ResNet, and the deep stem and pooled shortcuts of ResNet-C and -D."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar, Literal, Self

from weightport.model.conventions import Conventions
from weightport.model.errors import Unrepresentable
from weightport.model.family import Body, Name, Stated, Tail
from weightport.model.shapes import Shapes, majority
from weightport.model.slots import Feature, Slot, conv, linear, norm, with_norm

STAGES = range(2, 6)
FINAL_NORM = "final.norm"
_KERNELS = {"basic": (3, 3), "bottleneck": (1, 3, 1)}
_KNOWN_BLOCKS = ((1, 1, 1, 1), (2, 2, 2, 2), (3, 4, 6, 3), (3, 4, 23, 3), (3, 8, 36, 3), (3, 24, 36, 3))
# Those that every framework builds from a depth alone.
_USUAL_BLOCKS = {"basic": _KNOWN_BLOCKS[1:3], "bottleneck": _KNOWN_BLOCKS[2:5]}


@dataclass(frozen=True)
class ResNet(Body):
    """
    Attributes:
        deep_stem: three 3x3 convolutions stand for the 7x7.
        pooled_shortcuts: a strided shortcut averages 2x2 cells, and its convolution does not stride.
        classifier: its outputs; None without one.
        outputs: of every convolution. A pruned network has any.
    """

    NAME = "resnet"
    TITLE = "ResNet"
    NAMES: ClassVar[tuple[Name, ...]] = (
        Name("stem", "conv"),
        Name("stem{i}", "conv", i=range(2, 4), part="deep stem"),
        Name("res{s}.{b}.conv{i}", "conv", i=range(1, 4)),
        Name("res{s}.{b}.shortcut", "conv"),
        Name("res{s}.{b}.pooled_shortcut", "conv", s=range(3, 6), part="pooled shortcuts"),
        Name(FINAL_NORM, "norm"),
    )
    LANDMARKS = ("stem", "res2.0.conv1", "res3.0.conv2", "res4.1.conv1")
    TRAITS: ClassVar[tuple[str, ...]] = (
        "basic",
        "bottleneck",
        "deep-stem",
        "pooled-shortcuts",
        "usual-depth",
        "grouped",
        "wide",
    )
    ASPECTS: ClassVar = {
        "block": ("basic", "bottleneck"),
        "stem": ("7x7", "deep", "deep_tiered"),
        "widths": ("stock", "doubling"),
        **dict.fromkeys(("blocks", "depth", "groups", "width_per_group")),
    }
    WORDS: ClassVar = {
        "resnet": "ResNet",
        "basic": "basic blocks (ResNet-18 and 34)",
        "bottleneck": "bottleneck blocks",
        "7x7": "a 7x7 stem",
        "deep": "a deep stem whose widths are as 1:1:2",
        "deep_tiered": "a deep stem whose widths are as 3:4:8",
        "stock": "the stock widths",
        "doubling": "other widths that double at each stage",
    }

    CLOSED: ClassVar = False  # by a norm after the last block

    block: Literal["basic", "bottleneck"]
    blocks: tuple[int, ...]
    groups: int
    deep_stem: bool
    pooled_shortcuts: bool
    classifier: int | None
    outputs: Mapping[str, int] = field(compare=False, repr=False)
    in_channels: int = 3

    @classmethod
    def infer(cls, shapes: Shapes, stated: Stated) -> Self | None:
        block: Literal["basic", "bottleneck"] = (
            "bottleneck" if shapes.numbers("res{s}.{b}.conv3") else "basic"
        )
        blocks, deep_stem = _blocks(shapes, stated), "stem2" in shapes or "stem3" in shapes
        pooled = bool(shapes.numbers("res{s}.{b}.pooled_shortcut"))
        inner = ((shapes.width(f"res{s}.0.conv1"), shapes.size(f"res{s}.0.conv2", 1)) for s in STAGES)
        groups = majority(fed // taken for fed, taken in inner if taken and block == "bottleneck") or 1

        outputs = {name: shapes.width(name) for name in ("stem", "stem2", "stem3")[: 3 if deep_stem else 1]}
        width, last = [*outputs.values()][-1], len(_KERNELS[block])
        for stage, number, name in _each_block(blocks):
            for i in range(1, last):
                taken = shapes.size(f"{name}.conv{i + 1}", 1) * (groups if i == 1 else 1)
                outputs[f"{name}.conv{i}"] = shapes.width(f"{name}.conv{i}", taken)
            strides = number == 0 and stage > 2
            shortcut = f"{name}.pooled_shortcut" if strides and pooled else f"{name}.shortcut"
            if strides or shortcut in shapes or (number == 0 and block == "bottleneck"):
                width = outputs[shortcut] = shapes.width(shortcut, shapes.width(f"{name}.conv{last}"))
            outputs[f"{name}.conv{last}"] = width
        classifier = shapes.size("classifier", 0) if "classifier" in shapes else None
        return cls(block, blocks, groups, deep_stem, pooled, classifier, outputs, shapes.bands("stem"))

    def slots(self) -> Iterator[Slot]:
        width = self.in_channels
        for name in self.stem_names:
            kernel = 3 if self.deep_stem else 7
            layer = conv(name, width, self.outputs[name], kernel, stage="stem")
            yield from with_norm(
                layer._replace(takes_pixels=True, stride=2) if name == "stem" else layer, True
            )
            width = layer.outputs
        for stage, number, block in _each_block(self.blocks):
            fed, in_block = width, partial(conv, stage=f"res{stage}", block=block)
            kernels, stride = _KERNELS[self.block], 2 if number == 0 and stage > 2 else 1
            for i, kernel in enumerate(kernels, 1):
                name, groups = f"{block}.conv{i}", self.groups if i == 2 else 1
                strides = {"stride": stride} if i == kernels.index(3) + 1 else {"may_stride": i == 1 < stride}
                layer = in_block(name, width, self.outputs[name], kernel, groups=groups, **strides)
                yield from self._with_norms(layer)
                width = layer.outputs
            for name, step in ((f"{block}.shortcut", stride), (f"{block}.pooled_shortcut", 1)):
                if name in self.outputs:
                    yield from self._with_norms(
                        in_block(name, fed, width, 1, stride=step, adds_to=layer.name)
                    )
        yield norm(FINAL_NORM, width, optional=not self.CLOSED)
        if self.classifier is not None:
            yield linear("classifier", width, self.classifier, needs_bias=False)

    def _with_norms(self, layer: Slot) -> Iterator[Slot]:
        return with_norm(layer, True)

    def features(self) -> tuple[Feature, ...]:
        last = len(_KERNELS[self.block])
        return tuple(
            Feature(f"res{stage}", 2**stage, self.outputs[f"res{stage}.{count - 1}.conv{last}"])
            for stage, count in zip(STAGES, self.blocks, strict=True)
        )

    def tail(self) -> Tail:
        return Tail(self.stage_widths[-1], side=14, is_map=True)

    def unsupported(self, shapes: Shapes) -> str:
        firsts = (f"res{stage}.0" for stage in STAGES)
        kinds = {(shapes.size(f"{block}.conv1", 2), f"{block}.conv3" in shapes) for block in firsts}
        return "both basic and bottleneck blocks" if {(3, False), (1, True)} <= kinds else ""

    def derived_numbers(self, stage: int) -> dict[str, int]:
        count = self.blocks[stage - 2] if stage in STAGES else 1
        return {"stage": stage, "last_block": count - 1, "depth": 3 * sum(self.blocks) + 2}

    def traits(self) -> set[str]:
        holding = {
            "deep-stem": self.deep_stem,
            "pooled-shortcuts": self.pooled_shortcuts,
            "usual-depth": self.blocks in _USUAL_BLOCKS[self.block],
            "grouped": self.groups > 1,
            "wide": self.groups == 1 and self.width_per_group != 64,
        }
        return {self.block, *(trait for trait, holds in holding.items() if holds)}

    def conventions(self, values: Conventions) -> set[str]:
        return {"padding", "stride_in"} if self.block == "bottleneck" else {"padding"}

    def __str__(self) -> str:
        depth = f"{self.depth}{'-D' if self.pooled_shortcuts else '-C'}" if self.deep_stem else self.depth
        name = f"ResNet-{depth}"
        if self.groups > 1:
            name = f"ResNeXt-{depth} {self.groups}x{self.width_per_group}d"
        elif self.width_per_group > 64:
            name = f"wide {name}-{self.width_per_group / 64:g}"
        return name + " with pooled shortcuts" * (self.pooled_shortcuts and not self.deep_stem)

    # What tables ask under `accepts` and `build`.

    @property
    def depth(self) -> int:
        return sum(self.blocks) * len(_KERNELS[self.block]) + 2

    @property
    def usual_depth(self) -> int:
        """For a config that takes a depth in place of the blocks."""
        if self.blocks not in _USUAL_BLOCKS[self.block]:
            blocks = "-".join(map(str, self.blocks))
            raise Unrepresentable(
                f"it builds only depths 18, 34, 50, 101 and 152, and this has {blocks} blocks"
            )
        return self.depth

    @property
    def width_per_group(self) -> int:
        return self.outputs["res2.0.conv1"] // self.groups if self.block == "bottleneck" else 64

    @property
    def stem_names(self) -> tuple[str, ...]:
        return ("stem", "stem2", "stem3") if self.deep_stem else ("stem",)

    @property
    def stem_widths(self) -> list[int]:
        return [self.outputs[name] for name in self.stem_names]

    @property
    def stage_widths(self) -> list[int]:
        return [feature.width for feature in self.features()]

    @property
    def stem(self) -> str:
        if not self.deep_stem:
            return "7x7"
        first, middle, last = self.stem_widths
        kinds = {(middle, 2 * middle): "deep", (3 * (middle // 4), 2 * middle): "deep_tiered"}
        return kinds.get((first, last), f"{first}-{middle}-{last}")

    @property
    def widths(self) -> str:
        """Configs describe ResNets whose widths double at each stage, and most also fix the first ones."""
        outer, is_basic = self.stage_widths[0], self.block == "basic"
        inner = outer if is_basic else self.outputs["res2.0.conv1"]
        for name, width in self.outputs.items():
            first = inner if name.endswith(("conv1", "conv2")) else outer
            if name.startswith("res") and width != first << (int(name[3]) - 2):
                return f"that do not double at each stage ({width} channels in {name})"
        if is_basic and "res2.0.shortcut" in self.outputs and self.stem_widths[-1] == outer:
            return "that stay the same across a shortcut convolution (res2.0.shortcut)"
        is_stock = outer == (64 if is_basic else 256) and (self.deep_stem or self.stem_widths == [64])
        return "stock" if is_stock else "doubling"


def _each_block(blocks: tuple[int, ...]) -> Iterator[tuple[int, int, str]]:
    for stage, count in zip(STAGES, blocks, strict=True):
        yield from ((stage, number, f"res{stage}.{number}") for number in range(count))


def _blocks(shapes: Shapes, stated: Stated) -> tuple[int, ...]:
    numbers = shapes.numbers("res{s}.{b}.")
    seen = tuple(max((b + 1 for s, b in numbers if s == stage), default=0) for stage in STAGES)
    return shapes.blocks_meant(seen, stated, _KNOWN_BLOCKS)
