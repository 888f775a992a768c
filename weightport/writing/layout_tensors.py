"""From a canonical checkpoint to a layout's named tensors."""

import numpy as np

from weightport.model import names
from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import Unrepresentable
from weightport.model.modules import BatchNorm, GroupNorm, tensors_of
from weightport.model.tensors import Tensor
from weightport.tables.spelling import KINDS, Speller
from weightport.tables.storage import to_stored
from weightport.tables.table import Table, traits_of

_PLAIN_WORDS = {
    "basic": "basic blocks (ResNet-18 and 34)",
    "bottleneck": "bottleneck blocks",
    "plain": "VGG",
    "resnet": "ResNet",
    "preact": "pre-activation ResNet",
    "vgg": "VGG",
    "none": "a bare backbone",
    "fpn": "an FPN detector",
    "c4": "a single-level (C4) detector",
}


def check_accepted(checkpoint: Checkpoint, table: Table) -> None:
    architecture = checkpoint.architecture
    for aspect, allowed in table.facts(traits_of(checkpoint.modules)).accepts.items():
        value = getattr(architecture, aspect)
        if aspect == "heads":
            for head in set(value) - set(allowed):
                raise Unrepresentable(f"it has no {head} head")
        elif (list(value) if aspect == "blocks" else value or "none") not in allowed:
            choices = " or ".join(_in_words(aspect, choice) for choice in allowed)
            raise Unrepresentable(
                f"it builds only {choices}, and this has {_in_words(aspect, value or 'none')}"
            )


def _in_words(aspect: str, value: object) -> str:
    if isinstance(value, tuple | list):
        return f"{'-'.join(map(str, value))} blocks"
    return _PLAIN_WORDS.get(str(value), f"{aspect.replace('_', ' ')} {value}")


def to_tensors(checkpoint: Checkpoint, table: Table) -> dict[str, Tensor]:
    traits = traits_of(checkpoint.modules)
    facts = table.facts(traits)
    speller = Speller(table, traits, checkpoint.architecture.blocks)
    modules = to_stored(checkpoint.modules, facts.storage, len(checkpoint.conventions.anchor_ratios))
    tensors: dict[str, Tensor] = {}
    for name, module in modules.items():
        kind = KINDS[type(module)]
        grouped = isinstance(module if names.is_norm(name) else modules.get(f"{name}.norm"), GroupNorm)
        fields = {
            field: tensor.astype(facts.container.get("dtype", tensor.dtype))
            for field, tensor in tensors_of(module).items()
        }
        if isinstance(module, BatchNorm) and table.leaf(kind, "counter"):
            fields["counter"] = Tensor.of(np.zeros((), np.int64))
        for field, tensor in fields.items():
            key = speller.key(name, kind, field, grouped=grouped)
            if key is None:
                raise Unrepresentable(f"it has no {kind} at {name} ({checkpoint.key_of(name)})")
            if key in tensors:
                raise Unrepresentable(f"its table gives the name {key} to two tensors")
            tensors[key] = tensor
    return tensors
