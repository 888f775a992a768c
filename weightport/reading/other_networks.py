"""Tells an unsupported network from a damaged copy of a supported one, and refuses it as unsupported.

Damage takes tensors away and puts nothing in their place. So layers that are left over show another body,
neck or head, and so does a change that runs through the whole network.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from os.path import commonprefix

from weightport.model.architecture import Architecture, from_names
from weightport.model.checkpoint import Checkpoint
from weightport.model.modules import tensors_of
from weightport.model.shapes import Shapes, layer_of
from weightport.model.tensors import Tensor, TensorFile
from weightport.named_tensors.wrappers import unwrapped
from weightport.reading.accounting import BEYOND_BACKBONE, Accounting, block_prefixes, is_backbone
from weightport.reading.altered_weights import refuse_altered_file
from weightport.reading.evidence import Evidence
from weightport.reading.matching import Match
from weightport.reading.networks import Network
from weightport.reading.other_bodies import body_name
from weightport.reading.unsupported import OWN_TABLE, refusal

# With less of a backbone than this, a file is some other network and not a damaged one.
LEAST_SHARE = 0.75
# Past this many linear layers, one with four outputs is a transformer's box head and not four classes.
_MOST_HEAD_LAYERS = 16
# What a key keeps when its stage is moved: the block's number, the layer and the leaf.
_ENDING = re.compile(r"(\.\d+)?\.\w+\.\w+$")
_OWN_IGNORE = (
    "If only training uses it, pass --mapping with a table that extends {} and has it under `ignore`."
)


def refuse_other_networks(
    evidence: Evidence,
    expected: Architecture,
    checkpoint: Checkpoint,
    accounting: Accounting,
    others: Sequence[Network],
    *,
    only_backbone: bool,
    is_table_named: bool,
) -> None:
    """`is_table_named`: the user chose the table, and is better served by a list of what it misses."""
    file, match = evidence.file, evidence.match
    beyond = (
        p for p, rule in accounting.dropped.items() if rule == BEYOND_BACKBONE and p not in match.places
    )
    left = {p: file.tensors[p] for p in (*accounting.unread, *beyond) if _is_nearest(p, match, others)}
    shapes = Shapes({name: module.weight.shape for name, module in checkpoint.modules.items()})
    has_holes = "backbone" in accounting.missing.values()
    # weightport writes only whole networks, so in its own files a hole is damage.
    may_differ = evidence.embedded_stamp is None and not (match.table.path and accounting.missing)

    variant = _fused_norms(expected, checkpoint) if may_differ else ""
    if has_holes and may_differ and not variant and not is_table_named:
        _refuse_part_of_body(file, match, expected, checkpoint, accounting, left)
    if may_differ:
        variant = variant or _other_kernels(checkpoint) or expected.body.unsupported(shapes)
    if not variant and (may_differ or not has_holes):
        inside = next(_inside_blocks(file, match, expected, left), None)
        variant = f"layers of an unknown kind inside its blocks ({inside.key})" if inside else ""
    if variant:
        raise refusal(file, match, f"{file.source} has {variant}", backbone_is_usable=False)
    if only_backbone or has_holes:
        return

    if (may_differ or not accounting.missing) and (layers := _after_body(file, match, expected, left)):
        claim = f"{file.source} has a neck or head of an unknown kind ({layers[0].key})"
        advice = _OWN_IGNORE.format(match.table.name) if expected.head and not accounting.missing else ""
        raise refusal(file, match, claim, backbone_is_usable=True, advice=advice)
    if may_differ and expected.neck and expected.head and not is_table_named:
        variant = expected.neck.unsupported(shapes) or expected.head.partial(shapes)
    if variant:
        raise refusal(file, match, f"{file.source} is {variant}", backbone_is_usable=True)


def _is_nearest(path: str, match: Match, others: Sequence[Network]) -> bool:
    """Whether the key stands with this network, and not with another one in the file, such as its teacher."""

    def shared(prefix: str) -> int:
        return commonprefix((unwrapped(path), prefix)).count(".")  # noqa: RUF071 - keys, not file paths

    return all(shared(other.match.prefix) <= shared(match.prefix) for other in others)


def _fused_norms(expected: Architecture, checkpoint: Checkpoint) -> str:
    """Fusing gives a convolution a bias in place of its norm."""
    modules = checkpoint.modules
    needed = [s.name for s in expected.slots.values() if s.kind == "norm" and s.stage and not s.optional]
    layers = {name: modules[layer_of(name)] for name in needed if layer_of(name) in modules}
    bare = [layer for name, layer in layers.items() if name not in modules]
    fits = all(("bias" in tensors_of(layer)) != (name in modules) for name, layer in layers.items())
    if bare and fits and len(expected.stages_among(modules)) > 2:
        return f"its norms fused into its convolutions ({tensors_of(bare[0])['bias'].key})"
    return ""


def _other_kernels(checkpoint: Checkpoint) -> str:
    """A body for signals or volumes, or a first layer for smaller images."""
    slots = checkpoint.architecture.slots
    kernels = [
        (slots[name], module.weight)
        for name, module in checkpoint.modules.items()
        if name in slots and slots[name].kind == "conv" and slots[name].stage
    ]
    axes = {len(weight.shape) for _, weight in kernels}
    if len(kernels) > 1 and axes in ({3}, {5}):
        return f"{axes.pop() - 2}-D convolutions ({kernels[0][1].key})"
    for slot, weight in kernels:
        if slot.takes_pixels and len(weight.shape) == 4 and weight.size:
            outputs, _, height, width = weight.shape
            # Kernels whose axes are in the wrong order are not square, or do not fit their norm.
            if outputs == slot.outputs and height == width <= 11 and height != slot.shape[2]:
                return f"a {height}x{width} stem ({weight.key})"
    return ""


def _refuse_part_of_body(
    file: TensorFile,
    match: Match,
    expected: Architecture,
    checkpoint: Checkpoint,
    accounting: Accounting,
    left: Mapping[str, Tensor],
) -> None:
    """Whole stages or much of the body are absent, and other layers are there instead."""
    slots, title = expected.slots, expected.body.TITLE
    stages = dict.fromkeys(slot.stage for slot in slots.values() if slot.stage)
    present = {slots[name].stage for name in checkpoint.modules if name in slots} & stages.keys()
    absent = [stage for stage in stages if stage not in present]
    found, needed = accounting.components()["backbone"]
    # Beside most of a body, linear layers are only somebody's head.
    layers = [tensor for tensor in left.values() if len(tensor.shape) > (2 if len(present) > 2 else 1)]
    head, read = from_names(match.modules()).head, Shapes(dict.fromkeys(match.modules(), ()))
    if absent and head and head.partial(read):  # with no box head to run it, the last stage is not built
        layers += [file.tensors[path] for path, place in match.placed() if not is_backbone(place.module)]
    if not layers or not (absent or found < LEAST_SHARE * needed):
        return
    refuse_altered_file(file, match)
    lacking = [s for s in slots.values() if s.stage in present and not s.optional]
    if absent and len(present) > 2 and all(slot.name in checkpoint.modules for slot in lacking):
        endings = tuple(found[0] for found in map(_ENDING.search, accounting.missing) if found)
        moved = next((tensor for tensor in layers if tensor.key.endswith(endings)), None)
        how = "split under two prefixes" if moved else "cut short, or split under other names"
        seen = f"no {' or '.join(absent)} beside its other stages, but {(moved or layers[0]).key}"
        claim = f"{file.source} has a {title} that is {how} ({seen})"
        advice = "To read a split body, name each of its stages in a table and pass --mapping."
    elif absent or not any(_inside_blocks(file, match, expected, left)):
        claim = f"{file.source} has a body of an unknown kind ({layers[0].key})"
        advice = f"It shares only some names with a {title}. {OWN_TABLE}"
        if name := body_name(file.tensors):
            claim, advice = f"{file.source} has what looks like {name}", ""
    else:
        return
    raise refusal(file, match, claim, backbone_is_usable=False, advice=advice)


def _inside_blocks(
    file: TensorFile, match: Match, expected: Architecture, left: Mapping[str, Tensor]
) -> Iterator[Tensor]:
    """Kernels, and vectors with a value for each channel. Other tensors there may be mere records."""
    blocks = block_prefixes(list(match.placed()), expected.slots) if left else ()
    for path, tensor in left.items():
        if tensor.is_float and (block := next(filter(path.startswith, blocks), None)):
            read = {p: file.tensors[p].shape for p in match.places if p.startswith(block)}
            is_copy = any(  # an optimizer's slot or a moving average
                path.startswith(p.removesuffix(match.table.suffix)) and shape == tensor.shape
                for p, shape in read.items()
            )
            if not is_copy and (len(tensor.shape) > 1 or tensor.shape in read.values()):
                yield tensor


def _after_body(
    file: TensorFile, match: Match, expected: Architecture, left: Mapping[str, Tensor]
) -> list[Tensor]:
    """The leftover layers that belong to a neck or a head. A buffer is not named as a layer's weight is."""
    table = match.table
    names = {path.removesuffix(table.suffix): path for path in left}
    layers = {
        path: left[path]
        for weight in table.leaves
        if weight.field == "weight" and weight.after and (bias := table.leaf(weight.kind, "bias"))
        for name, path in names.items()
        if name.endswith(weight.after)
        and (len(left[path].shape) > 1 or name.removesuffix(weight.after) + bias.after in names)
    }
    if not expected.head:
        # The heads of classifiers and of self-supervised training are linear or 1x1. Wider kernels make maps.
        wide = [t for t in layers.values() if len(t.shape) == 4 and t.shape.count(1) < 2]
        boxes = [t for t in layers.values() if t.shape[0] == 4 and len(layers) > _MOST_HEAD_LAYERS]
        return [] if "classifier" in expected.slots else wide or boxes
    first = next(iter(match.places))
    home = first.removesuffix(file.tensors[first].key)
    in_body = [path for path, place in match.placed() if is_backbone(place.module)]
    body = commonprefix(in_body)  # noqa: RUF071 - keys, not file paths
    is_apart = not all(path.startswith(body) for path in match.places)
    return [
        tensor
        for path, tensor in layers.items()
        if path == home + tensor.key  # another dictionary holds another model, such as a discriminator
        and not (is_apart and path.startswith(body) and len(tensor.shape) == 2)  # the body's old classifier
    ]
