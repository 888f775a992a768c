"""Fresh heads for a bare backbone, or for a detector that is to learn other classes or another task."""

import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from weightport.detector.bodies import stage_widths
from weightport.detector.mesh.heads import shape_plans
from weightport.detector.rpn import PYRAMID_STAGES
from weightport.model import names
from weightport.model.checkpoint import Checkpoint
from weightport.model.conventions import ALL_FIELDS, BODY_FIELDS, Conventions
from weightport.model.errors import WeightportError
from weightport.model.modules import Module, output_width
from weightport.model.tensors import Tensor

_WIDTH, _HIDDEN, _KEYPOINT_WIDTH, _BOX_SIDE = 256, 1024, 512, 7
_AGNOSTIC_WIDTHS = {"box.deltas": 4, "mask.logits": 1, "depth.output": 1}  # one output serves every class
# A layer's name, its shape, and the standard deviation of its weights or the rule that gives it.
_Plan = tuple[str, tuple[int, ...], float | str]


@dataclass(frozen=True)
class NewHeads:
    """
    Attributes:
        new: the modules that are fresh, wholly or but for the rows of `carried_classes`.
        dropped: the components that the task has no use for.
    """

    checkpoint: Checkpoint
    new: tuple[str, ...]
    carried_classes: tuple[str, ...]
    dropped: tuple[str, ...]


def with_heads(
    checkpoint: Checkpoint,
    *,
    classes: int | Sequence[str],
    heads: Sequence[str] = ("box",),
    keypoints: int | Sequence[str] = 0,
    seed: int = 0,
) -> NewHeads:
    """Keep all that fits, and draw the rest. Classes and keypoints keep their rows by name.

    Where either side has no names, the rows are kept if the counts agree.
    """
    wanted = ("backbone", "fpn", "rpn", "box", *heads)
    present = dict.fromkeys(map(names.component_of, checkpoint.modules))
    kept = checkpoint.only(*wanted)
    architecture = kept.architecture
    class_rows = _old_rows(kept.class_names, architecture.classes, classes)
    keypoint_rows = _old_rows(kept.keypoint_names, architecture.keypoints, keypoints)
    conventions = kept.conventions if architecture.neck else _for_new_heads(kept.conventions)

    plans = _plans(kept, conventions, heads, len(class_rows), len(keypoint_rows))
    fresh = {name: _drawn(name, shape, spread, seed) for name, shape, spread in plans}
    fresh |= _with_rows(kept.modules, class_rows, keypoint_rows, architecture.classes or 0, seed)
    class_names = kept.class_names if class_rows == list(range(len(kept.class_names))) else ()
    result = replace(
        kept.with_modules(fresh),
        conventions=conventions,
        class_names=class_names if isinstance(classes, int) else tuple(classes),
        keypoint_names=() if isinstance(keypoints, int) or "keypoint" not in heads else tuple(keypoints),
    )
    return NewHeads(
        result,
        new=tuple(name for name in result.modules if name in fresh),
        carried_classes=tuple(n for n, row in zip(result.class_names, class_rows, strict=False) if row >= 0),
        dropped=tuple(component for component in present if component not in wanted),
    )


def _for_new_heads(conventions: Conventions) -> Conventions:
    """What a layout assumes about heads says nothing about ours. What the user stated still holds."""
    assumed = [n for n in ALL_FIELDS if n not in BODY_FIELDS and conventions.source_of(n) != "flag"]
    return conventions.updated({name: getattr(Conventions(), name) for name in assumed}, "embedded")


def _old_rows(old_names: Sequence[str], old_count: int | None, new: int | Sequence[str]) -> list[int]:
    """For each new class or keypoint, its row in the old head, or -1."""
    if isinstance(new, int) or not old_names:
        count = new if isinstance(new, int) else len(new)
        return list(range(count)) if count == old_count else [-1] * count
    rows = {plain_name(name): row for row, name in enumerate(old_names)} | {
        n: r for r, n in enumerate(old_names)
    }
    return [rows.get(name, rows.get(plain_name(name), -1)) for name in new]


def plain_name(name: str) -> str:
    """Without the case and punctuation in which datasets differ."""
    return "".join(filter(str.isalnum, name.casefold())) or name


def _plans(
    kept: Checkpoint, conventions: Conventions, heads: Sequence[str], classes: int, keypoints: int
) -> Iterator[_Plan]:
    """The layers of every component that is absent."""
    modules, architecture = kept.modules, kept.architecture
    widths = stage_widths(kept)
    has_pyramid = architecture.neck == "fpn" or (architecture.neck is None and architecture.body == "resnet")
    if architecture.body != "vgg" and "res5" not in widths:
        raise WeightportError(
            "The backbone ends before res5, and a detector needs all four stages.",
            "Start from the whole backbone.",
        )
    if has_pyramid and architecture.neck is None:
        for stage in PYRAMID_STAGES:
            yield f"fpn.lateral{stage}", (_WIDTH, widths[f"res{stage}"], 1, 1), "fan-in"
            yield f"fpn.output{stage}", (_WIDTH, _WIDTH, 3, 3), "fan-in"
    if has_pyramid:
        width = output_width(modules["fpn.output2"]) if architecture.neck else _WIDTH
    else:
        width = widths.get("res4") or [*widths.values()][-1]
    shared = None if has_pyramid else widths.get("res5")  # the width of a box head that is res5

    if "rpn.objectness" not in modules:
        hidden = min(width, 512)
        anchors = len(conventions.anchor_ratios) * len(conventions.anchor_sizes) // (5 if has_pyramid else 1)
        yield "rpn.conv1", (hidden, width, 3, 3), 0.01
        yield "rpn.objectness", (anchors, hidden, 1, 1), 0.01
        yield "rpn.deltas", (4 * anchors, hidden, 1, 1), 0.01
    if "box" not in architecture.heads:
        hidden = output_width(modules["top.fc2"]) if "top.fc2" in modules else shared or 0
        if not hidden:
            hidden = _HIDDEN
            yield "box.fc1", (hidden, width * _BOX_SIDE**2), "fan-in"
            yield "box.fc2", (hidden, hidden), "fan-in"
        yield "box.scores", (classes + 1, hidden), 0.01
        yield "box.deltas", (4 * classes, hidden), 0.001
    if "mask" in heads and "mask" not in architecture.heads:
        for i in () if shared else range(1, 5):
            yield f"mask.conv{i}", (_WIDTH, width if i == 1 else _WIDTH, 3, 3), "fan-out"
        yield "mask.deconv", (shared or _WIDTH, _WIDTH, 2, 2), "fan-out"
        yield "mask.logits", (classes, _WIDTH, 1, 1), 0.001
    if "keypoint" in heads and "keypoint" not in architecture.heads:
        for i in range(1, 9):
            yield (
                f"keypoint.conv{i}",
                (_KEYPOINT_WIDTH, width if i == 1 else _KEYPOINT_WIDTH, 3, 3),
                "fan-out",
            )
        yield "keypoint.logits", (_KEYPOINT_WIDTH, keypoints, 4, 4), "fan-out"
    yield from shape_plans(set(heads) - set(architecture.heads), classes, width)


def _drawn(name: str, shape: tuple[int, ...], spread: float | str, seed: int) -> Module:
    """Each layer has its own random stream, so that adding a head changes no other."""
    rng = np.random.default_rng([seed % 2**64, zlib.crc32(name.encode())])
    if spread == "fan-in":
        weight = (rng.random(shape, np.float32) * 2 - 1) * math.sqrt(3 / math.prod(shape[1:]))
    else:
        std = math.sqrt(2 * shape[1] / math.prod(shape)) if isinstance(spread, str) else spread
        weight = rng.standard_normal(shape, np.float32) * std
    parsed = names.parse(name)
    assert parsed is not None
    layer = names.LAYERS[parsed[0]](Tensor.of(weight))
    return replace(layer, bias=Tensor.of(np.zeros(output_width(layer), np.float32)))


def _with_rows(
    modules: Mapping[str, Module],
    class_rows: list[int],
    keypoint_rows: list[int],
    old_classes: int,
    seed: int,
) -> dict[str, Module]:
    """The outputs whose rows change, with the rows that carry over and fresh ones for the rest."""
    outputs: dict[str, tuple[list[int], float | str]] = {
        "box.scores": ([*class_rows, old_classes], 0.01),
        "box.deltas": ([4 * row + j if row >= 0 else -1 for row in class_rows for j in range(4)], 0.001),
        "mask.logits": (class_rows, 0.001),
        "depth.output": (class_rows, 0.001),
        "keypoint.logits": (keypoint_rows, "fan-out"),
    }
    changed = {}
    for name, (rows, spread) in outputs.items():
        old = modules.get(name)
        if old is None or rows == list(range(output_width(old))):
            continue
        if old_classes > 1 and output_width(old) == _AGNOSTIC_WIDTHS.get(name):
            continue
        axis = int(name == "keypoint.logits")
        shape = (*old.weight.shape[:axis], len(rows), *old.weight.shape[axis + 1 :])
        new = changed[name] = _drawn(name, shape, spread, seed)
        if name == "box.scores" and max(class_rows) < 0:
            continue  # a trained background row would outvote classes that are all new
        places = [place for place, row in enumerate(rows) if row >= 0]
        sources = [rows[place] for place in places]
        new.weight.load().swapaxes(0, axis)[places] = old.weight.load().swapaxes(0, axis)[sources]
        if old.bias is not None and new.bias is not None:
            new.bias.load()[places] = old.bias.load()[sources]
    return changed
