"""Drop class 0 of a torchvision RetinaNet or FCOS whose dataset kept label 0 for the background."""

from dataclasses import replace
from typing import Any

import numpy as np

from weightport.model.checkpoint import Checkpoint
from weightport.model.modules import output_width, tensors_of


def drop_unused_class(checkpoint: Checkpoint) -> Checkpoint:
    """Each class has a sigmoid of its own, so no other score changes."""
    slot, classes = checkpoint.architecture.slot_with(rows="class"), checkpoint.architecture.classes or 0
    if checkpoint.conventions.first_class != "background" or slot is None or not slot.repeats or classes < 2:
        return checkpoint
    layer = checkpoint.modules[slot.name]
    if any(tensor.shape[:1] != (slot.outputs,) for tensor in tensors_of(layer).values()):
        return checkpoint  # the check on shapes names it
    rows = np.flatnonzero(np.arange(output_width(layer)) % classes)
    kept: dict[str, Any] = {
        field: tensor.then(lambda values: values[rows], (len(rows), *tensor.shape[1:]))
        for field, tensor in tensors_of(layer).items()
    }
    conventions = checkpoint.conventions.updated({"first_class": "object"})
    return replace(checkpoint.with_modules({slot.name: replace(layer, **kept)}), conventions=conventions)
