"""Differences of storage: the same numbers in another order, undone on reading and redone on writing.

A tensor whose shape does not fit a step is left alone, for the check on shapes to name.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from weightport.model import names
from weightport.model.architecture import Architecture, architecture_of
from weightport.model.modules import Module, output_width, tensors_of
from weightport.model.shapes import layer_of
from weightport.model.slots import Slot
from weightport.model.tensors import Tensor

Modules = dict[str, Module]
Storage = Mapping[str, Any]


def to_canonical(stored: Mapping[str, Module], storage: Storage, ratios: int) -> Modules:
    """`ratios` is the number of anchor shapes per size."""
    modules = {name: replace(m, weight=undo_axes(m.weight, m.kind, storage)) for name, m in stored.items()}
    architecture = architecture_of(modules)  # its roles hold, although its background rows are still in
    for slot in _slots_of(architecture, modules):
        _reorder(modules, architecture, slot, storage, ratios, inverse=False)
        place, rows = _background_of(slot, storage), _rows(modules, slot.name)
        if place and rows > slot.per_row:  # a class-agnostic mask has no background row
            kept = np.arange(slot.per_row, rows) if place == "first" else np.arange(rows - slot.per_row)
            _permute_rows(modules, slot.name, kept, inverse=False)
    return modules


def to_stored(canonical: Mapping[str, Module], storage: Storage, ratios: int) -> Modules:
    modules, architecture = dict(canonical), architecture_of(canonical)
    for slot in _slots_of(architecture, modules):
        is_repeated = slot.shared and storage.get("agnostic") == "repeated"
        if is_repeated:
            _permute_rows(
                modules, slot.name, np.tile(np.arange(slot.per_row), architecture.classes or 1), False
            )
        place = _background_of(slot, storage)
        if place and (is_repeated or slot.gives_deltas or not slot.shared):
            zeros = (slot.per_row, 0) if place == "first" else (0, slot.per_row)
            _change_rows(modules, slot.name, _zero_rows(zeros), _rows(modules, slot.name) + slot.per_row)
        _reorder(modules, architecture, slot, storage, ratios, inverse=True)
    order = _by_depth(architecture, modules) if storage.get("order") == "by-depth" else modules
    return {
        n: replace(modules[n], weight=redo_axes(modules[n].weight, modules[n].kind, storage)) for n in order
    }


def _slots_of(architecture: Architecture, modules: Modules) -> list[Slot]:
    """Those whose rows or columns a layout may store in another order."""
    return [s for s in architecture.slots.values() if (s.rows or s.map_channels) and s.name in modules]


def _background_of(slot: Slot, storage: Storage) -> str | None:
    """Where the layout has rows for the background, and the canonical layer has none."""
    return _background_place(slot.name, storage) if slot.rows == "class" and not slot.background else None


def _background_place(name: str, storage: Storage) -> str | None:
    """A table names the layer as its family declares it, such as box.stage{s}.scores."""
    parsed = names.parse(name)
    return storage.get("background", {}).get(parsed[0].pattern if parsed else name)


def _by_depth(architecture: Architecture, modules: Modules) -> list[str]:
    """Keras lists layers by their distance from the output, so a shortcut comes with the last conv."""
    ranks = {name: rank for rank, name in enumerate(modules)}

    def depth(name: str) -> tuple[int, bool, bool]:
        layer = layer_of(name) if name.endswith(".norm") and layer_of(name) in ranks else name
        partner = architecture.slots[layer].adds_to if layer in architecture.slots else ""
        return ranks[partner or layer], name != layer, not partner

    return sorted(modules, key=depth)


def _transposed(tensor: Tensor, axes: tuple[int, ...]) -> Tensor:
    if len(tensor.shape) != len(axes):
        return tensor
    return tensor.then(lambda values: values.transpose(axes), tuple(tensor.shape[axis] for axis in axes))


def _reshaped(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    return (
        tensor.then(lambda values: values.reshape(shape), shape)
        if math.prod(shape) == tensor.size
        else tensor
    )


def undo_axes(weight: Tensor, kind: str, storage: Storage) -> Tensor:
    """`kind` is that of the weight's module."""
    order = storage.get("linear", "OI") if kind == "linear" else ""
    if kind in ("conv", "deconv") and storage.get("kernels") == "HWIO":
        return _transposed(weight, (3, 2, 0, 1))
    if "11" in order and len(weight.shape) == 4:
        weight = _reshaped(weight, weight.shape[2:] if order == "11IO" else weight.shape[:2])
    return _transposed(weight, (1, 0)) if "IO" in order else weight


def redo_axes(weight: Tensor, kind: str, storage: Storage) -> Tensor:
    order = storage.get("linear", "OI") if kind == "linear" else ""
    if kind in ("conv", "deconv") and storage.get("kernels") == "HWIO":
        return _transposed(weight, (2, 3, 1, 0))
    weight = _transposed(weight, (1, 0)) if "IO" in order else weight
    if "11" in order:
        return _reshaped(weight, (1, 1, *weight.shape) if order == "11IO" else (*weight.shape, 1, 1))
    return weight


def _change_rows(modules: Modules, name: str, change: Callable[[np.ndarray], np.ndarray], rows: int) -> None:
    """Apply `change` along the output axis of a layer's weight and bias."""
    module = modules[name]
    fitting = {f: t for f, t in tensors_of(module).items() if t.shape[:1] == module.weight.shape[:1]}
    changed: dict[str, Any] = {field: t.then(change, (rows, *t.shape[1:])) for field, t in fitting.items()}
    modules[name] = replace(module, **changed)


def _permute_rows(modules: Modules, name: str, order: np.ndarray, inverse: bool) -> None:
    rows = np.argsort(order) if inverse else order
    _change_rows(modules, name, lambda values: values[rows], len(rows))


def _rows(modules: Modules, name: str) -> int:
    return output_width(modules[name]) if name in modules and modules[name].weight.shape else 0


def _reorder(
    modules: Modules, architecture: Architecture, slot: Slot, storage: Storage, ratios: int, *, inverse: bool
) -> None:
    """Steps that only permute. They act on different axes or groups of rows, so they commute."""
    name, rows, shape = slot.name, _rows(modules, slot.name), modules[slot.name].weight.shape
    if (slot.rows == "anchor" or slot.repeats) and storage.get("anchors") == "ratio-major":
        # The deltas tell the count, as a layout may hold two whole sets of scores.
        deltas = architecture.slot_with(rows="anchor", per_row=4)
        anchors = _rows(modules, deltas.name) // 4 if deltas else 0
        if anchors > ratios and anchors % ratios == 0 and rows % (anchors * slot.per_row) == 0:
            each = rows // anchors if slot.repeats else slot.per_row
            grid = np.arange(rows).reshape(-1, ratios, anchors // ratios, each)
            _permute_rows(modules, name, grid.swapaxes(1, 2).ravel(), inverse)
    if slot.gives_deltas and storage.get("deltas") == "yxhw" and rows and rows % 4 == 0:
        _permute_rows(modules, name, np.arange(rows) ^ 1, inverse)
    if slot.background and _background_place(name, storage) == "first" and rows:
        _permute_rows(modules, name, np.roll(np.arange(rows), -1), inverse)
    channels = slot.map_channels
    if channels and storage.get("flatten") == "HWC" and len(shape) == 2 and shape[1] % channels == 0:
        split = (channels, -1) if inverse else (-1, channels)
        modules[name] = replace(modules[name], weight=_swap_column_axes(modules[name].weight, split))


def _swap_column_axes(weight: Tensor, split: tuple[int, int]) -> Tensor:
    return weight.then(
        lambda values: values.reshape(len(values), *split).swapaxes(1, 2).reshape(values.shape)
    )


def _zero_rows(counts: tuple[int, int]) -> Callable[[np.ndarray], np.ndarray]:
    return lambda values: np.pad(values, [counts] + [(0, 0)] * (values.ndim - 1))
