"""What a set of modules amounts to. It is derived from names and shapes, and never stored."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from weightport.model import names
from weightport.model.modules import Affine, BatchNorm, GroupNorm, Module, output_width
from weightport.model.words import counted

_NORM_KINDS: dict[type, Literal["batch", "affine", "group"]] = {
    BatchNorm: "batch",
    Affine: "affine",
    GroupNorm: "group",
}


@dataclass(frozen=True)
class Architecture:
    """
    Attributes:
        blocks: per stage, from res2 (or from VGG's first).
        neck: "c4" is any detector on a single stride-16 map; None is a bare backbone.
        heads: of `names.HEADS`.
        classes: object classes of the box head, without the background.
    """

    body: Literal["resnet", "preact", "vgg"]
    block: Literal["basic", "bottleneck", "plain"]
    blocks: tuple[int, ...]
    groups: int
    width_per_group: int
    norm: Literal["batch", "affine", "group", "none"]
    neck: Literal["fpn", "c4"] | None
    heads: tuple[str, ...]
    classes: int | None
    keypoints: int | None

    @classmethod
    def of(cls, modules: Mapping[str, Module]) -> "Architecture":
        components = {names.component_of(name) for name in modules}
        is_vgg = any(name.startswith("vgg") for name in modules)
        is_bottleneck = any(name.startswith("res") and name.endswith(".conv3") for name in modules)
        groups, width = 1, 64
        if is_bottleneck and (middle := modules.get("res2.0.conv2")):
            width = middle.weight.shape[1]
            groups = middle.weight.shape[0] // max(width, 1)
        first_norm = next((module for name, module in modules.items() if names.is_norm(name)), None)
        scores, heatmaps = modules.get("box.scores"), modules.get("keypoint.logits")
        return cls(
            body="vgg" if is_vgg else "preact" if any(n.endswith(".prenorm") for n in modules) else "resnet",
            block="plain" if is_vgg else "bottleneck" if is_bottleneck else "basic",
            blocks=_blocks_per_stage(modules),
            groups=groups,
            width_per_group=width,
            norm=_NORM_KINDS.get(type(first_norm), "none"),
            neck="fpn" if "fpn" in components else "c4" if components & {"rpn", "box"} else None,
            heads=tuple(head for head in names.HEADS if head in components),
            classes=output_width(scores) - 1 if scores else None,
            keypoints=output_width(heatmaps) if heatmaps else None,
        )

    @property
    def depth(self) -> int:
        if self.body == "vgg":
            return sum(self.blocks) + 3
        return sum(self.blocks) * (3 if self.block == "bottleneck" else 2) + 2

    @property
    def body_name(self) -> str:
        if self.body == "vgg":
            return f"VGG{self.depth}"
        name = f"ResNet-{self.depth}"
        if self.groups > 1:
            name = f"ResNeXt-{self.depth} {self.groups}x{self.width_per_group}d"
        elif self.width_per_group > 64:
            name = f"wide {name}-{self.width_per_group / 64:g}"
        if self.body == "preact":
            name = f"pre-activation {name}"
        return f"{name} GroupNorm" if self.norm == "group" else name

    def __str__(self) -> str:
        if self.neck is None:
            return self.body_name
        kind = next((head for head in ("mesh", "keypoint", "mask") if head in self.heads), "faster").title()
        neck = "" if self.body == "vgg" else f" {self.neck.upper()}"
        classes = f", {counted(self.classes, 'class')}" if self.classes else ""
        return f"{kind} R-CNN, {self.body_name}{neck}{classes}"


def _blocks_per_stage(modules: Mapping[str, Module]) -> tuple[int, ...]:
    counts: dict[int, int] = {}
    for name in modules:
        if name.startswith(("res", "vgg")) and (parsed := names.parse(names.layer_of(name))):
            stage, block = parsed[1][:2]
            counts[stage] = max(counts.get(stage, 0), block + 1)
    return tuple(counts[stage] for stage in sorted(counts))
