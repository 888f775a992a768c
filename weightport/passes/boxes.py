"""Change a detector's box-delta weights or anchor offset, and make up for it in the box predictors."""

from dataclasses import replace
from typing import Any

import numpy as np

from weightport.model.checkpoint import Checkpoint
from weightport.model.family import Shift
from weightport.model.modules import Module, tensors_of
from weightport.model.tensors import Tensor
from weightport.passes.arithmetic import computed


def change_box_weights(checkpoint: Checkpoint, weights: tuple[float, ...]) -> Checkpoint:
    """Rescale each box head's deltas, which are divided by its four numbers when they are decoded. Exact."""
    changed = replace(checkpoint, conventions=checkpoint.conventions.updated({"box_weights": weights}))
    layers = {
        name: _rescaled(
            checkpoint.modules[name], np.divide(changed.box_weights_of(name), checkpoint.box_weights_of(name))
        )
        for name, slot in checkpoint.architecture.slots.items()
        if slot.takes_box_weights
    }
    return changed.with_modules(layers)


def _rescaled(layer: Module, ratios: np.ndarray) -> Module:
    factors = np.resize(ratios, layer.weight.shape[0])

    def rescaled(tensor: Tensor) -> Tensor:
        return computed(tensor, lambda: (tensor.float64().T * factors).T)

    tensors: dict[str, Any] = {field: rescaled(tensor) for field, tensor in tensors_of(layer).items()}
    return replace(layer, **tensors)


def shift_for(checkpoint: Checkpoint, offset: float) -> Shift | None:
    """None if no biases can make up for anchors at that offset."""
    head, conventions = checkpoint.architecture.head, checkpoint.conventions
    return head.shift_for(offset, conventions) if head and offset != conventions.anchor_offset else None


def change_anchor_offset(checkpoint: Checkpoint, offset: float) -> Checkpoint:
    """Move the anchors, and take the boxes back by their biases. Unchanged where that cannot be done."""
    if (shift := shift_for(checkpoint, offset)) is None:
        return checkpoint
    layer: Any = checkpoint.modules[shift.layer]
    moved = replace(layer, bias=computed(layer.bias, lambda: layer.bias.float64() + shift.biases))
    conventions = checkpoint.conventions.updated({"anchor_offset": offset})
    return replace(checkpoint.with_modules({shift.layer: moved}), conventions=conventions)
