"""Differences of storage: the same numbers in another order, undone on reading and redone on writing.

A tensor whose shape does not fit a step is left alone, for the check on shapes to name.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from weightport.model import names
from weightport.model.modules import Conv, Deconv, Linear, Module, output_width, tensors_of
from weightport.model.tensors import Tensor

Modules = dict[str, Module]
Storage = Mapping[str, Any]
_BACKGROUND_ROWS = {"box.deltas": 4, "mask.logits": 1}


def to_canonical(stored: Mapping[str, Module], storage: Storage, ratios: int) -> Modules:
    """`ratios` is the number of anchor shapes per size."""
    modules = {name: _undo_axes(module, storage) for name, module in stored.items()}
    _reorder(modules, storage, ratios, inverse=False)
    _drop_background(modules, storage)
    return modules


def to_stored(canonical: Mapping[str, Module], storage: Storage, ratios: int) -> Modules:
    modules = dict(canonical)
    if storage.get("agnostic") == "repeated":
        _repeat_for_each_class(modules)
    _add_background(modules, storage)
    _reorder(modules, storage, ratios, inverse=True)
    order = sorted(modules, key=_depth) if storage.get("order") == "by-depth" else modules
    return {name: _redo_axes(modules[name], storage) for name in order}


def _depth(name: str) -> tuple[int, ...]:
    """Keras lists layers by their distance from the output, so a shortcut comes with the last conv."""
    layer = names.layer_of(name)
    if not layer.endswith((".conv3", ".shortcut")):
        return names.computing_order(name)
    last = layer.rpartition(".")[0] + ".conv3"
    return (*names.computing_order(last), names.is_norm(name), layer == last)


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


def _undo_axes(module: Module, storage: Storage) -> Module:
    weight, order = module.weight, storage.get("linear", "OI")
    if isinstance(module, Conv | Deconv) and storage.get("kernels") == "HWIO":
        weight = _transposed(weight, (3, 2, 0, 1))
    elif isinstance(module, Linear):
        if "11" in order and len(weight.shape) == 4:
            weight = _reshaped(weight, weight.shape[2:] if order == "11IO" else weight.shape[:2])
        if "IO" in order:
            weight = _transposed(weight, (1, 0))
    return replace(module, weight=weight)


def _redo_axes(module: Module, storage: Storage) -> Module:
    weight, order = module.weight, storage.get("linear", "OI")
    if isinstance(module, Conv | Deconv) and storage.get("kernels") == "HWIO":
        weight = _transposed(weight, (2, 3, 1, 0))
    elif isinstance(module, Linear):
        if "IO" in order:
            weight = _transposed(weight, (1, 0))
        if "11" in order:
            weight = _reshaped(weight, (1, 1, *weight.shape) if order == "11IO" else (*weight.shape, 1, 1))
    return replace(module, weight=weight)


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


def _reorder(modules: Modules, storage: Storage, ratios: int, *, inverse: bool) -> None:
    """Steps that only permute. They act on different axes or groups of rows, so they commute."""
    anchors = _rows(modules, "rpn.deltas") // 4
    if storage.get("anchors") == "ratio-major" and anchors > ratios and anchors % ratios == 0:
        for name, per_anchor in (("rpn.objectness", 1), ("rpn.deltas", 4)):
            if (rows := _rows(modules, name)) and rows % (anchors * per_anchor) == 0:
                grid = np.arange(rows).reshape(-1, ratios, anchors // ratios, per_anchor)
                _permute_rows(modules, name, grid.swapaxes(1, 2).ravel(), inverse)
    if storage.get("deltas") == "yxhw":
        for name in ("rpn.deltas", "box.deltas"):
            if (rows := _rows(modules, name)) and rows % 4 == 0:
                _permute_rows(modules, name, np.arange(rows) ^ 1, inverse)
    if storage.get("background", {}).get("box.scores") == "first" and (rows := _rows(modules, "box.scores")):
        _permute_rows(modules, "box.scores", np.roll(np.arange(rows), -1), inverse)
    if storage.get("flatten") == "HWC":
        _reflatten(modules, inverse)


def _reflatten(modules: Modules, inverse: bool) -> None:
    """Reorder the columns of each layer that reads a flattened feature map."""
    feeders = {"top.fc1": ("vgg",), "box.fc1": ("fpn.output", "box.conv"), "depth.fc1": ("fpn.output",)}
    for name, starts in feeders.items():
        convs = [key for key, m in modules.items() if key.startswith(starts) and isinstance(m, Conv)]
        channels = _rows(modules, max(convs, key=lambda key: (key.startswith("box"), key))) if convs else 0
        shape = modules[name].weight.shape if name in modules else ()
        if channels and len(shape) == 2 and shape[1] % channels == 0:
            split = (channels, -1) if inverse else (-1, channels)
            modules[name] = replace(modules[name], weight=_swap_column_axes(modules[name].weight, split))


def _swap_column_axes(weight: Tensor, split: tuple[int, int]) -> Tensor:
    return weight.then(
        lambda values: values.reshape(len(values), *split).swapaxes(1, 2).reshape(values.shape)
    )


def _drop_background(modules: Modules, storage: Storage) -> None:
    for name, count in _BACKGROUND_ROWS.items():
        place, rows = storage.get("background", {}).get(name), _rows(modules, name)
        if place and rows > count:  # a class-agnostic mask has no background row
            kept = np.arange(count, rows) if place == "first" else np.arange(rows - count)
            _permute_rows(modules, name, kept, inverse=False)


def _add_background(modules: Modules, storage: Storage) -> None:
    classes = _rows(modules, "box.scores") - 1
    for name, count in _BACKGROUND_ROWS.items():
        place, rows = storage.get("background", {}).get(name), _rows(modules, name)
        if place and rows and not (name == "mask.logits" and rows < classes):
            _change_rows(
                modules, name, _zero_rows((count, 0) if place == "first" else (0, count)), rows + count
            )


def _zero_rows(counts: tuple[int, int]) -> Callable[[np.ndarray], np.ndarray]:
    return lambda values: np.pad(values, [counts] + [(0, 0)] * (values.ndim - 1))


def _repeat_for_each_class(modules: Modules) -> None:
    classes = _rows(modules, "box.scores") - 1
    for name, count in _BACKGROUND_ROWS.items():
        if _rows(modules, name) == count:
            _change_rows(modules, name, lambda values: np.concatenate([values] * classes), count * classes)
