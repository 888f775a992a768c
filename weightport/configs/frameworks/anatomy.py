"""Measurements of a checkpoint that configs ask for. Each refuses what no config could say."""

import math

from weightport.model import names
from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import Unrepresentable
from weightport.model.modules import GroupNorm, output_width

DEPTHS: dict[tuple[str, tuple[int, ...]], int] = {
    ("basic", (2, 2, 2, 2)): 18,
    ("basic", (3, 4, 6, 3)): 34,
    ("bottleneck", (3, 4, 6, 3)): 50,
    ("bottleneck", (3, 4, 23, 3)): 101,
    ("bottleneck", (3, 8, 36, 3)): 152,
}


def named_depth(checkpoint: Checkpoint) -> int:
    architecture = checkpoint.architecture
    if (architecture.block, architecture.blocks) not in DEPTHS:
        blocks = "-".join(map(str, architecture.blocks))
        raise Unrepresentable(f"it builds only depths 18, 34, 50, 101 and 152, and this has {blocks} blocks")
    return DEPTHS[architecture.block, architecture.blocks]


def width(checkpoint: Checkpoint, name: str) -> int:
    return output_width(checkpoint.modules[name])


def widths(checkpoint: Checkpoint, run: str) -> list[int]:
    """Of numbered layers, such as mask.conv1 to mask.conv4."""
    return [
        output_width(m) for n, m in checkpoint.modules.items() if n.startswith(run) and not names.is_norm(n)
    ]


def classifier_width(checkpoint: Checkpoint) -> int:
    """0 without a classifier."""
    return sum(widths(checkpoint, "classifier"))


def one_width(checkpoint: Checkpoint, *runs: str, default: int) -> int:
    found = {value for run in runs for value in widths(checkpoint, run)}
    if len(found) > 1:
        raise Unrepresentable(f"it builds {' and '.join(runs)} layers of one width, not {sorted(found)}")
    return found.pop() if found else default


def stage_widths(checkpoint: Checkpoint) -> list[int]:
    last = 3 if checkpoint.architecture.block == "bottleneck" else 2
    return [width(checkpoint, f"res{stage}.0.conv{last}") for stage in range(2, 6)]


def require_regular_body(checkpoint: Checkpoint, *, stock_widths: bool) -> None:
    """Configs describe ResNets whose widths double at each stage; most also fix the first widths."""
    architecture, outer = checkpoint.architecture, stage_widths(checkpoint)
    is_bottleneck = architecture.block == "bottleneck"
    inner = architecture.groups * architecture.width_per_group if is_bottleneck else outer[0]
    first = (256 if is_bottleneck else 64) if stock_widths else outer[0]
    for name, module in checkpoint.modules.items():
        parsed = names.parse(name)
        if parsed and name.startswith("res"):
            is_inner = is_bottleneck and name.endswith(("conv1", "conv2"))
            expected = (inner if is_inner else first) * 2 ** (parsed[1][0] - 2)
        else:
            expected = 64 if name == "stem" and stock_widths else output_width(module)
        if output_width(module) != expected:
            raise Unrepresentable(
                f"it builds {checkpoint.key_of(name)} with {expected} channels, not {output_width(module)}"
            )


def norm_of(checkpoint: Checkpoint, component: str) -> str:
    """The kind: "group", "batch" (folded ones too), or empty for none."""
    kinds = {
        "group" if isinstance(module, GroupNorm) else "batch"
        for name, module in checkpoint.modules.items()
        if names.is_norm(name) and names.component_of(name) == component
    }
    if len(kinds) > 1:
        raise Unrepresentable(f"it builds one kind of norm in the {component}, and this mixes two")
    return kinds.pop() if kinds else ""


def box_resolution(checkpoint: Checkpoint) -> int:
    """The side of the pooled map that the box head takes."""
    if checkpoint.architecture.body == "vgg":
        return 7
    if checkpoint.architecture.neck == "c4":
        return 14
    channels = (widths(checkpoint, "box.conv") or [width(checkpoint, "fpn.output2")])[-1]
    return math.isqrt(checkpoint.modules["box.fc1"].weight.shape[1] // channels)


def has_agnostic_boxes(checkpoint: Checkpoint) -> bool:
    return width(checkpoint, "box.deltas") < 4 * (checkpoint.architecture.classes or 0)


def has_agnostic_masks(checkpoint: Checkpoint) -> bool:
    return width(checkpoint, "mask.logits") < (checkpoint.architecture.classes or 0)


def require(condition: bool, reason: str) -> None:
    if not condition:
        raise Unrepresentable(reason)
