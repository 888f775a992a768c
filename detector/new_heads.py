"""Fresh heads for a bare backbone, or for a detector that is to learn other classes or another task."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from weightport.model import names
from weightport.model.architecture import Architecture
from weightport.model.checkpoint import Checkpoint
from weightport.model.conventions import ALL_FIELDS, BODY_FIELDS, Conventions
from weightport.model.families import head_choices
from weightport.model.family import Head, Stated
from weightport.model.findings import Finding
from weightport.model.modules import BY_KIND, ChannelNorm, GroupNorm, LayerNorm, Module, output_width
from weightport.model.slots import Slot
from weightport.model.tensors import Tensor
from weightport.passes.adaptations import adapted
from weightport.passes.changes import Change


@dataclass(frozen=True)
class NewHeads:
    """A checkpoint with its new heads, and an account of what changed.

    Attributes:
        new: the modules that are fresh, wholly or but for the rows of `carried_classes`.
        dropped: the components that the task has no use for.
        changes: what was done to a classifier's body, to make it a detector's.
        findings: on conventions that were fitted to the data.
    """

    checkpoint: Checkpoint
    new: tuple[str, ...]
    carried_classes: tuple[str, ...]
    dropped: tuple[str, ...]
    changes: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()


def with_heads(
    checkpoint: Checkpoint,
    *,
    classes: int | Sequence[str],
    heads: Sequence[str] = ("box",),
    keypoints: int | Sequence[str] = 0,
    seed: int = 0,
    head: str | None = None,
) -> NewHeads:
    """Keep all that fits, and draw the rest. Classes and keypoints keep their rows by name.

    Where either side has no names, the rows are kept if the counts agree.

    Args:
        head: as `--head` names it. By default the checkpoint's own, and a Faster R-CNN's on a bare backbone.
    """
    source, choices = checkpoint.architecture, head_choices()
    family = choices[head] if head else type(source.head) if source.head else next(iter(choices.values()))
    present = dict.fromkeys(map(names.component_of, checkpoint.modules))
    changes: list[Change] = []
    if type(source.head) is not family:
        checkpoint = _without_head(checkpoint, family)
        checkpoint, changes = adapted(checkpoint, () if source.neck else source.body.IN_DETECTORS)
    old = checkpoint.architecture
    rows = {
        "class": _old_rows(checkpoint.class_names, old.classes, classes),
        "keypoint": _old_rows(checkpoint.keypoint_names, old.keypoints, keypoints),
    }
    architecture = old.for_task(
        family, checkpoint.conventions, heads, len(rows["class"]), len(rows["keypoint"])
    )
    slots = architecture.slots
    wanted = {names.component_of(name) for name in slots} - {"classifier"}
    kept, fresh = checkpoint.only(*wanted), {}
    for name, slot in slots.items():
        if name not in checkpoint.modules and not slot.optional:
            fresh[name] = _drawn(slot, seed)
        elif slot.rows in rows and not slot.shared:
            changed = _with_rows(slot, kept.modules[name], rows[slot.rows], seed)
            fresh |= {} if changed is kept.modules[name] else {name: changed}
    class_rows, used = rows["class"], set(map(names.component_of, kept.modules))
    class_names = kept.class_names if class_rows == list(range(len(kept.class_names))) else ()
    result = replace(
        kept.with_modules(fresh),
        stated=(*_as_stated(architecture), *kept.stated),
        class_names=class_names if isinstance(classes, int) else tuple(classes),
        keypoint_names=() if isinstance(keypoints, int) or "keypoint" not in heads else tuple(keypoints),
    )
    return NewHeads(
        result,
        new=tuple(name for name in result.modules if name in fresh),
        carried_classes=tuple(n for n, row in zip(result.class_names, class_rows, strict=False) if row >= 0),
        dropped=tuple(component for component in present if component not in used),
        changes=tuple(f"{change.name}: {change.detail}" for change in changes),
    )


def _without_head(checkpoint: Checkpoint, family: type[Head]) -> Checkpoint:
    """The body and any neck that serves, with the conventions of a new head of that family.

    What a layout assumes about heads says nothing about ours. What the user stated still holds.
    """
    old, conventions = checkpoint.architecture, checkpoint.conventions
    neck = old.neck_for(family)
    keeps_neck = neck is old.neck
    held = {*BODY_FIELDS, *(neck.conventions(conventions) if keeps_neck else ())}
    usual = Conventions().updated(family.new_conventions(neck))
    reset = {n: getattr(usual, n) for n in ALL_FIELDS if n not in held and conventions.source_of(n) != "flag"}
    of_neck = (names.component_of(slot.name) for slot in neck.slots() if keeps_neck)
    return replace(
        checkpoint.only("backbone", *of_neck),
        conventions=conventions.updated(reset, "embedded"),
        stated=tuple(p for p in checkpoint.stated if p[0].startswith(("body", "neck")[: 1 + keeps_neck])),
    )


def _as_stated(architecture: Architecture) -> Stated:
    """The fields of the neck and the head, since their shapes do not tell them all."""
    pairs = ((path, value) for path, value in architecture.record().items() if not path.startswith("body"))
    return tuple((path, tuple(value) if isinstance(value, list) else value) for path, value in pairs)


def _old_rows(old_names: Sequence[str], old_count: int | None, new: int | Sequence[str]) -> list[int]:
    """For each new class or keypoint, its row in the old head, or -1."""
    if isinstance(new, int) or not old_names:
        count = new if isinstance(new, int) else len(new)
        return list(range(count)) if count == old_count else [-1] * count
    rows = {plain_name(name): row for row, name in enumerate(old_names)}
    rows |= {name: row for row, name in enumerate(old_names)}  # an exact name wins
    return [rows.get(name, rows.get(plain_name(name), -1)) for name in new]


def plain_name(name: str) -> str:
    """Without the case and punctuation in which datasets differ."""
    return "".join(filter(str.isalnum, name.casefold())) or name


def _drawn(slot: Slot, seed: int) -> Module:
    """Each layer has its own random stream, so that adding a head changes no other."""
    if slot.kind in ("norm", "layernorm"):
        is_grouped = (parsed := names.parse(slot.name)) and parsed[0].usual_norm == "group"
        kind = LayerNorm if slot.kind == "layernorm" else GroupNorm if is_grouped else ChannelNorm
        return kind(*(Tensor.of(np.full(slot.shape, value, np.float32)) for value in (1, 0)))
    rng, shape = np.random.default_rng([seed % 2**64, zlib.crc32(slot.name.encode())]), slot.shape
    if slot.spread == "fan-in":
        weight = (rng.random(shape, np.float32) * 2 - 1) * math.sqrt(3 / math.prod(shape[1:]))
    else:
        std = math.sqrt(2 * shape[1] / math.prod(shape)) if isinstance(slot.spread, str) else slot.spread
        weight = rng.standard_normal(shape, np.float32) * std
    return BY_KIND[slot.kind](
        Tensor.of(weight),
        Tensor.of(np.full(slot.outputs, slot.first_bias, np.float32)) if slot.needs_bias else None,
    )


def _with_rows(slot: Slot, old: Module, carried: list[int], seed: int) -> Module:
    """With the rows that carry over, and fresh ones for the rest. `carried` is as `_old_rows` gives it."""
    rows = [slot.per_row * row + j if row >= 0 else -1 for row in carried for j in range(slot.per_row)]
    if slot.repeats:
        each = output_width(old) // slot.repeats
        rows = [row + each * anchor if row >= 0 else -1 for anchor in range(slot.repeats) for row in rows]
    if slot.background:  # a trained background row would outvote classes that are all new
        rows.append(output_width(old) - 1 if max(carried) >= 0 else -1)
    if rows == list(range(output_width(old))):
        return old
    new, axis = _drawn(slot, seed), int(slot.kind == "deconv")
    places = [place for place, row in enumerate(rows) if row >= 0]
    sources = [rows[place] for place in places]
    new.weight.load().swapaxes(0, axis)[places] = old.weight.load().swapaxes(0, axis)[sources]
    if old.bias is not None and new.bias is not None:
        new.bias.load()[places] = old.bias.load()[sources]
    return new
