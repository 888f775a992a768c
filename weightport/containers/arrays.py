"""Dtype, shape and byte helpers that every container's reader and writer uses."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from weightport.containers import refusals
from weightport.containers.byte_range import ByteRange
from weightport.model.tensors import Operation, Tensor

_NUMERIC = re.compile(r"b1|[iu][1248]|f[248]|c8|c16")
_CHUNK_BYTES = 4 * refusals.MIB
_MAX_ELEMENTS = 1 << 48


@dataclass
class Contents:
    """What a reader found. `owner` is what messages call the file; the rest are fields of `TensorFile`."""

    owner: str
    container: str
    tensors: dict[str, Tensor] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    conventions: dict[str, Any] = field(default_factory=dict)
    module_attributes: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    graph: list[Operation] = field(default_factory=list)
    parts: dict[Path, int] = field(default_factory=dict)  # its shards and data files, with their sizes
    unread: list[str] = field(default_factory=list)  # the `passed_over` of a TensorFile

    def add(self, tensor: Tensor) -> None:
        """Add a tensor of a container without nesting, in which a name can stand only once."""
        if tensor.key in self.tensors:
            raise refusals.damaged(self.owner, f"it holds two tensors named {refusals.shown(tensor.key)}")
        refusals.check_count(self.owner, len(self.tensors) + 1)
        self.tensors[tensor.key] = tensor

    def open_part(self, path: Path) -> ByteRange:
        file = ByteRange.open(path)
        self.parts[path] = file.size
        return file

    def passed_over(self, what: str, names: list[str], *, may_be_weights: bool = True) -> None:
        self.unread += names if may_be_weights else []
        if names:
            more = f" and {len(names) - 3} more" if len(names) > 3 else ""
            self.notes.append(f"Passed over {what}: {', '.join(names[:3])}{more}.")

    def passed_over_bytes(self, count: int, place: str) -> None:
        """Saving twice to one open file leaves a second checkpoint where no loader looks."""
        if count > 0:
            self.unread.append(f"{count:,} bytes {place}")
            self.notes.append(f"Passed over {self.unread[-1]}.")


def dtype_named(name: str) -> np.dtype:
    if name.startswith(("bfloat", "float8")):
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name))
    return np.dtype(name)


def numeric_dtype(order: str, code: str) -> np.dtype | None:
    """For a type code such as `f4`; None unless it is a plain number."""
    return np.dtype((">" if order == ">" else "<") + code) if _NUMERIC.fullmatch(code) else None


def is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 1 << 63


def checked_shape(owner: str, what: str, shape: Any) -> tuple[int, ...]:
    if isinstance(shape, tuple | list) and len(shape) > refusals.MAX_DIMENSIONS:
        raise refusals.past_limit(owner, f"{what} has more than {refusals.MAX_DIMENSIONS} dimensions")
    if not isinstance(shape, tuple | list) or not all(map(is_count, shape)):
        raise refusals.damaged(owner, f"{what} has an impossible shape")
    if math.prod(side or 1 for side in shape) > _MAX_ELEMENTS:
        raise refusals.past_limit(owner, f"{what} has the absurd shape {list(shape)}")
    return tuple(shape)


def stored_tensor(source: ByteRange, offset: int, key: str, shape: Any, dtype: np.dtype) -> Tensor:
    """The row-major tensor whose bytes start at `offset`."""
    what = f"the tensor {refusals.shown(key)}"
    sides = checked_shape(source.name, what, shape)
    count = math.prod(sides)
    source.require(offset, count * dtype.itemsize, what)
    return Tensor(key, sides, dtype, lambda: source.array(offset, count, dtype).reshape(sides))


def byte_count(tensor: Tensor) -> int:
    return tensor.size * tensor.dtype.itemsize


def loaded(tensor: Tensor) -> np.ndarray:
    """Load for writing. A header may be out already, so the values must be what was declared."""
    values = np.asarray(tensor.load())
    if values.shape != tuple(tensor.shape) or values.dtype != tensor.dtype:
        raise ValueError(
            f"{tensor.key} was declared {tensor.dtype}{tensor.shape} but is {values.dtype}{values.shape}"
        )
    return values


def chunks(values: np.ndarray) -> Iterator[memoryview]:
    """The row-major bytes, a few MiB at a time, so that a transposed array is never copied whole."""
    if values.flags.c_contiguous or values.nbytes <= _CHUNK_BYTES:
        raw = np.ascontiguousarray(values).reshape(-1).view(np.uint8).data
        for start in range(0, len(raw), _CHUNK_BYTES):
            yield raw[start : start + _CHUNK_BYTES]
    elif len(values) == 1:
        yield from chunks(values[0])
    else:
        rows = max(1, _CHUNK_BYTES * len(values) // values.nbytes)
        for start in range(0, len(values), rows):
            yield from chunks(values[start : start + rows])


def whole_tensor(data: ByteRange, key: str, shape: Any, dtype: np.dtype) -> Tensor:
    """The row-major tensor that takes exactly these bytes."""
    what = f"the tensor {refusals.shown(key)}"
    sides = checked_shape(data.name, what, shape)
    if math.prod(sides) * dtype.itemsize != data.size:
        raise refusals.damaged(
            data.name, f"{what} has {data.size:,} bytes, which does not fit its shape {list(sides)}"
        )
    return stored_tensor(data, 0, key, sides, dtype)
