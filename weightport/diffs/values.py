"""Hashes and comparisons of arrays, made in blocks that fit the cache so that nothing large is copied."""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

_BLOCK = 1 << 16
_CORNER, _START = 8, 32
_ODD = np.uint32(0x9E3779B1)
_ROUNDING = {"float64": 2.0**-22, "float32": 2.0**-22, "float16": 2.0**-10, "bfloat16": 2.0**-7}


class Likeness(NamedTuple):
    """How the values of two arrays of one shape are related.

    Attributes:
        kind: equal, cast, scaled or changed.
        distance: the relative L2 error that is left once a scale is undone.
        correlation: measured only where the values changed; 0 if either side is constant.
    """

    kind: str
    distance: float = 0.0
    correlation: float = 1.0
    detail: str = ""


def is_float(dtype: np.dtype) -> bool:
    return dtype.kind in "fV"  # ml_dtypes' types are of kind V


def rounding_of(dtype: np.dtype) -> float:
    """The relative error of a few operations. float64 is often computed in float32."""
    return _ROUNDING.get(dtype.name, 0.0)


def blocks(*arrays: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Matching parts of arrays of one shape. A transposed array is walked in tiles."""
    if arrays[0].size <= _BLOCK:
        yield arrays
    elif all(array.flags.c_contiguous for array in arrays):
        flat = [array.reshape(-1) for array in arrays]
        for start in range(0, arrays[0].size, _BLOCK):
            yield tuple(array[start : start + _BLOCK] for array in flat)
    else:
        length = max(arrays[0].shape)
        before = (slice(None),) * arrays[0].shape.index(length)
        for half in (slice(length // 2), slice(length // 2, None)):
            yield from blocks(*(array[(*before, half)] for array in arrays))


def bits(values: np.ndarray) -> np.ndarray:
    """As unsigned integers, under which NaN equals itself and -0.0 is not 0.0."""
    if values.itemsize > 8:
        return bits(values.real) * _ODD + bits(values.imag)
    return values.view(f"u{values.itemsize}")


def same_bits(a: np.ndarray, b: np.ndarray) -> bool:
    """Once `a` is cast to the type of `b`."""
    return all((bits(x.astype(b.dtype, copy=False)) == bits(y)).all() for x, y in blocks(a, b))


def _hashed(values: np.ndarray) -> np.ndarray:
    raw = bits(values)
    if raw.itemsize == 8:
        raw = (raw >> 32).astype(np.uint32) * _ODD + raw.astype(np.uint32)
    mixed = raw * _ODD if raw.itemsize == 4 else raw.astype(np.uint32) * _ODD
    mixed ^= mixed >> 15
    return mixed


def checksum(values: np.ndarray, dtype: np.dtype) -> int:
    """Of the values as `dtype`. It is the same in any order, and a whole's is the sum of its parts'."""
    parts = (part.astype(dtype, copy=False) for (part,) in blocks(values.ravel("K")))
    return sum(int(_hashed(part).sum(dtype=np.uint32)) for part in parts) % 2**32


def slice_checksums(values: np.ndarray) -> list[np.ndarray]:
    """For each axis, a checksum of each slice along it. Modulo 2**32 they add up to `checksum`."""
    sums = [np.zeros(length, np.uint64) for length in values.shape]
    for rows in _row_slices(values):
        hashed = _hashed(values[rows])
        sums[0][rows] = hashed.reshape(len(hashed), -1).sum(axis=1, dtype=np.uint64)
        rest = hashed.sum(axis=0, dtype=np.uint64)
        for axis in range(rest.ndim):
            sums[axis + 1] += rest.sum(axis=tuple(other for other in range(rest.ndim) if other != axis))
    return sums


def _row_slices(values: np.ndarray) -> Iterator[slice]:
    step = max(1, 4 * _BLOCK * len(values) // values.size)
    return (slice(start, start + step) for start in range(0, len(values), step))


def likeness(a: np.ndarray, b: np.ndarray) -> Likeness:
    """How two arrays of one shape are related, entry by entry."""
    if a.dtype == b.dtype and same_bits(a, b):
        return Likeness("equal")
    distance, correlation = _distance(a, b)
    if a.dtype != b.dtype and (distance == 0 or (distance < 0.1 and _is_rounded(a, b))):
        return Likeness("cast", distance, detail=f"{a.dtype} to {b.dtype}")
    if not math.isfinite(distance):
        return Likeness("changed", math.nan, 0, "holds NaN or infinity")
    if distance and a.size > 1 and is_float(a.dtype) and is_float(b.dtype):
        if scaled := _scaled(a, b, distance):
            return scaled
        if distance < 2**-7 and (narrow := _rounded_to(a, b)):
            return Likeness("changed", distance, correlation, f"rounded to {narrow}")
    return Likeness("changed", distance, correlation)


def cast_likeness(a: np.ndarray, b: np.ndarray) -> Likeness:
    """For arrays that are known to be alike in the narrower of their types."""
    return Likeness("cast", _distance(a, b)[0], detail=f"{a.dtype} to {b.dtype}")


def _is_rounded(a: np.ndarray, b: np.ndarray) -> bool:
    orders = ((wide, narrow) for wide, narrow in ((a, b), (b, a)) if wide.itemsize >= narrow.itemsize)
    return is_float(a.dtype) and is_float(b.dtype) and any(same_bits(*order) for order in orders)


def _rounded_to(a: np.ndarray, b: np.ndarray) -> str:
    """The type through which `a` went on its way to `b`, if any."""
    if b.dtype != np.float32 or (bits(b.flat[:16]) & 0x1FFF).any():
        return ""
    import ml_dtypes

    types = (np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16))
    return next((t.name for t in types if all(same_bits(x.astype(t), y) for x, y in blocks(a, b))), "")


def _distance(a: np.ndarray, b: np.ndarray) -> tuple[float, float]:
    """|b - a| / |a|, and Pearson's correlation. Infinities and NaNs that both hold are passed over."""
    if not a.size:
        return 0.0, 0.0
    is_narrow = all(is_float(x.dtype) and x.itemsize <= 4 for x in (a, b))
    sums = _moments(a, b, np.float32) if is_narrow else np.zeros(5)
    # float32 will do unless squares left its range, or a large mean hides the spread.
    if not (1e-20 < sums[0] < math.inf and sums[1] < math.inf and sums[3] ** 2 < 0.9 * a.size * sums[0]):
        sums = _moments(a, b, np.complex128 if "c" in (a.dtype.kind, b.dtype.kind) else np.float64)
    aa, dd, ad, sum_a, sum_d = sums.tolist()
    if not math.isfinite(aa + dd):
        return math.nan, 0.0
    spread_a, shared = aa - sum_a**2 / a.size, ad - sum_a * sum_d / a.size
    spread_b = spread_a + 2 * shared + dd - sum_d**2 / a.size
    varies = spread_a > 1e-12 * aa and spread_b > 1e-6 * spread_a
    correlation = (spread_a + shared) / math.sqrt(spread_a) / math.sqrt(spread_b) if varies else 0.0
    return math.sqrt(dd / aa) if aa else float(dd > 0), correlation


def _moments(a: np.ndarray, b: np.ndarray, dtype: type) -> np.ndarray:
    """With d = b - a: the sums of a*a, d*d, a*d, a and d."""
    sums = np.zeros(5)
    ones: np.ndarray = np.ones(min(a.size, _BLOCK), dtype)
    for x, y in blocks(a, b):
        x, y = (part.astype(dtype, order="C", copy=False).reshape(-1) for part in (x, y))
        if dtype is not np.float32:
            shared = ~np.isfinite(x) & ((x == y) | (np.isnan(x) & np.isnan(y)))
            x, y = np.where(shared, 0, x), np.where(shared, 0, y)
        d, one = y - x, ones[: len(x)]
        sums += np.real([np.vdot(x, x), np.vdot(d, d), np.vdot(x, d), np.vdot(one, x), np.vdot(one, d)])
    return sums


def _scaled(a: np.ndarray, b: np.ndarray, distance: float) -> Likeness | None:
    """`b` is `a` times one factor, or a factor for each slice along one axis or two, to within rounding."""
    bound = 2 * max(rounding_of(x.dtype) for x in (a, b))
    corner = (slice(_CORNER),) * a.ndim
    x, y = a[corner].astype(np.float64), b[corner].astype(np.float64)
    if distance < 4 * bound or not _may_be_scaled(x, y, bound):
        return None
    long_axes = [axis for axis, length in enumerate(a.shape) if length > 1]
    for axes in (axes for count in range(3) for axes in combinations(long_axes, count)):
        if (
            2 * sum(a.shape[axis] for axis in axes) > a.size
            or _residual(x, y, _scale(x, y, axes)) > 2 * bound
        ):
            continue
        # The start of each slice gives its factor, unless that start was pruned.
        start = tuple(slice(None if axis in axes else _START) for axis in range(a.ndim))
        for scale in (_scale(a[part], b[part], axes) for part in (start, ...)):
            if (error := _residual(a, b, scale)) <= bound and scale.any():
                along = f"along {'axes' if axes[1:] else 'axis'} {' and '.join(map(str, axes))}"
                return Likeness("scaled", error, detail=along if axes else f"by {scale.item():.6g}")
    return None


def _may_be_scaled(x: np.ndarray, y: np.ndarray, bound: float) -> bool:
    """Four ratios in a rectangle of a scaled tensor have equal cross products. This spares most fits."""
    x, y = (part.reshape(len(part), -1)[:2, :2] for part in (x, y))
    if x.size < 4:
        return True
    one, other = (y[0, at] * y[1, 1 - at] * x[0, 1 - at] * x[1, at] for at in (0, 1))
    return abs(one - other) <= 8 * bound * max(abs(one), abs(other)) or np.abs(y).min() < 2**-14


def _scale(a: np.ndarray, b: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """By least squares, in a shape that broadcasts."""
    others = tuple(axis for axis in range(a.ndim) if axis not in axes)
    shape = [length if axis in axes else 1 for axis, length in enumerate(a.shape)]
    products, squares = np.zeros(shape), np.zeros(shape)
    for rows in _row_slices(a):
        x, place = a[rows].astype(np.float64), rows if 0 in axes else slice(None)
        products[place] += (x * b[rows].astype(np.float64)).sum(axis=others, keepdims=True)
        squares[place] += (x * x).sum(axis=others, keepdims=True)
    scale = products / np.where(squares, squares, 1)
    if len(axes) == 2:  # one factor for each row times one for each column
        at = np.unravel_index(np.abs(products).argmax(), shape)
        row, column = (scale.take([at[axis]], axis) for axis in axes)
        scale = row * column / (scale[at] or 1)
    return scale


def _residual(a: np.ndarray, b: np.ndarray, scale: np.ndarray) -> float:
    """|b - scale * a| / |b|, in float32 if the arrays are no wider and its range will do."""
    types: tuple[Any, ...] = (np.float64,) if max(a.itemsize, b.itemsize) > 4 else (np.float32, np.float64)
    for dtype in types:
        error = whole = 0.0
        factors = np.broadcast_to(scale.astype(dtype), a.shape)
        for rows in _row_slices(a):
            y = b[rows].astype(dtype, copy=False)
            rest = factors[rows] * a[rows].astype(dtype, copy=False)
            rest -= y
            error, whole = error + float(np.vdot(rest, rest)), whole + float(np.vdot(y, y))
        if 1e-12 < whole < math.inf and error < math.inf:
            break
    return math.sqrt(error / whole) if whole else 0.0


def is_related(correlation: float, count: int, least: float, candidates: int = 1) -> bool:
    """Whether `count` values correlate by at least `least`, and more than the best of so many by chance."""
    if count < 6 or correlation < least:
        return False
    fisher_z = math.atanh(min(float(correlation), 1 - 1e-9)) * math.sqrt(count - 3)
    return fisher_z > 3 + math.sqrt(2 * math.log(candidates))
