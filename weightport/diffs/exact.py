"""Pairs tensors that hold the same values in any order, and perhaps in another type."""

import hashlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import islice

import numpy as np

from weightport.diffs.layouts import find_form, laid_out
from weightport.diffs.pairs import Item, Pairing, grouped
from weightport.diffs.samples import squeezed
from weightport.diffs.values import Likeness, blocks, cast_likeness, checksum, is_float, likeness
from weightport.named_tensors.forms import PLAIN, Form

_MOST_TRIES = 8  # among tensors that hold the same values in different orders


def pair_same_values(pairing: Pairing) -> None:
    a, b = pairing.free(distinct=True)
    _pair_by(pairing, a, b, lambda item: (item.tensor.dtype, item.tensor.size, item.checksum), None)


def pair_casts_in_place(pairing: Pairing) -> None:
    """Those whose values stayed where they were, which their samples show without another reading."""
    for a, b, dtype in _casts(pairing):
        _pair_by(pairing, a, b, lambda x, t=dtype: (squeezed(x.shape), x.sample.astype(t).tobytes()), dtype)  # type: ignore[misc]


def pair_moved_casts(pairing: Pairing) -> None:
    for a, b, dtype in _casts(pairing):
        sizes = {item.tensor.size for item in a} & {item.tensor.size for item in b}
        a, b = ([item for item in side if item.tensor.size in sizes] for side in (a, b))
        _pair_by(pairing, a, b, lambda x, t=dtype: (x.tensor.size, checksum_as(x, t)), dtype)  # type: ignore[misc]


def checksum_as(item: Item, dtype: np.dtype) -> int:
    return item.checksum if item.tensor.dtype == dtype else checksum(item.tensor.load(), dtype)


def narrows_to(item: Item, dtype: np.dtype) -> bool:
    """Whether a tensor of `dtype` may be this one's cast."""
    own = item.tensor.dtype
    if own == dtype or "c" in (own.kind, dtype.kind):
        return False
    if is_float(dtype):
        return is_float(own) and own.itemsize >= dtype.itemsize
    return np.array_equal(item.sample.astype(dtype), item.sample)


def _casts(pairing: Pairing) -> Iterator[tuple[list[Item], list[Item], np.dtype]]:
    """For each type on either side: its tensors, and those of the other side that may narrow to it."""
    for side in (1, 0):
        for dtype in dict.fromkeys(item.tensor.dtype for item in pairing.free(distinct=True)[side]):
            free = pairing.free(distinct=True)
            narrow = [item for item in free[side] if item.tensor.dtype == dtype]
            if wide := [item for item in free[1 - side] if narrows_to(item, dtype)]:
                yield (wide, narrow, dtype) if side else (narrow, wide, dtype)


def _pair_by(
    pairing: Pairing, a: list[Item], b: list[Item], key: Callable[[Item], Hashable], dtype: np.dtype | None
) -> None:
    theirs = grouped(b, key)
    for value, own in grouped(a, key).items():
        if value in theirs:
            _pair_alike(pairing, own, theirs[value], dtype or own[0].tensor.dtype)


def _pair_alike(pairing: Pairing, a: list[Item], b: list[Item], dtype: np.dtype) -> None:
    """Where a side holds one tensor several times, its twins are left for their neighbours to settle."""
    if len(a) == len(b) == 1:
        if found := _compared(a[0], b[0], dtype):
            pairing.add(a, b, [found[0]], found[1])
        return
    own, theirs = (grouped(side, lambda item: _digest(item, dtype)) for side in (a, b))
    for digest, twins in sorted(own.items(), key=lambda item: item[0] not in theirs):
        for other in [digest] if digest in theirs else list(islice(theirs, _MOST_TRIES)):
            if found := _compared(twins[0], theirs[other][0], dtype):
                _settle(pairing, twins, theirs.pop(other), *found)
                break


def _settle(pairing: Pairing, a: Sequence[Item], b: Sequence[Item], form: Form, like: Likeness) -> None:
    if len(a) == len(b) == 1:
        pairing.add(a, b, [form], like)
        return
    pairing.twin_forms[a[0]] = form, like
    for item in (*a, *b):
        item.twins = a[0]


def _digest(item: Item, dtype: np.dtype) -> Hashable:
    digest = hashlib.sha256()
    for (part,) in blocks(item.tensor.load().reshape(-1)):
        digest.update(part.astype(dtype, copy=False).tobytes())
    return item.shape, digest.digest()


def _compared(a: Item, b: Item, dtype: np.dtype) -> tuple[Form, Likeness] | None:
    x, y = a.tensor.load(), b.tensor.load()
    if x.dtype != y.dtype and x.shape == y.shape and (like := likeness(x, y)).kind == "cast":
        return PLAIN, like
    form = find_form(x.astype(dtype, copy=False), y.astype(dtype, copy=False))
    if form is None or x.dtype == y.dtype:
        return form and (form, Likeness("equal"))
    like = cast_likeness(laid_out(form, x, y.shape), y)
    return (form, like) if like.distance == 0 or (is_float(dtype) and like.distance < 0.1) else None
