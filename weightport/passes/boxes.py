"""The scale of box deltas."""

from dataclasses import replace
from typing import Any

import numpy as np

from weightport.model.checkpoint import Checkpoint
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
        if slot.gives_deltas and slot.rows == "class"
    }
    return changed.with_modules(layers)


def _rescaled(layer: Module, ratios: np.ndarray) -> Module:
    factors = np.resize(ratios, layer.weight.shape[0])

    def rescaled(tensor: Tensor) -> Tensor:
        return computed(tensor, lambda: (tensor.float64().T * factors).T)

    tensors: dict[str, Any] = {field: rescaled(tensor) for field, tensor in tensors_of(layer).items()}
    return replace(layer, **tensors)
