"""The scale of box deltas."""

from dataclasses import replace
from typing import Any

import numpy as np

from weightport.model.checkpoint import Checkpoint
from weightport.model.modules import tensors_of
from weightport.model.tensors import Tensor
from weightport.passes.arithmetic import computed


def change_box_weights(checkpoint: Checkpoint, weights: tuple[float, ...]) -> Checkpoint:
    """Rescale the box head's deltas, which are divided by these four numbers when they are decoded. Exact."""
    slot = checkpoint.architecture.slot_with(rows="class", per_row=4)
    assert slot is not None
    layer = checkpoint.modules[slot.name]
    factors = np.tile(np.divide(weights, checkpoint.conventions.box_weights), layer.weight.shape[0] // 4)

    def rescaled(tensor: Tensor) -> Tensor:
        return computed(tensor, lambda: (tensor.float64().T * factors).T)

    tensors: dict[str, Any] = {field: rescaled(tensor) for field, tensor in tensors_of(layer).items()}
    changed = checkpoint.with_modules({slot.name: replace(layer, **tensors)})
    return replace(changed, conventions=checkpoint.conventions.updated({"box_weights": weights}))
