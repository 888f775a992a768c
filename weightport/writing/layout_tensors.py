"""`to_tensors`: a canonical checkpoint's tensors under the key names and axis orders of one layout."""

from collections import defaultdict

import numpy as np

from weightport.model import names
from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import Unrepresentable
from weightport.model.modules import BatchNorm, GroupNorm, tensors_of
from weightport.model.tensors import Tensor
from weightport.named_tensors.forms import PLAIN, Form, Misfit, written
from weightport.tables.spelling import Speller
from weightport.tables.storage import redo_axes, to_stored, undo_axes
from weightport.tables.table import Table


def to_tensors(checkpoint: Checkpoint, table: Table) -> dict[str, Tensor]:
    architecture = checkpoint.architecture
    table = table.for_traits(architecture.traits)
    facts, speller = table.facts(architecture.traits), Speller(table, architecture.traits, architecture.body)
    modules = to_stored(checkpoint.modules, facts.storage, len(checkpoint.conventions.anchor_ratios))
    sources: dict[tuple[str, ...], list[tuple[Form, Tensor]]] = defaultdict(list)  # several, for a split
    weight_kinds = {}
    for name, module in modules.items():
        grouped = isinstance(module if names.is_norm(name) else modules.get(f"{name}.norm"), GroupNorm)
        fields = {
            field: tensor.astype(facts.container.get("dtype", tensor.dtype)) if tensor.is_float else tensor
            for field, tensor in tensors_of(module).items()
        }
        if isinstance(module, BatchNorm) and table.leaf(module.kind, "counter"):
            fields["counter"] = Tensor.of(np.zeros((), np.int64))
        for field, tensor in fields.items():
            keys, form = speller.keys(name, module.kind, field, grouped=grouped)
            if not keys and name.startswith(names.EXTRA):
                continue  # a buffer that only other layouts have
            if not keys:
                part = (parsed := names.parse(name)) and parsed[0].part
                raise Unrepresentable(
                    f"it has no {part or f'{module.kind} at {name}'} ({checkpoint.key_of(name)})"
                )
            if field != "counter" or tuple(keys) not in sources:
                sources[tuple(keys)].append((form, tensor))
                weight_kinds[tuple(keys)] = module.kind if field == "weight" else ""

    tensors: dict[str, Tensor] = {}
    for spelt, rows in sources.items():
        if (rows[1:] and rows[0][0].part is None) or any(key in tensors for key in spelt):
            raise Unrepresentable(f"its table gives the name {spelt[0]} to two tensors")
        if rows[0][0] == PLAIN:
            tensors |= dict.fromkeys(spelt, rows[0][1])
            continue
        kind = weight_kinds[spelt]
        try:
            pieces = written([(form, undo_axes(tensor, kind, facts.storage)) for form, tensor in rows])
        except Misfit as misfit:
            raise Unrepresentable(f"its table does not fit: {misfit}") from None
        tensors |= {
            key: redo_axes(piece, kind, facts.storage) for key, piece in zip(spelt, pieces, strict=True)
        }
    return tensors
