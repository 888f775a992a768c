"""A table row's form: the joins, splits and reshapes between its two sides. See docs/table-forms.md."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from weightport.model.tensors import Tensor
from weightport.named_tensors.entries import Entry

_Shape = tuple[int | str, ...]
_Runs = tuple[tuple[int, int], ...]  # the first and last index of each
# What the length must be a multiple of, and the right-hand index of each left-hand one.
_ORDERS = {
    "unfold-order": (4, lambda n: np.arange(n).reshape(-1, 2, 2).T.ravel()),  # (C, y, x) to (x, y, C)
    "swapped-halves": (2, lambda n: np.roll(np.arange(n), n // 2)),
}
_LETTERS = "abcdefghijklmnopqrstuvwxyz"
_KINDS = ("name", "join", "split")
_LAYOUT_KEYS = ("shape", "own_shape", "axes", "flip", "final_shape")
_KEYS = (*_KINDS, "part", "parts", "axis", *_LAYOUT_KEYS, "order", "rows", "columns")
_NEEDS = {
    "part": ("split",),
    "parts": ("join", "split"),
    "axis": ("join", "split"),
    "own_shape": ("shape",),
    "final_shape": ("own_shape",),
}


class Misfit(Exception):
    """A tensor does not fit its row. The argument is a clause that names both, without a full stop."""


class Form(NamedTuple):
    """A row's right side without its names. `sizes` are the parts' relative sizes, in lowest terms."""

    sizes: tuple[int, ...] = (1,)
    part: int | None = None
    axis: int = 0
    shapes: tuple[_Shape, _Shape] | None = None  # right, left
    axes: tuple[int, ...] = ()
    flip: tuple[int, ...] = ()
    rows: str = ""
    columns: str = ""
    refusal: str = ""  # why no tensor fits
    final_shape: _Shape | None = None
    order: tuple[tuple[int, _Runs], ...] = ()  # by axis

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.sizes)

    @property
    def joins(self) -> bool:
        return self.count > 1 and self.part is None

    def read(self, theirs: Sequence[Tensor]) -> Tensor:
        """The left-hand tensor, from all pieces of a join in order, or else from one tensor."""
        with _naming(theirs):
            pieces = [self._laid_out(tensor) for tensor in theirs]
            ours = self._ordered(self._joined(pieces) if self.joins else pieces[0])
            return self._reordered(ours if self.part is None else self._cut(ours, self.part))

    def spelt(self, names: Sequence[str]) -> dict[str, object]:
        """As a table states it, with the right-hand names."""
        is_even = len(set(self.sizes)) == 1
        keys: dict[str, object] = {"name": names[0]}
        if self.joins:
            keys = {"join": names, "parts": () if is_even else self.sizes}
        elif self.part is not None:
            keys = {"split": names[0], "part": self.part, "parts": self.count if is_even else self.sizes}
        keys = {key: value for key, value in (keys | {"axis": self.axis}).items() if value or key == "part"}
        if self.shapes:
            theirs, ours = self.shapes
            is_implied = ours == _without_ones(theirs) and self.final_shape is None
            keys |= {"shape": theirs} | ({} if is_implied else {"own_shape": ours})
        others = {name: getattr(self, name) for name in ("axes", "flip", "final_shape", "rows", "columns")}
        others["order"] = {
            axis: " ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
            for axis, runs in self.order
        }
        return keys | {key: value for key, value in others.items() if value}

    def with_orders(self, orders: Mapping[int, np.ndarray]) -> "Form":
        """`orders` give, for left-hand axes, the right-hand index of each left-hand one."""
        form = self
        for axis, order in orders.items():
            fitting = (name for name, (multiple, _) in _ORDERS.items() if len(order) % multiple == 0)
            name = next((name for name in fitting if np.array_equal(_ORDERS[name][1](len(order)), order)), "")
            if name and axis < 2 and self.part is None:
                form = form._replace(columns=name) if axis else form._replace(rows=name)
            else:
                starts = np.flatnonzero(np.diff(order, prepend=-2) != 1)
                runs = zip(order[starts].tolist(), order[np.roll(starts, -1) - 1].tolist(), strict=True)
                form = form._replace(order=(*form.order, (axis, tuple(runs))))
        return form

    def of_vector(self) -> "Form":
        """The form of a bias or a norm's vector, if this is that of a weight with its outputs on axis 0.

        Where the row does not settle it, the result fits no tensor, so a layer without a bias still passes.
        """
        vector = Form(self.sizes, self.part, flip=(0,) if 0 in self.flip else (), rows=self.rows)
        vector = vector._replace(order=tuple(order for order in self.order if order[0] == 0))
        if self.final_shape is not None:
            return vector._replace(refusal="has a final_shape, which a vector cannot follow")
        if min((self.axis, *self.flip)) < 0:
            return vector._replace(refusal="counts axes from the end, which leaves open which is a vector's")
        if self.axis:
            return vector._replace(refusal=f"has parts along axis {self.axis}, which a vector cannot follow")
        return vector

    def _laid_out(self, tensor: Tensor, back: bool = False) -> Tensor:
        if self.refusal:
            raise Misfit(self.refusal)
        if self.shapes and not back:
            tensor = _reshaped(tensor, *self.shapes)
        tensor = self._finished(tensor, back=True) if back else tensor
        if self.axes and len(self.axes) != len(tensor.shape):
            raise Misfit(f"asks for the axes {list(self.axes)}")
        if flip := tuple(_axis(tensor, axis) for axis in self.flip):
            if len(set(flip)) < len(flip):
                raise Misfit(f"flips one of its axes twice with {list(self.flip)}")
            before = tuple(self.axes[axis] for axis in flip) if self.axes and not back else flip
            tensor = tensor.then(lambda values: np.flip(values, before).copy())  # torch refuses such views
        if axes := [self.axes.index(at) if back else axis for at, axis in enumerate(self.axes)]:
            tensor = tensor.then(lambda values: values.transpose(axes), tuple(tensor.shape[a] for a in axes))
        if not back:
            return self._finished(tensor)
        return _reshaped(tensor, *self.shapes[::-1]) if self.shapes else tensor

    def _finished(self, tensor: Tensor, back: bool = False) -> Tensor:
        if self.final_shape is None or self.shapes is None:
            return tensor
        moved = tuple(self.shapes[1][axis] for axis in self.axes) or self.shapes[1]
        return _reshaped(tensor, *((self.final_shape, moved) if back else (moved, self.final_shape)))

    def _ordered(self, tensor: Tensor, back: bool = False) -> Tensor:
        for axis, runs in self.order:
            if (length := 1 + max(last for _, last in runs)) != tensor.shape[_axis(tensor, axis)]:
                raise Misfit(f"orders {length} indices along axis {axis}")
            order = np.concatenate([np.arange(first, last + 1) for first, last in runs])
            tensor = tensor.then(partial(np.take, indices=np.argsort(order) if back else order, axis=axis))
        return tensor

    def _joined(self, pieces: Sequence[Tensor]) -> Tensor:
        first, axis = pieces[0], _axis(pieces[0], self.axis)
        unit = first.shape[axis] // self.sizes[0]
        if [piece.shape for piece in pieces] != [_resized(first, axis, unit * size) for size in self.sizes]:
            raise Misfit(f"asks for {self._parts}, alike on the other axes")
        if len(types := dict.fromkeys(str(piece.dtype) for piece in pieces)) > 1:
            raise Misfit(f"cannot join {' with '.join(types)}")
        return first.then(
            lambda values: np.concatenate([values, *(p.load() for p in pieces[1:])], axis, dtype=first.dtype),
            _resized(first, axis, unit * sum(self.sizes)),
        )

    def _cut(self, whole: Tensor, part: int) -> Tensor:
        axis = _axis(whole, self.axis)
        unit, rest = divmod(whole.shape[axis], sum(self.sizes))
        if rest:
            raise Misfit(f"asks for {self._parts}, of length {whole.shape[axis]}")
        start, length = unit * sum(self.sizes[:part]), unit * self.sizes[part]
        index = (slice(None),) * axis + (slice(start, start + length),)
        return whole.then(lambda values: values[index], _resized(whole, axis, length))

    @property
    def _parts(self) -> str:
        return f"parts in the ratio {':'.join(map(str, self.sizes))} along axis {self.axis}"

    def _reordered(self, tensor: Tensor, back: bool = False) -> Tensor:
        return _reordered(_reordered(tensor, 0, self.rows, back), 1, self.columns, back)


PLAIN = Form()


def reshaping(old: tuple[int, ...], new: tuple[int, ...]) -> tuple[_Shape, _Shape] | None:
    """A form's `shapes`. Where only 1s come and go, sizes get names, so one row serves any width of layer."""
    if old == new:
        return None
    if _without_ones(old) != _without_ones(new) or len(old) > len(_LETTERS):
        return old, new

    def named(shape: _Shape) -> _Shape:
        letters = iter(_LETTERS)
        return tuple(1 if size == 1 else next(letters) for size in shape)

    return named(old), named(new)


def _without_ones(shape: _Shape) -> _Shape:
    return tuple(size for size in shape if size != 1)


def written(rows: Sequence[tuple[Form, Tensor]]) -> list[Tensor]:
    """The inverse of `Form.read`: from one plain or join row, or from all parts of a split in any order."""
    rows = sorted(rows, key=lambda row: row[0].part or 0)
    form, ours = rows[0][0], [tensor for _, tensor in rows]
    keys, given = ", ".join(dict.fromkeys(t.key for t in ours)), [form.part or 0 for form, _ in rows]
    if len({form._replace(part=None, rows="", columns="") for form, _ in rows}) > 1:
        raise Misfit(f"the rows for {keys} disagree on parts, axis, shape, axes or flip")
    for part in range(1 if form.joins else form.count):
        if (times := given.count(part)) != 1:
            raise Misfit(f"part {part} of the split is {'doubled' if times else 'missing'} for {keys}")
    with _naming(ours):
        if form.refusal:
            raise Misfit(form.refusal)
        pieces = [form._reordered(tensor, back=True) for form, tensor in rows]
        whole = form._ordered(form._joined(pieces) if len(pieces) > 1 else pieces[0], back=True)
        pieces = [form._cut(whole, part) for part in range(form.count)] if form.joins else [whole]
        return [form._laid_out(piece, back=True) for piece in pieces]


@contextmanager
def _naming(tensors: Sequence[Tensor]) -> Iterator[None]:
    """A step says what the row asks. The user knows the tensors as they were before any step."""
    try:
        yield
    except Misfit as asked:
        found = " and ".join(f"{tensor.key} is {tensor.shape}" for tensor in tensors)
        raise Misfit(f"{found}, but the row {asked}") from None


def _axis(tensor: Tensor, axis: int) -> int:
    if not -len(tensor.shape) <= axis < len(tensor.shape):
        raise Misfit(f"needs an axis {axis}")
    return axis % len(tensor.shape)


def _resized(tensor: Tensor, axis: int, length: int) -> tuple[int, ...]:
    return (*tensor.shape[:axis], length, *tensor.shape[axis + 1 :])


def _reshaped(tensor: Tensor, old: _Shape, new: _Shape) -> Tensor:
    # A name never stands for 0, beside which -1 could be any size.
    sizes = {e: n for e, n in zip(old, tensor.shape, strict=False) if e == -1 or (isinstance(e, str) and n)}
    if tuple(sizes.get(entry, entry) for entry in old) == tensor.shape:
        known = [sizes[entry] if isinstance(entry, str) else entry for entry in new]
        shape = tuple(tensor.size // -math.prod(known) if size == -1 else size for size in known)
        if math.prod(shape) == tensor.size:
            return tensor.then(lambda values: values.reshape(shape), shape)
    raise Misfit(f"reshapes {list(old)} to {list(new)}".replace("'", ""))


def _reordered(tensor: Tensor, axis: int, name: str, back: bool) -> Tensor:
    if not name:
        return tensor
    (multiple, order), length = _ORDERS[name], tensor.shape[_axis(tensor, axis)]
    if length % multiple:
        raise Misfit(f"asks for {name}, which needs a multiple of {multiple}, not {length}")
    return tensor.then(lambda values: values.take(np.argsort(order(length)) if back else order(length), axis))


def read_right_side(entry: Entry, *other_keys: str) -> tuple[list[list[str]], Form]:
    """For each right-hand tensor its alternative names, as unparsed patterns; and the row's form."""
    given = entry.entries((*_KEYS, *other_keys)) if entry.is_mapping else {"name": entry}
    if len(kinds := [kind for kind in _KINDS if kind in given]) != 1:
        entry.fail(f"{entry.key} needs exactly one of name, join and split.")
    for key, needed in _NEEDS.items():
        if key in given and given.keys().isdisjoint(needed):
            given[key].fail(f"{key} has no meaning without {' or '.join(needed)}.")
    named = given[kinds[0]]
    names = [item.alternatives() for item in (named.items() if "join" in given else [named])]
    if not all(map(all, names)):
        named.fail(f"{entry.key} has no name on the right.")
    axes, flip = (given[key].wholes(-32, 31) if key in given else () for key in ("axes", "flip"))
    if sorted(axes) != list(range(len(axes))):
        given["axes"].fail(f"axes must hold each number from 0 to {len(axes) - 1} once.")
    if len(set(flip)) < len(flip):
        given["flip"].fail("flip names an axis twice.")
    rows, columns = (given[key].text(_ORDERS) if key in given else "" for key in ("rows", "columns"))
    sizes = (1,) if "name" in given else _sizes(given, named, len(names))
    part = given["part"].whole(0, len(sizes) - 1) if "part" in given else None
    axis = given["axis"].whole(-32, 31) if "axis" in given else 0
    form = Form(sizes, part, axis, _shapes(given), axes, flip, rows, columns)
    if "final_shape" in given:
        form = form._replace(final_shape=_final_shape(given["final_shape"], _shape(given["own_shape"]), axes))
    return names, form._replace(order=_orders(given["order"])) if "order" in given else form


def _final_shape(entry: Entry, own: _Shape, axes: tuple[int, ...]) -> _Shape:
    shape = _shape(entry)
    if unshared := sorted(name for name in set(shape) ^ set(own) if isinstance(name, str)):
        entry.fail(f"{unshared[0]} must appear in both own_shape and final_shape.")
    if axes and len(axes) != len(own):
        entry.fail(f"own_shape has {len(own)} sizes, so axes needs as many numbers.")
    return shape


def _orders(entry: Entry) -> tuple[tuple[int, _Runs], ...]:
    orders = {}
    for axis, listed in entry.entries(tuple(map(str, range(32)))).items():
        words = [re.fullmatch("([0-9]{1,10})(?:-([0-9]{1,10}))?", word) for word in listed.text().split()]
        runs = tuple((int(word[1]), int(word[2] or word[1])) for word in words if word)
        steps = pairwise([(-1, -1), *sorted(runs)])
        if not (words and all(words) and all(before[1] + 1 == run[0] <= run[1] for before, run in steps)):
            listed.fail('order must hold each index from 0 once, as in {0: "1-80 0"}.')
        orders[int(axis)] = runs
    return tuple(sorted(orders.items()))


def _sizes(given: dict[str, Entry], named: Entry, names: int) -> tuple[int, ...]:
    if "split" in given and not {"part", "parts"} <= given.keys():
        named.fail("split needs part and parts, as in {split: qkv, part: 0, parts: 3}.")
    parts = given.get("parts")
    sizes = parts.wholes(1, 10**9) if parts else (1,) * names
    if parts and len(sizes) == 1:
        sizes = (1,) * parts.whole(2, 4096)
    if len(sizes) < 2:
        named.fail(f"{named.key} needs a list of at least two {'parts' if parts else 'names'}.")
    if "join" in given and len(sizes) != names:
        named.fail(f"parts gives {len(sizes)} parts, so join needs as many names, not {names}.")
    divisor = math.gcd(*sizes)
    return tuple(size // divisor for size in sizes)


def _shapes(given: dict[str, Entry]) -> tuple[_Shape, _Shape] | None:
    if "shape" not in given:
        return None
    theirs = _shape(given["shape"])
    ours = _shape(given["own_shape"]) if "own_shape" in given else _without_ones(theirs)
    if unshared := sorted(name for name in set(theirs) ^ set(ours) if isinstance(name, str)):
        given["own_shape"].fail(f"{unshared[0]} must appear in both shape and own_shape.")
    return theirs, ours


def _shape(entry: Entry) -> _Shape:
    shape = tuple(e.text() if e.text().isidentifier() else e.whole(-1, 10**9) for e in entry.items())
    if 0 in shape or shape.count(-1) > 1 or len(shape) > 32:
        entry.fail(f"{entry.key} takes up to 32 sizes: positive numbers, names, and at most one -1.")
    return shape
