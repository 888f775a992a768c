"""A ResNet in some of whose stages the 3x3 convolutions are deformable (Dai et al.; v2 by Zhu et al.)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from weightport.model.families.resnet import STAGES, ResNet
from weightport.model.family import Name, Stated
from weightport.model.shapes import Shapes, majority
from weightport.model.slots import Slot, conv

OFFSETS = "offsets"
_PATTERN = f"res{{s}}.{{b}}.conv2.{OFFSETS}"
# Channels for each offset group: (dy, dx) of the nine taps, and in v2 nine more that weigh them.
SHIFTS, WITH_WEIGHTS = 18, 27


@dataclass(frozen=True)
class DeformableResNet(ResNet):
    """
    Attributes:
        deformed: for each stage.
        modulated: v2, which also weighs each tap.
        offset_groups: runs of input channels, each with offsets of its own.
    """

    NAME = "deformable"
    NAMES = (*ResNet.NAMES, Name(_PATTERN, "conv", part="deformable convolutions"))
    TRAITS = (*ResNet.TRAITS, "deformable-res5")
    WORDS: ClassVar = {"deformable": "a ResNet with deformable convolutions"}

    deformed: tuple[bool, ...] = (False, True, True, True)
    modulated: bool = False
    offset_groups: int = 1

    @classmethod
    def infer(cls, shapes: Shapes, stated: Stated) -> Self | None:
        blocks = shapes.numbers(_PATTERN)
        if not blocks or (body := super().infer(shapes, stated)) is None:
            return None
        channels = majority(shapes.size(_PATTERN.format(s=s, b=b), 0) for s, b in blocks)
        # 108 channels are v2 with 4 groups or v1 with 6. Unless it is stated, the count is a power of two.
        fitting = [channels // each for each in (SHIFTS, WITH_WEIGHTS) if channels and not channels % each]
        said = [value for name, value in stated if name == "offset_groups" and value in fitting]
        groups = int(min(said or fitting or [1], key=lambda count: int(count).bit_count()))
        deformed = tuple(any(s == stage for s, _ in blocks) for stage in STAGES)
        return replace(
            body, deformed=deformed, modulated=channels == WITH_WEIGHTS * groups, offset_groups=groups
        )

    def _with_norms(self, layer: Slot) -> Iterator[Slot]:
        stages = [
            f"res{stage}" for stage, is_deformed in zip(STAGES, self.deformed, strict=True) if is_deformed
        ]
        if layer.stage in stages and layer.name.endswith(".conv2"):
            channels = self.offset_groups * (WITH_WEIGHTS if self.modulated else SHIFTS)
            roles: dict[str, Any] = {"stride": layer.stride, "stage": layer.stage, "block": layer.block}
            yield conv(f"{layer.name}.{OFFSETS}", layer.inputs, channels, 3, spread=0.0, **roles)
        yield from super()._with_norms(layer)

    def traits(self) -> set[str]:
        return {ResNet.NAME, *super().traits(), *(["deformable-res5"] if self.deformed[-1] else [])}

    @property
    def operator(self) -> str:
        return "DCNv2" if self.modulated else "DCN"

    def __str__(self) -> str:
        return f"{super().__str__()} {self.operator}"
