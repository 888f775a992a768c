"""Read and write MMDetection's FCOS: its scale for each level, and its two variants with the same keys."""

from dataclasses import replace

import numpy as np

from weightport.model.architecture import Architecture
from weightport.model.checkpoint import Checkpoint
from weightport.model.families.fcos import Fcos
from weightport.model.modules import Parameter
from weightport.model.slots import Slot
from weightport.model.tensors import Tensor

# Among MMDetection's own configs, just those with biases in the towers set these.
_LATER_FORM = {"distances": "relu", "centerness_reads": "box", "detection_nms": 0.6}


def scale_slots(architecture: Architecture) -> list[Slot]:
    return architecture.head.scales() if isinstance(architecture.head, Fcos) else []


def read(checkpoint: Checkpoint) -> Checkpoint:
    """Scales of 1 do nothing, and without them every layout can hold the head."""
    modules, conventions = checkpoint.modules, checkpoint.conventions
    if not (scales := {slot.name for slot in scale_slots(checkpoint.architecture)}):
        return checkpoint
    first = modules.get("dense.box_conv1")
    if first and first.bias and conventions.source_of("distances") == "assumed":
        unknown = (name for name in _LATER_FORM if conventions.source_of(name) == "assumed")
        conventions = conventions.updated({name: _LATER_FORM[name] for name in unknown})
    if all(np.array_equal(modules[name].weight.float64(), [1]) for name in scales):
        modules = {name: module for name, module in modules.items() if name not in scales}
    return replace(checkpoint, modules=modules, conventions=conventions)


def write(checkpoint: Checkpoint) -> Checkpoint:
    absent = (
        slot.name for slot in scale_slots(checkpoint.architecture) if slot.name not in checkpoint.modules
    )
    return checkpoint.with_modules({name: Parameter(Tensor.of(np.ones(1, np.float32))) for name in absent})
