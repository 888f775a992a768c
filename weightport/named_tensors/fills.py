"""Tensors that a rename table makes from nothing: counters, constants and index buffers."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from weightport.model.tensors import Tensor
from weightport.named_tensors.entries import Entry

FLOATS = ("float16", "bfloat16", "float32", "float64")
TYPES = (*FLOATS, "bool", "uint8", "int8", "int16", "int32", "int64")
_MOST_VALUES, _MOST_LISTED = 2**28, 4096
_Shape = tuple[int, ...]


def _positions(shape: _Shape) -> np.ndarray | None:
    return np.arange(math.prod(shape))


def _lower_triangle(shape: _Shape) -> np.ndarray | None:
    return np.broadcast_to(np.tri(shape[-2], shape[-1], dtype=np.bool_), shape) if len(shape) > 1 else None


def _window_offsets(shape: _Shape) -> np.ndarray | None:
    """Swin's `relative_position_index`: for each two cells of a square window, the number of their offset."""
    side = math.isqrt(math.isqrt(math.prod(shape)))
    if side**4 != math.prod(shape):
        return None
    y, x = np.divmod(np.arange(side * side), side)
    return (y[:, None] - y + side - 1) * (2 * side - 1) + x[:, None] - x + side - 1


_NAMED: dict[str, Callable[[_Shape], np.ndarray | None]] = {
    "positions": _positions,
    "lower-triangle": _lower_triangle,
    "window-offsets": _window_offsets,
}


class Fill(NamedTuple):
    """`value` is a number for every entry, a name of `_NAMED`, or all the entries in row-major order."""

    value: float | str | tuple[int, ...]
    shape: _Shape
    dtype: str

    @classmethod
    def of(cls, tensor: Tensor) -> "Fill | None":
        """None for values that a table cannot state, as any that were learnt."""
        if tensor.dtype.name not in TYPES or not 0 < tensor.size <= _MOST_VALUES:
            return None
        values = tensor.load().reshape(-1)
        first = float(values[0]) if tensor.is_float else int(values[0])
        choices: list[float | str | tuple[int, ...]] = [first] if math.isfinite(first) else []
        if all(float(value).is_integer() for value in values[:64]):
            choices += _NAMED
        if not tensor.is_float and tensor.size <= _MOST_LISTED:
            choices.append(tuple(map(int, values)))
        fills = (cls(value, tensor.shape, tensor.dtype.name) for value in choices)
        return next((f for f in fills if (made := f._made()) is not None and _same(made, values)), None)

    def tensor(self, key: str = "") -> Tensor:
        return Tensor(key, self.shape, np.dtype(self.dtype), lambda: np.array(self._made()))

    def _made(self) -> np.ndarray | None:
        values = _NAMED[self.value](self.shape) if isinstance(self.value, str) else np.array(self.value)
        if values is None:
            return None
        with np.errstate(all="ignore"):
            values = values.astype(self.dtype)
        return values.reshape(self.shape) if values.ndim else np.broadcast_to(values, self.shape)


def _same(made: np.ndarray, values: np.ndarray) -> bool:
    starts_alike = made.flat[:64].tobytes() == values[:64].astype(made.dtype).tobytes()
    return starts_alike and made.tobytes() == values.astype(made.dtype).tobytes()


def read_dtype(entry: Entry, choices: tuple[str, ...] = TYPES) -> np.dtype:
    if entry.text(choices) == "bfloat16":
        import ml_dtypes  # noqa: F401  (it teaches NumPy the name)
    return np.dtype(entry.text())


def read_fill(entry: Entry) -> Fill:
    if len(given := entry.entries(("value", "shape", "dtype"))) < 3:
        entry.fail(f"{entry.key} needs value, shape and dtype, as in {{value: 0, shape: [], dtype: int64}}.")
    shape, dtype, value = given["shape"].wholes(1, _MOST_VALUES), read_dtype(given["dtype"]), given["value"]
    if len(shape) > 32 or math.prod(shape) > _MOST_VALUES:
        given["shape"].fail(f"{entry.key} is too large to fill in.")
    if value.is_list:
        numbers = tuple(int(_number(item, dtype, whole=True)) for item in value.items())
        if len(numbers) != math.prod(shape):
            value.fail(f"value lists {len(numbers)} numbers, and the shape holds {math.prod(shape)}.")
        return Fill(numbers, shape, dtype.name)
    if value.text() not in _NAMED:
        return Fill(_number(value, dtype), shape, dtype.name)
    made = _NAMED[value.text()](shape)
    if made is None or not np.array_equal(made.max().astype(dtype), made.max()):
        value.fail(f"{value.text()} does not fit the shape {list(shape)} and the type {dtype}.")
    return Fill(value.text(), shape, dtype.name)


def _number(entry: Entry, dtype: np.dtype, whole: bool = False) -> float:
    with np.errstate(all="ignore"):
        value = np.array(entry.value() if entry.text() else None)
        stored = value.astype(dtype).item() if value.dtype.kind in "biuf" else math.nan
    fits = math.isfinite(stored) and (dtype.name in FLOATS or stored == value.item())
    if not fits or (whole and stored % 1):
        entry.fail(f"value must be a number that {dtype} can hold, or one of {', '.join(_NAMED)}.")
    return stored
