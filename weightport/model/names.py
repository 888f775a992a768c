"""Canonical module names, and the component that each belongs to.

In a pattern, {s} is a stage or level, {b} a block (from 0), and {i} a position (from 1).
Any convolution may be followed by a norm, `<name>.norm`. In a pre-activation body the norm comes first
and is `<name>.prenorm`.
"""

import re
from functools import cache

from weightport.model.modules import Conv, Deconv, Linear

# In the order in which they compute.
LAYERS: dict[str, type[Conv | Deconv | Linear]] = {
    "stem": Conv,
    "res{s}.{b}.conv{i}": Conv,  # s = 2..5. Without an FPN, res5 is the box head
    "res{s}.{b}.shortcut": Conv,
    "vgg{s}.{b}": Conv,  # s = 1..5
    "top.fc{i}": Linear,  # VGG's two hidden layers, which are the box head of its detector
    "classifier": Linear,
    "fpn.lateral{s}": Conv,
    "fpn.output{s}": Conv,
    "rpn.conv{i}": Conv,
    "rpn.objectness": Conv,  # A sigmoid logits; anchors are ordered by size, then by ratio
    "rpn.deltas": Conv,  # 4A: (dx, dy, dw, dh) per anchor
    "box.conv{i}": Conv,
    "box.fc{i}": Linear,
    "box.scores": Linear,  # K + 1, background last
    "box.deltas": Linear,  # 4K, or 4 if class-agnostic
    "mask.conv{i}": Conv,
    "mask.deconv": Deconv,
    "mask.logits": Conv,  # K, or 1 if class-agnostic
    "keypoint.conv{i}": Conv,
    "keypoint.logits": Deconv,
    "depth.fc{i}": Linear,
    "depth.output": Linear,
    "voxel.conv{i}": Conv,
    "voxel.deconv": Deconv,
    "voxel.logits": Conv,
    "mesh.{b}.bottleneck": Linear,
    "mesh.{b}.graph{i}.own": Linear,
    "mesh.{b}.graph{i}.neighbours": Linear,
    "mesh.{b}.offset": Linear,
}
FINAL_NORM = "final.norm"  # closes a pre-activation body
NORM_SUFFIXES = (".norm", ".prenorm")
COMPONENTS = ("backbone", "classifier", "fpn", "rpn", "box", "mask", "keypoint", "depth", "voxel", "mesh")
HEADS = COMPONENTS[4:]

_MATCHERS = [(re.compile(re.sub(r"\{\w\}", r"(\\d+)", p.replace(".", r"\."))), p) for p in LAYERS]
_RANKS = {pattern: rank for rank, pattern in enumerate(LAYERS)}


def is_norm(name: str) -> bool:
    return name.endswith(NORM_SUFFIXES)


def layer_of(name: str) -> str:
    """The layer that a norm belongs to; a layer's own name otherwise."""
    return name.rpartition(".")[0] if is_norm(name) else name


@cache
def parse(name: str) -> tuple[str, tuple[int, ...]] | None:
    """A layer's pattern and numbers, or None for a name that is not canonical."""
    for matcher, pattern in _MATCHERS:
        if match := matcher.fullmatch(name):
            return pattern, tuple(map(int, match.groups()))
    return None


def component_of(name: str) -> str:
    first = name.partition(".")[0]
    return first if first in COMPONENTS else "backbone"


def computing_order(name: str) -> tuple[int, ...]:
    """A sort key that puts modules in the order in which they compute."""
    side = 1 if name.endswith(".norm") else -1 if name.endswith(".prenorm") else 0
    parsed = parse(layer_of(name))
    if parsed is None:
        return (_RANKS["vgg{s}.{b}"],)
    pattern, numbers = parsed
    if pattern.startswith("res"):
        return (_RANKS["res{s}.{b}.conv{i}"], *numbers[:2], _RANKS[pattern], *numbers[2:], side)
    if pattern.startswith("mesh"):
        step = numbers[1] if len(numbers) > 1 else 0 if pattern.endswith("bottleneck") else 1 << 30
        return (_RANKS["mesh.{b}.bottleneck"], numbers[0], step, _RANKS[pattern])
    return (_RANKS[pattern], *numbers, side)
