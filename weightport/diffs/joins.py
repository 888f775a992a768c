"""Pairs one tensor with several that hold its parts, as a fused qkv with q, k and v."""

import math
from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from weightport.diffs.exact import checksum_as, narrows_to
from weightport.diffs.layouts import find_form, plain_forms
from weightport.diffs.names import shared_start
from weightport.diffs.pairs import Item, Pairing, grouped
from weightport.diffs.samples import sample_of
from weightport.diffs.similar import similar
from weightport.diffs.values import likeness, slice_checksums
from weightport.model.tensors import Tensor
from weightport.named_tensors.forms import Form, Misfit

_MOST_GROUPS = 128  # of interleaved parts, one for each head
_MOST_DEAD_ENDS = 16
_CHANGED_PARTS = (3, 2, 4)


class _Cut(NamedTuple):
    """Along `axis` the whole holds `groups` times a share of each part in turn."""

    axis: int
    groups: int
    parts: list[Item]


def add_parts(
    pairing: Pairing, a: Sequence[Item], b: Sequence[Item], form: Form, by: str = "value", exact: bool = False
) -> bool:
    """Measure a join or a split, and add it if it fits."""
    sizes = [item.tensor.size for item in max(a, b, key=len)]
    form = form._replace(sizes=tuple(size // math.gcd(*sizes) for size in sizes))
    forms = [form._replace(part=part) for part in range(len(b))] if b[1:] else [form]
    try:
        if [one.read([item.tensor for item in a]).shape for one in forms] != [item.shape for item in b]:
            return False
    except Misfit:
        return False
    made = (form._replace(sizes=(1,)) if b[1:] else form).read([item.tensor for item in a]).load()
    wanted = np.concatenate([item.tensor.load() for item in b], form.axis) if b[1:] else b[0].tensor.load()
    if made.shape != wanted.shape:
        return False
    like = likeness(made, wanted)
    if exact and like.kind not in ("equal", "cast"):
        return False
    pairing.add(a, b, forms, like, by)
    return True


def pair_parts(pairing: Pairing) -> None:
    for side in (0, 1):
        for dtype in dict.fromkeys(
            item.tensor.dtype for items in pairing.free(distinct=True) for item in items
        ):
            wholes, others = _wholes(pairing, side), pairing.free()[1 - side]
            wholes, others = (
                [item for item in items if item.tensor.dtype == dtype or narrows_to(item, dtype)]
                for items in (wholes, others)
            )
            if wholes and len(others) > 1:
                _pair_exact_parts(pairing, side, wholes, others, dtype)


def _wholes(pairing: Pairing, side: int) -> list[Item]:
    """A tensor that has a namesake of its shape was not cut up."""
    free = pairing.free()
    named = {(item.bare_key, item.shape) for item in free[1 - side]}
    return [item for item in free[side] if not item.twins and (item.bare_key, item.shape) not in named]


def _pair_exact_parts(
    pairing: Pairing, side: int, wholes: list[Item], others: list[Item], dtype: np.dtype
) -> None:
    largest = max(item.tensor.size for item in wholes)
    others = sorted((item for item in others if 0 < item.tensor.size < largest), key=lambda item: item.key)
    known = grouped(others, lambda item: (item.tensor.size, checksum_as(item, dtype)))
    sizes = sorted({size for size, _ in known})
    for whole in (item for item in wholes if sizes and item.tensor.size >= 2 * sizes[0]):
        values = whole.tensor.load().astype(dtype, copy=False)
        for cut in _cuts(values, known, sizes):
            parts = [item.tensor.load().astype(dtype, copy=False) for item in cut.parts]
            form = _join_form(parts, values, cut) if side else _split_form(values, parts)
            a, b = (cut.parts, [whole]) if side else ([whole], cut.parts)
            by = "neighbours" if any(item.twins for item in cut.parts) else "value"
            if form and add_parts(pairing, a, b, form, by, exact=True):
                break


def _cuts(values: np.ndarray, known: dict[tuple[int, int], list[Item]], sizes: list[int]) -> Iterator[_Cut]:
    """Ways to cover an axis with stretches whose checksums are those of free tensors."""
    sums = slice_checksums(values)
    for groups in range(1, _MOST_GROUPS + 1):
        for axis in (axis for axis, length in enumerate(values.shape) if length % groups == 0):
            totals = [0, *sums[axis].reshape(groups, -1).sum(axis=0).cumsum().tolist()]
            unit = values.size // (len(totals) - 1)
            lengths = [size // unit for size in sizes if size % unit == 0 and size < values.size]
            if parts := _chosen(_cover(totals, unit, lengths, known)):
                yield _Cut(axis, groups, parts)


def _cover(
    totals: list[int], unit: int, lengths: list[int], known: dict[tuple[int, int], list[Item]]
) -> list[list[Item]]:
    """For each stretch in turn, the tensors that fit it. The longest stretches are tried first."""
    paths: list[tuple[int, list[list[Item]]]] = [(0, [])]
    dead_ends = 0
    while paths and dead_ends < _MOST_DEAD_ENDS:
        start, found = paths.pop()
        if start == len(totals) - 1:
            return found
        ends = (start + length for length in lengths if start + length < len(totals))
        fits = (
            (end, known.get(((end - start) * unit, (totals[end] - totals[start]) % 2**32))) for end in ends
        )
        onward = [(end, [*found, items]) for end, items in fits if items]
        dead_ends += not onward
        paths += onward
    return []


def _chosen(fitting: list[list[Item]]) -> list[Item]:
    """Of tensors that are alike, such as zeros, the one whose name is nearest to a distinct part's."""
    guide = next((items[0].key for items in fitting if not items[0].is_constant), None)
    parts: list[Item] = []
    if guide is None:
        return []
    for items in fitting:
        at = bisect(items, guide, key=lambda item: item.key)
        near = [item for item in items[max(at - 8, 0) : at + 8] if item.is_free and item not in parts]
        if not near:
            return []
        parts.append(max(near, key=lambda item: len(shared_start([item.key, guide]))))
    return parts


def _join_form(parts: list[np.ndarray], whole: np.ndarray, cut: _Cut) -> Form | None:
    length = whole.shape[cut.axis]
    ends = np.cumsum([part.size * length // whole.size // cut.groups for part in parts])
    places = [
        share.ravel() for share in np.split(np.arange(length).reshape(cut.groups, -1), ends[:-1], axis=1)
    ]
    distinct = [at for at, item in enumerate(cut.parts) if not item.is_constant]
    form = _shared([find_form(parts[at], whole.take(places[at], cut.axis)) for at in distinct])
    if form is None or form.order or form.rows or form.columns:
        return None
    orders = {cut.axis: np.concatenate(places).argsort()} if cut.groups > 1 else {}
    return form._replace(axis=cut.axis).with_orders(orders)


def _shared(forms: list[Form | None]) -> Form | None:
    """One form for parts of several lengths, with -1 for the size in which they differ."""
    first, found = forms[0], [form for form in forms if form]
    if first is None or len(found) < len(forms) or len(set(found)) == 1:
        return first if len(found) == len(forms) else None
    stated = [(*form.shapes, form.final_shape or ()) for form in found if form.shapes]
    if len(stated) < len(found) or len({tuple(map(len, shapes)) for shapes in stated}) > 1:
        return None
    old, own, final = (
        tuple(sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*alike, strict=True))
        for alike in zip(*stated, strict=True)
    )
    is_settled = all(shape.count(-1) <= 1 for shape in (old, own, final))
    return first._replace(shapes=(old, own), final_shape=final or None) if is_settled else None


def _split_form(whole: np.ndarray, parts: list[np.ndarray]) -> Form | None:
    forms = []
    for axis in range(parts[0].ndim):
        if len({(part.ndim, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) == 1:
            form = find_form(whole, np.concatenate(parts, axis))
            if form and not (form.rows or form.columns):
                forms.append(form._replace(axis=axis))
                if not (form.shapes or form.order):
                    break
    return min(
        forms, key=lambda form: (bool(form.order), bool(form.final_shape), bool(form.shapes)), default=None
    )


def pair_changed_parts(pairing: Pairing) -> None:
    """Equal parts that were scaled or trained further. Each is matched as a tensor of its own."""
    for side, count in ((side, count) for count in _CHANGED_PARTS for side in (0, 1)):
        others = pairing.free(distinct=True)[1 - side]
        shapes = {item.shape for item in others}
        pieces = {
            piece: (whole, axis, at)
            for whole in _wholes(pairing, side)
            for axis in range(len(whole.shape))
            for at, piece in enumerate(_pieces(whole, axis, count, shapes))
        }
        found: dict[tuple[Item, int], dict[int, tuple[Item, Form]]] = {}
        for moved in (False, True) if pieces else ():
            left = [piece for piece in pieces if piece.is_free]
            for x, y, form, _ in similar(*((others, left) if side else (left, others)), moved=moved):
                piece, part = (y, x) if side else (x, y)
                piece.is_free, (whole, axis, at) = False, pieces[piece]
                found.setdefault((whole, axis), {})[at] = part, form
        for (whole, axis), matched in found.items():
            parts, forms = zip(*(matched[at] for at in sorted(matched)), strict=True)
            if len(set(parts)) == count and all(item.is_free for item in (whole, *parts)):
                a, b = (parts, [whole]) if side else ([whole], parts)
                layouts = [forms[0]._replace(axis=axis)] if side else _lifted(forms[0], whole, axis, parts)
                any(add_parts(pairing, a, b, layout) for layout in layouts)


def _pieces(whole: Item, axis: int, count: int, shapes: set[tuple[int, ...]]) -> list[Item]:
    length, rest = divmod(whole.shape[axis], count)
    shape = (*whole.shape[:axis], length, *whole.shape[axis + 1 :])
    if rest or not any(plain_forms(shape, other) for other in shapes if math.prod(other) == math.prod(shape)):
        return []
    forms, values = [Form((1,) * count, part, axis) for part in range(count)], Tensor.of(whole.tensor.load())
    return [
        replace(whole, key="", tensor=form.read([whole.tensor]), sample=sample_of(form.read([values]).load()))
        for form in forms
    ]


def _lifted(form: Form, whole: Item, axis: int, parts: Sequence[Item]) -> list[Form]:
    """The layouts of a whole under which each part is laid out by `form`."""
    if not form.shapes:
        return [form._replace(axis=form.axes.index(axis) if form.axes else axis)]
    shape, before = parts[0].shape, math.prod(whole.shape[:axis])
    own = [shape[form.axes.index(at)] for at in range(len(form.axes))] or list(shape)
    return [
        form._replace(
            shapes=(whole.shape, (*own[:at], own[at] * len(parts), *own[at + 1 :])),
            axis=form.axes.index(at) if form.axes else at,
        )
        for at in range(len(own))
        if math.prod(own[:at]) == before
    ]
