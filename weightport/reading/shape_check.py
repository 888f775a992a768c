"""Whether each tensor of a complete network has the shape and type that its slot needs."""

from collections.abc import Collection, Iterator

from weightport.model.checkpoint import Checkpoint
from weightport.model.modules import GroupNorm, Module, output_width, tensors_of
from weightport.model.shapes import layer_of
from weightport.model.slots import Slot


def misshapen(checkpoint: Checkpoint) -> list[tuple[str, str]]:
    """Each misfit as (canonical module, sentence), in computing order."""
    modules, slots = checkpoint.modules, checkpoint.architecture.slots
    if faults := [(n, text) for n, module in modules.items() for text in _own_faults(module, slots.get(n))]:
        return faults
    misfits: dict[str, str] = {}
    for name, module in modules.items():
        # A norm is not held against a layer that is wrong itself.
        if layer_of(name) not in misfits and (text := _misfit(module, slots[name], checkpoint)):
            misfits[name] = text
    misfits = {n: f": {text}" for n, text, _ in _contradictions(checkpoint)} | misfits
    weights = {name: modules[name].weight for name in checkpoint.architecture.in_order(misfits)}
    return [
        (name, f"{weight.key} has shape {weight.shape}{misfits[name]}") for name, weight in weights.items()
    ]


def convention_remedy(checkpoint: Checkpoint, misfits: Collection[str]) -> str:
    """The next step if these modules are sound, and only contradict a convention. Otherwise empty."""
    slots = checkpoint.architecture.slots
    remedies = {name: text for name, _, text in _contradictions(checkpoint)}
    is_sound = all(n in remedies and checkpoint.modules[n].weight.shape == slots[n].shape for n in misfits)
    return "\n".join(remedies[name] for name in misfits) if is_sound else ""


def _contradictions(checkpoint: Checkpoint) -> list[tuple[str, str, str]]:
    return [one for part in checkpoint.architecture.parts for one in part.misfits(checkpoint.conventions)]


def _own_faults(module: Module, slot: Slot | None) -> Iterator[str]:
    weight = module.weight
    if slot is None:  # an `extra.` module that its pass has left
        yield f"{weight.key} and related tensors have shapes or values that the layout does not allow"
    elif len(weight.shape) != len(slot.shape) or not weight.size:
        yield f"{weight.key} has shape {weight.shape}, and {slot.name} needs {len(slot.shape)} non-empty axes"
    else:
        for field, tensor in tensors_of(module).items():
            if not tensor.is_float or tensor.dtype.itemsize < 2:
                yield f"{tensor.key} holds {tensor.dtype.name}; quantised weights are not supported"
            elif field != "weight" and tensor.shape != (width := output_width(module),):
                yield f"{tensor.key} has shape {tensor.shape}, but {weight.key} has {width} outputs"


def _misfit(module: Module, slot: Slot, checkpoint: Checkpoint) -> str:
    """The end of a sentence that starts with the weight's shape; empty if it fits."""
    found, groups = slot._replace(shape=module.weight.shape), checkpoint.conventions.norm_groups
    if found.shape == slot.shape:
        is_uneven = isinstance(module, GroupNorm) and slot.outputs % groups
        return f", which {groups} groups do not divide (--set norm_groups=N)" if is_uneven else ""
    if slot.kind == "parameter":
        return f", and {slot.name} needs {slot.shape}"
    if slot.kind in ("norm", "layernorm"):
        return f", but normalises {slot.outputs} channels"
    if found.shape[2:] != slot.shape[2:]:
        return f" as (out, in, height, width), and {slot.name} needs a {slot.shape[2]}x{slot.shape[3]} kernel"
    if found.inputs != slot.inputs:
        return f": it takes {found.inputs} channels and is fed {slot.inputs}"
    return f": it gives {found.outputs} outputs, not {slot.outputs}"
