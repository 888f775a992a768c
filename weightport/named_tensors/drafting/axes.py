"""Which axis of each weight holds what, and the form that turns one library's weight into another's."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from weightport.named_tensors.drafting.layers import Axes, Layer
from weightport.named_tensors.drafting.words import Tokens, lexicon
from weightport.named_tensors.forms import Form, reshaping

Shape = tuple[int, ...]
_WIDEST_KERNEL = 32
_WIDENING = ("up", "gate", "gateup", "qkv", "intermediate")


def with_axes(layers: Sequence[Layer]) -> list[Layer]:
    sides = kernel_sides(layers)
    shown: dict[Tokens, set[bool]] = defaultdict(set)
    for layer in filter(_is_matrix, layers):
        if (inputs_first := _shows_inputs_first(layer)) is not None:
            for end in range(len(layer.path) + 1):
                shown[layer.path[:end]].add(inputs_first)
    return [
        _oriented(layer, shown, sides == 0)
        if _is_matrix(layer)
        else replace(layer, axes=_kernel_axes(layer, sides))
        for layer in layers
    ]


def kernel_sides(layers: Sequence[Layer]) -> int:
    """The first of a kernel's two spatial axes: 2 in PyTorch, 0 in TensorFlow and JAX, 1 in MLX."""
    votes = Counter({2: 0.25, 0: 0.5 * any(map(_is_named_kernel, layers))})
    for shape in (layer.main.shape for layer in layers if len(layer.main.shape) == 4 and not layer.is_bare):
        votes.update(at for at in range(3) if shape[at] == shape[at + 1] <= _WIDEST_KERNEL)
    return votes.most_common(1)[0][0]


def _is_named_kernel(layer: Layer) -> bool:
    return layer.main.key.removesuffix(":0").endswith("kernel")


def _is_matrix(layer: Layer) -> bool:
    is_table = layer.words & lexicon().tables and "bias" not in layer.tensors and not _is_named_kernel(layer)
    return len(layer.main.shape) == 2 and "weight" in layer.tensors and not is_table


def _shows_inputs_first(layer: Layer) -> bool | None:
    rows, columns = layer.main.shape
    if _is_named_kernel(layer):
        return True
    if rows == columns:
        return None
    if (bias := layer.tensors.get("bias")) and bias.size in (rows, columns):
        return bias.size == columns
    widens = any(token in _WIDENING for token in layer.path[-2:]) or layer.path[-3:] == ("mlp", "linear", 1)
    return columns > rows if widens else None


def _oriented(layer: Layer, shown: dict[Tokens, set[bool]], kernels_last: bool) -> Layer:
    """A square matrix is stored as the nearest ones that show their order."""
    inputs_first, known = _shows_inputs_first(layer), True
    if inputs_first is None:
        end = next((end for end in range(len(layer.path), -1, -1) if layer.path[:end] in shown), None)
        if end is None:
            inputs_first, known = kernels_last, layer.main.key.endswith("weight")
        else:
            nearest = shown[layer.path[:end]]
            inputs_first = nearest == {True}
            # GPT-2 stores its blocks' matrices inputs first, and those of any head as PyTorch does.
            is_outside = inputs_first and not any(isinstance(token, int) for token in layer.path[:end])
            known = len(nearest) == 1 and not (is_outside and layer.main.key.endswith("weight"))
        known &= not layer.is_bare
    return replace(layer, axes=((1,), (0,)) if inputs_first else ((0,), (1,)), axes_known=known)


def _kernel_axes(layer: Layer, sides: int) -> Axes:
    rank = len(layer.main.shape)
    if rank < 3 or layer.is_bare or "weight" not in layer.tensors:
        return tuple((axis,) for axis in range(rank))
    if rank == 3 and _is_named_kernel(layer) and layer.words & {"q", "k", "v"}:
        return (1, 2), (0,)  # (inputs, heads, width of a head)
    if rank == 3 and _is_named_kernel(layer) and {"attention", "out"} <= layer.words:
        return (2,), (0, 1)
    orders = {0: (rank - 1, rank - 2, *range(rank - 2)), 1: (0, rank - 1, *range(1, rank - 1))}
    return tuple((axis,) for axis in orders.get(sides, range(rank)))


def sizes_of(shape: Shape, axes: Axes) -> Shape:
    """Without the sizes of 1, so that a 1x1 convolution is a linear layer."""
    return tuple(math.prod(shape[axis] for axis in group) for group in _long(shape, axes))


def _long(shape: Shape, axes: Axes) -> Axes:
    groups = (tuple(axis for axis in group if shape[axis] != 1) for group in axes)
    return tuple(filter(None, groups))


def form_between(source: Shape, source_axes: Axes, target: Shape, target_axes: Axes) -> Form:
    """For two tensors whose `sizes_of` are equal."""
    theirs, ours = _long(source, source_axes), _long(target, target_axes)
    # The target's axes, in the order in which the source stores them.
    stored = [axis for _, group in sorted(zip(theirs, ours, strict=True)) for axis in group]
    is_moved = stored != sorted(stored)
    if len(source) == len(target) == len(source_axes) == len(target_axes):
        direct = [axis for _, (axis,) in sorted(zip(target_axes, source_axes, strict=True))]
        if tuple(source[axis] for axis in direct) == target and (is_moved or source != target):
            return Form(axes=tuple(direct))
    ones = [axis for axis, size in enumerate(target) if size == 1]
    if len(source) == len(target) and [target[a] for a in stored] == [size for size in source if size != 1]:
        order = [(ones if size == 1 else stored).pop(0) for size in source]
    else:
        order = [*stored, *ones] if is_moved else list(range(len(target)))
    between = tuple(target[axis] for axis in order)
    axes = tuple(map(order.index, range(len(order)))) if is_moved or between != target else ()
    return Form(shapes=reshaping(source, between), axes=axes)
