"""`draft`: work out which source tensors make each tensor of the target, and which pairings are guesses."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from weightport.model.tensors import Tensor
from weightport.named_tensors.drafting.axes import form_between, kernel_sides, sizes_of, with_axes
from weightport.named_tensors.drafting.fusing import fused_like, signature
from weightport.named_tensors.drafting.layers import Axes, Layer, layers_of
from weightport.named_tensors.drafting.pairing import pair_layers
from weightport.named_tensors.drafting.witnesses import Pair
from weightport.named_tensors.drafting.words import lexicon, spelt_plainly
from weightport.named_tensors.fills import Fill
from weightport.named_tensors.forms import Form


class Pairing(NamedTuple):
    """How one tensor of the target is made. `doubt` is empty unless it is a guess."""

    target: str
    sources: tuple[str, ...]
    form: Form
    doubt: str

    def made_from(self, source: Mapping[str, Tensor]) -> Tensor:
        return self.form.read([source[key] for key in self.sources])


class Draft(NamedTuple):
    """Each key of the target is in one of `pairings`, `fill` and `unfilled`.

    Attributes:
        fill: the target's counters and index buffers.
        buffers: those of the source that the target has no use for.
        unused: the source's other keys that no pairing reads.
    """

    pairings: list[Pairing]
    fill: dict[str, Fill]
    unfilled: list[str]
    buffers: list[str]
    unused: list[str]


def draft(source: Mapping[str, Tensor], target: Mapping[str, Tensor], *, once: bool = False) -> Draft:
    """With `once`, the rows serve only these values, so a choice among equal ones is no guess."""
    theirs, ours = (with_axes(layers_of(tensors)) for tensors in (source, target))
    their_copies, our_copies = _tied(theirs, ours), _tied(ours, theirs)
    theirs = [layer for layer in theirs if layer not in their_copies]
    ours = [layer for layer in ours if layer not in our_copies]
    theirs, ours = fused_like(theirs, ours), fused_like(ours, theirs)
    pairs = pair_layers(theirs, ours, once)
    partners = {ours_: theirs_ for theirs_, ours_ in pairs}
    pairs |= {
        (partners[o], replace(copy, axes=o.axes)): pairs[partners[o], o]
        for copy, o in our_copies.items()
        if o in partners
    }
    flattening = _reading_flattened_maps(ours) if kernel_sides(theirs) != kernel_sides(ours) else set()

    pairings = [row for pair, doubt in pairs.items() for row in _rows(pair, doubt, pair[1] in flattening)]
    # The target's own index buffers serve better than a guess.
    pairings = [row for row in pairings if not row.doubt or not _buffer(target[row.target])]
    used = {key for row in pairings for key in row.sources} | {copy.main.key for copy in their_copies}
    made = {row.target for row in pairings}
    spare = {key: tensor for key, tensor in source.items() if key not in used}
    lacking = {key: tensor for key, tensor in target.items() if key not in made}
    for row in _leftovers(spare, lacking):
        pairings.append(row)
        del spare[row.sources[0]], lacking[row.target]
    fill = {key: own for key, tensor in lacking.items() if (own := _buffer(tensor))}
    buffers = dict.fromkeys(key for key, tensor in spare.items() if not tensor.is_float or _buffer(tensor))
    places = {key: place for place, key in enumerate(target)}
    return Draft(
        sorted(pairings, key=lambda row: places[row.target]),
        fill,
        [key for key in lacking if key not in fill],
        [*buffers, *(copy.main.key for copy in their_copies)],
        [key for key in spare if key not in buffers],
    )


def _buffer(tensor: Tensor) -> Fill | None:
    """Integers, and floats such as a causal mask, are the network's own and were not learnt."""
    if tensor.is_float and (len(tensor.shape) < 2 or tensor.shape[-1] != tensor.shape[-2]):
        return None
    fill = Fill.of(tensor) if not tensor.is_float or re.search("mask|bias|tril", tensor.key) else None
    return fill if fill and (not tensor.is_float or isinstance(fill.value, str)) else None


def _tied(layers: Sequence[Layer], others: Sequence[Layer]) -> dict[Layer, Layer]:
    """Copies of an embedding, such as an output layer that shares it, which the other side stores once."""
    copies: dict[Layer, Layer] = {}
    for table in layers:
        if table.words & lexicon().tables and len(table.main.shape) == 2 and table not in copies:
            alike, theirs = (
                [x for x in side if x.main.shape == table.main.shape] for side in (layers, others)
            )
            for layer in alike if 0 < len(theirs) < len(alike) else ():
                if layer is not table and np.array_equal(values := layer.main.load(), table.main.load()):
                    copies |= (
                        {layer: table} if values.min() != values.max() and len(layer.tensors) == 1 else {}
                    )
    return copies


def _reading_flattened_maps(layers: Sequence[Layer]) -> set[Layer]:
    """Linear layers whose inputs are as many as no layer's outputs, and a multiple of some convolution's."""
    sizes = {layer: signature(layer)[1] for layer in layers}
    outputs = {own[0] for own in sizes.values() if own}
    channels = {own[0] for layer, own in sizes.items() if len(layer.main.shape) > 2 and own}
    return {
        layer
        for layer, own in sizes.items()
        if len(layer.main.shape) == 2 and own and own[-1] not in outputs
        if any(own[-1] % width == 0 for width in channels if width)
    }


def _rows(pair: Pair, doubt: str, reads_flattened_map: bool) -> Iterator[Pairing]:
    theirs, ours = (layer.pieces or (layer,) for layer in pair)
    doubt = doubt or _order_inside(pair)
    for role in pair[1].tensors:
        if all(role in layer.tensors for layer in (*theirs, *ours)):
            own = doubt or (_doubt_about_axes(pair, reads_flattened_map) if role == "weight" else "")
            sources, targets = ([_stored(layer, role) for layer in side] for side in (theirs, ours))
            keys = tuple(tensor.key for tensor, _ in sources)
            for (tensor, _), form in zip(targets, _forms(sources, targets), strict=False):
                yield Pairing(tensor.key, keys, form, own)


def _stored(layer: Layer, role: str) -> tuple[Tensor, Axes]:
    tensor = layer.tensors[role]
    return tensor, layer.axes if tensor is layer.main else (tuple(range(len(tensor.shape))),)


def _forms(sources: Sequence[tuple[Tensor, Axes]], targets: Sequence[tuple[Tensor, Axes]]) -> list[Form]:
    """One for each target, or none if they do not fit. At most one side has several tensors."""
    (source, their_axes), (target, our_axes) = sources[0], targets[0]
    theirs, ours = ([sizes_of(t.shape, axes) for t, axes in side] for side in (sources, targets))
    if len({tensor.is_float for tensor, _ in (*sources, *targets)}) > 1:
        return []
    if not all(tensor.size for tensor, _ in (*sources, *targets)):
        return [Form()] if len(sources) == len(targets) and source.shape == target.shape else []
    if len(sources) == len(targets):
        return [form_between(source.shape, their_axes, target.shape, our_axes)] if theirs == ours else []
    lengths = [sizes[0] if sizes else 1 for sizes in max(theirs, ours, key=len)]
    if sum(t.size for t, _ in sources) != sum(t.size for t, _ in targets):
        return []
    # Reshaping and transposing come before a split and a join, so they give a target of the source's size.
    axis, shape = our_axes[0][0], list(target.shape)
    shape[axis] = shape[axis] * source.size // target.size
    if sizes_of(tuple(shape), our_axes) != theirs[0]:
        return []
    form = form_between(source.shape, their_axes, tuple(shape), our_axes)
    form = form._replace(sizes=tuple(length // math.gcd(*lengths) for length in lengths), axis=axis)
    if len(targets) > 1:
        return [form._replace(part=part) for part in range(len(targets))]
    has_fixed_sizes = form.shapes and any(size != 1 and isinstance(size, int) for size in form.shapes[0])
    return [] if has_fixed_sizes and len(set(lengths)) > 1 else [form]


def _order_inside(pair: Pair) -> str:
    """Shapes cannot show it."""
    for pattern, doubt in lexicon().traps.items():
        if len({bool(re.search(pattern, spelt_plainly(layer.name))) for layer in pair}) > 1:
            return doubt
    for fused, whole in (pair, pair[::-1]):
        if fused.pieces and not whole.pieces and not fused.words & whole.words & lexicon().fused.keys():
            return "the name of the whole does not say in which order it holds its parts"
    return ""


def _doubt_about_axes(pair: Pair, reads_flattened_map: bool) -> str:
    source, target = pair
    if reads_flattened_map:
        return "it reads a flattened map, which one side orders channels first and the other last"
    sizes = signature(source)[1]
    is_open = not (source.axes_known and target.axes_known) and len(sizes) == 2 and sizes[0] == sizes[1]
    leaves = {re.split("[./]", layer.main.key)[-1] for layer in pair}
    is_alike = len(leaves) == 1 and source.axes == target.axes and source.axes_known == target.axes_known
    return "a square matrix, which may need transposing" if is_open and not is_alike else ""


def _leftovers(spare: Mapping[str, Tensor], lacking: Mapping[str, Tensor]) -> list[Pairing]:
    """Single tensors whose layers were paired otherwise or not at all, such as a `q_bias` beside a `qkv`."""
    theirs, ours = (
        [
            replace(layer, tensors={role: tensor}, axes=tuple((a,) for a in range(len(tensor.shape))))
            for layer in layers_of(side)
            for role, tensor in layer.tensors.items()
            if tensor.is_float
        ]
        for side in (spare, lacking)
    )
    turned = [replace(one, axes=one.axes[::-1]) for one in theirs if len(one.axes) == 2]
    rows: list[Pairing] = []
    for candidates in (theirs, turned):
        taken = {key for row in rows for key in (row.target, *row.sources)}
        sources, targets = ([x for x in side if x.main.key not in taken] for side in (candidates, ours))
        for pair in pair_layers(sources, targets):
            if pair[0].words & pair[1].words and pair[0].tensors.keys() == pair[1].tensors.keys():
                rows += _rows(pair, "these were left over, and have one shape and a word in common", False)
    return rows
