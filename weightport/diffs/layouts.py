"""Find the reshape, transpose, flip or permutation that turns one array into another, as a table's form."""

import math
from functools import lru_cache
from itertools import accumulate, combinations, permutations
from operator import mul

import numpy as np

from weightport.diffs.samples import squeezed
from weightport.diffs.values import same_bits, slice_checksums
from weightport.model.tensors import Tensor
from weightport.named_tensors.forms import Form, reshaping

_Shape = tuple[int, ...]
_MOST_AXES, _MOST_FORMS = 6, 24
_LONGEST_FLIP = 7  # kernels and colour channels
# Sizes of 1 leave a choice. These are between torch's kernels and TensorFlow's, so that rows fold.
_USUAL_AXES = ((3, 2, 0, 1), (2, 3, 1, 0), (2, 3, 0, 1), (2, 1, 0))


def relation_of(form: Form, a: _Shape, b: _Shape) -> str:
    """The word for a form that gives the shape `b` from `a`; empty if it moves nothing."""
    if form.order or form.rows or form.columns or (form.final_shape and squeezed(a) == squeezed(b)):
        return "permuted"
    return "flipped" if form.flip else "transposed" if form.axes else "reshaped" if form.shapes else ""


def laid_out(form: Form, values: np.ndarray, shape: _Shape) -> np.ndarray:
    """`Form.read`, as a view where the form only reshapes, transposes and flips."""
    if form.order or form.rows or form.columns or form.final_shape:
        return form.read([Tensor.of(values)]).load()
    if form.shapes:
        values = values.reshape([shape[form.axes.index(at)] for at in range(len(form.axes))] or shape)
    values = values.transpose(form.axes) if form.axes else values
    return np.flip(values, form.flip) if form.flip else values


@lru_cache(maxsize=4096)
def plain_forms(a: _Shape, b: _Shape) -> tuple[Form, ...]:
    """Each way to `b` by splitting or merging axes and then transposing, the likeliest first."""
    if math.prod(a) != math.prod(b):
        return ()
    unmoved, found = tuple(range(len(b))), dict[_Shape, Form]()
    choices = [unmoved, *(axes for axes in _USUAL_AXES if len(axes) == len(b))]
    choices += permutations(unmoved) if len(b) <= _MOST_AXES else ()
    owns = {axes: tuple(b[axes.index(at)] for at in unmoved) for axes in choices}
    for axes, own in sorted(owns.items(), key=lambda item: (item[1] != a, squeezed(item[1]) != squeezed(a))):
        if own == a or (0 not in a and _nests(a, own)):
            long_axes = tuple(axis for axis in sorted(unmoved, key=axes.__getitem__) if b[axis] > 1)
            found.setdefault(long_axes, Form(shapes=reshaping(a, own), axes=() if axes == unmoved else axes))
    return tuple(found.values())[:_MOST_FORMS]


def flipped_forms(a: _Shape, b: _Shape) -> list[Form]:
    """Plain forms with the channels of a kernel reversed, or the kernel turned."""
    short = [axis for axis, length in enumerate(b) if 1 < length <= _LONGEST_FLIP and len(b) > 2]
    flips = [*combinations(short, 1), *((x, y) for x, y in combinations(short, 2) if b[x] == b[y])]
    return [form._replace(flip=flip) for form in plain_forms(a, b) for flip in flips][:_MOST_FORMS]


def _nests(one: _Shape, other: _Shape) -> bool:
    ends, other_ends = ({1, *accumulate(shape, mul)} for shape in (one, other))
    return ends <= other_ends or other_ends <= ends


def find_form(a: np.ndarray, b: np.ndarray) -> Form | None:
    """The simplest form that turns `a` into `b` bit for bit. They have one type and one size."""
    plain = plain_forms(a.shape, b.shape)
    for form in (*plain, Form(shapes=(a.shape, b.shape))):
        if same_bits(laid_out(form, a, b.shape), b):
            return form
    sums = slice_checksums(b)
    reordered = next(filter(None, (_reordered(form, a, b, sums) for form in plain)), None)
    if reordered and not reordered.order:
        return reordered
    return _regrouped(a, b) or reordered


def _reordered(form: Form, a: np.ndarray, b: np.ndarray, wanted: list[np.ndarray]) -> Form | None:
    """A slice keeps its checksum whatever is done along the other axes, so that shows where it went."""
    flips, orders = [], {}
    for axis, (own, theirs) in enumerate(
        zip(slice_checksums(laid_out(form, a, b.shape)), wanted, strict=True)
    ):
        if np.array_equal(own, theirs):
            continue
        if np.array_equal(own[::-1], theirs):
            flips.append(axis)
            continue
        orders[axis] = np.empty(len(own), int)
        orders[axis][theirs.argsort(kind="stable")] = own.argsort(kind="stable")
        if not np.array_equal(own[orders[axis]], theirs):
            return None
    form = form._replace(flip=tuple(flips)).with_orders(orders)
    return form if same_bits(laid_out(form, a, b.shape), b) else None


def _regrouped(a: np.ndarray, b: np.ndarray) -> Form | None:
    """Reshaped, transposed and reshaped again, as heads are interleaved or patches are flattened."""
    walk = _strides(a.reshape(-1), b.reshape(-1))
    if walk is None:
        return None
    by_stride = sorted(walk, reverse=True)
    own, axes = tuple(length for _, length in by_stride), tuple(map(by_stride.index, walk))
    moved = tuple(own[axis] for axis in axes)
    form = Form(shapes=(a.shape, own), axes=axes, final_shape=None if moved == b.shape else b.shape)
    return form if same_bits(laid_out(form, a, b.shape), b) else None


def _strides(a: np.ndarray, b: np.ndarray) -> list[tuple[int, int]] | None:
    """The stride in `a` and the length of each axis by which `b` walks it, the outermost first."""
    small = [n for n in range(1, math.isqrt(a.size) + 1) if a.size % n == 0]
    divisors = sorted({*small, *(a.size // n for n in small)})
    walk: list[tuple[int, int]] = []

    def fits(axes: list[tuple[int, int]]) -> bool:
        strides, lengths = zip(*axes, strict=True)
        count = math.prod(lengths)
        places = np.append(np.arange(256) * 2_654_435_761 % count, count - 1)
        offsets = np.dot(strides, np.unravel_index(places, lengths))
        return offsets.max() < a.size and same_bits(a[offsets], b[places])

    while (left := a.size // math.prod(length for _, length in walk)) > 1:
        lengths = [n for n in divisors[:0:-1] if left % n == 0]
        strides = (s for s in divisors if fits([(s, 2), *walk]))
        axes = ((s, n) for s in strides for n in lengths if a.size % (s * n) == 0 and fits([(s, n), *walk]))
        if (axis := max(axes, key=lambda axis: axis[1], default=None)) is None:
            return None
        walk.insert(0, axis)
    return walk if len(set(walk)) == len(walk) else None
