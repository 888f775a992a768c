"""Drafts a --mapping table for a file, from a checkpoint of the same network in a known layout."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from os.path import commonprefix
from typing import NamedTuple

from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import WeightportError
from weightport.model.modules import Norm, Parameter, tensors_of
from weightport.model.tensors import Tensor
from weightport.model.words import printable
from weightport.named_tensors.drafting.draft import Draft, Pairing
from weightport.named_tensors.drafting.table import BUFFERS, comment_on
from weightport.named_tensors.table_text import Row, flow_text, ignore_lines, row_lines
from weightport.named_tensors.wrappers import unwrapped
from weightport.tables.loading_facts import CONTAINERS

_STORAGE = {"kernels": ("HWIO", (3, 2, 0, 1)), "linear": ("IO", (1, 0))}


class _Module(NamedTuple):
    name: str
    kind: str
    rows: dict[str, Pairing]  # by field


def canonical_tensors(checkpoint: Checkpoint) -> dict[str, Tensor]:
    return {key: tensor for _, _, key, tensor in _fields(checkpoint)}


def _fields(checkpoint: Checkpoint) -> Iterator[tuple[str, str, str, Tensor]]:
    for name, module in checkpoint.modules.items():
        for field, tensor in tensors_of(module).items():
            yield name, field, name if isinstance(module, Parameter) else f"{name}.{field}", tensor


def mapping_text(
    draft: Draft, checkpoint: Checkpoint, source: Mapping[str, Tensor], container: str, heading: Sequence[str]
) -> str:
    """`draft` leads from `source` to the `canonical_tensors` of `checkpoint`."""
    modules = _modules(draft, checkpoint)
    storage = {
        name: value
        for name, (value, axes) in _STORAGE.items()
        if {m.rows["weight"].form.axes for m in modules if m.kind in _stored_as(name)} == {axes}
    }
    leaves = _leaves(modules)
    counters = [key for key in draft.buffers if key.endswith("num_batches_tracked")]
    if counters and "batchnorm" in leaves:
        leaves["batchnorm"]["counter"] = leaves["batchnorm"]["weight"][:1] + "num_batches_tracked"
    lines = [*(f"# {printable(line)}" for line in heading), "version: 2"]
    lines += [f"container: {{format: {container if container in CONTAINERS else 'safetensors'}}}", "leaves:"]
    lines += [f"  {kind}: {flow_text(own)}" for kind, own in leaves.items() if kind != "parameter"]
    for section, is_parameter in (("modules", False), ("tensors", True)):
        if rows := [_row(m, leaves, storage) for m in modules if (m.kind == "parameter") == is_parameter]:
            lines += [f"{section}:  # canonical name: the source's", *row_lines(rows)]
    lines += [f"storage: {flow_text(storage)}"] * bool(storage)
    buffers = [unwrapped(key) for key in draft.buffers if key not in counters]
    lines += ignore_lines({BUFFERS: buffers}, [unwrapped(key) for key in source if key not in draft.buffers])
    return "\n".join(lines) + "\n"


def _stored_as(storage: str) -> tuple[str, ...]:
    return ("conv", "deconv") if storage == "kernels" else ("linear",)


def _modules(draft: Draft, checkpoint: Checkpoint) -> list[_Module]:
    rows, found = {row.target: row for row in draft.pairings}, defaultdict[str, dict[str, Pairing]](dict)
    for name, field, key, _ in _fields(checkpoint):
        if key in rows:
            found[name][field] = rows[key]._replace(sources=tuple(map(unwrapped, rows[key].sources)))
    modules = []
    for name, own in ((name, own) for name, own in found.items() if "weight" in own):
        module = checkpoint.modules[name]
        is_folded = isinstance(module, Norm) and module.kind == "batchnorm" and "mean" not in own
        modules.append(_Module(name, "affine" if is_folded else module.kind, own))
    return modules


def _leaves(modules: Sequence[_Module]) -> dict[str, dict[str, str]]:
    """For each kind and field, the ending that its keys have after their module's name."""
    endings = defaultdict[str, dict[str, list[str]]](lambda: defaultdict(list))
    for module in modules:
        keys = {field: row.sources[0] for field, row in module.rows.items()}
        shared = commonprefix(list(keys.values())) if len(keys) > 1 else keys["weight"]  # noqa: RUF071
        cut = max(map(shared.rfind, "./"))
        cut = shared.rfind("_") if cut < 0 or (len(keys) > 1 and shared.endswith("_")) else cut
        for field, key in keys.items():
            endings[module.kind][field].append(key[cut:] if module.kind != "parameter" else "")
    leaves = {
        kind: {field: commonprefix([text[::-1] for text in texts])[::-1] for field, texts in fields.items()}  # noqa: RUF071
        for kind, fields in endings.items()
    }
    biases = Counter(own["bias"] for kind, own in leaves.items() if kind == "linear" and "bias" in own)
    if "conv" in leaves and biases:  # a convolution before a norm may have a bias that the other side lacks
        leaves["conv"].setdefault("bias", biases.most_common(1)[0][0])
    return {
        kind: own
        for kind, own in leaves.items()
        if kind == "conv" or own != leaves.get("conv") or "norm" in kind
    }


def _row(module: _Module, leaves: Mapping[str, Mapping[str, str]], storage: Mapping[str, str]) -> Row:
    own = leaves.get(module.kind) or leaves["conv"]
    names = {tuple(key.removesuffix(own[f]) for key in row.sources) for f, row in module.rows.items()}
    weight = module.rows["weight"]
    if len(names) > 1:
        raise WeightportError(
            f"The tensors of the layer {weight.sources[0]} do not end as those of other layers do, "
            "which a mapping table needs.",
            "Leave out --as-mapping. A rename table can name each tensor.",
            weight.sources[0],
        )
    is_stored = any(module.kind in _stored_as(name) for name in storage)
    form = weight.form._replace(axes=()) if is_stored else weight.form
    return Row(module.name, names.pop(), form, comment_on(weight))
