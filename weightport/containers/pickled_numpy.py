"""Rebuild NumPy arrays and scalars from the calls that stand for them in a pickle."""

import codecs
import math
import re
from typing import Any

import numpy as np

from weightport.containers import refusals
from weightport.containers.arrays import checked_shape, dtype_named, numeric_dtype
from weightport.containers.byte_range import ByteRange
from weightport.containers.unpickler import Blob, Call, as_text
from weightport.model.tensors import Tensor


def _names(module: str, function: str) -> set[str]:
    return {f"numpy.{core}.{module}.{function}" for core in ("core", "_core")}


_RECONSTRUCT = {*_names("multiarray", "_reconstruct"), "numpy.ndarray"}
_FROM_BUFFER = _names("numeric", "_frombuffer")
ARRAYS = _RECONSTRUCT | _FROM_BUFFER
SCALARS = _names("multiarray", "scalar")


def array(owner: str, key: str, call: Call) -> Tensor | list[Any] | None:
    """The tensor; the elements, for an array of objects; None for an array of text or records."""
    what = f"the array {refusals.shown(key)}"
    axes = None
    match call.name in _FROM_BUFFER, call.arguments, call.state:
        case True, (data, dtype_record, shape, order, *rest), _:
            is_fortran = order == "F"
            axes = rest[0] if rest else None
        case False, _, (*_, shape, dtype_record, fortran_flag, data):
            is_fortran = fortran_flag in (True, 1)
        case _:
            raise refusals.damaged(owner, f"{what} is incomplete")
    if isinstance(data, list):
        return data
    dtype = _dtype(dtype_record)
    if dtype is None:
        return None
    sides = checked_shape(owner, what, shape)
    count = math.prod(sides)
    source = string_bytes(owner, what, data, count * dtype.itemsize)
    tensor = Tensor(
        key,
        sides,
        dtype.newbyteorder("="),
        lambda: source.array(0, count, dtype).reshape(sides, order="F" if is_fortran else "C"),
    )
    if axes is None:
        return tensor
    axes = checked_shape(owner, what, axes)
    if sorted(axes) != list(range(len(sides))):
        raise refusals.damaged(owner, f"{what} has an impossible order of axes")
    return tensor.then(lambda values: values.transpose(axes), tuple(sides[axis] for axis in axes))


def scalar(owner: str, call: Call) -> Any:
    """The Python number or text, or None."""
    match call.arguments:
        case (Call(arguments=(code, *_)) as dtype_record, data):
            dtype = _dtype(dtype_record)
            if dtype is not None and dtype.kind != "c":
                return string_bytes(owner, "a number", data, dtype.itemsize).array(0, 1, dtype).item()
            if isinstance(code, str | bytes) and (length := re.fullmatch(r"U(\d{1,3})", as_text(code) or "")):
                raw = string_bytes(owner, "a string", data, 4 * int(length[1])).read()
                return raw.decode("utf-32-le", "replace")
    return None


def _dtype(record: Any) -> np.dtype | None:
    match record:
        case Call("numpy.dtype", (str() | bytes() as code, *_), (_, str() | bytes() as order, *_)):
            return numeric_dtype(as_text(order) or "", as_text(code) or "")
        case Call("numpy.dtype", (kind, *_)) if getattr(kind, "name", "") == "ml_dtypes.bfloat16":
            return dtype_named("bfloat16")
    return None


def string_of(data: Any) -> Any:
    """Protocols 0 to 2 have no bytes, so Python 3 writes them as a call that encodes text as Latin-1."""
    match data:
        case Call("_codecs.encode", (text, "latin1" | b"latin1")):
            return text
        case Call("__builtin__.bytes" | "builtins.bytes", ()):
            return b""
    return data


def string_bytes(owner: str, what: str, data: Any, size: int | None = None) -> ByteRange:
    """The bytes that a pickled string stands for. They are decoded at once only if `size` is not given."""
    data = string_of(data)
    if isinstance(data, Blob) and data.coding == "bytes":
        source = data.data
    elif isinstance(data, Blob) and size is not None and size <= data.data.size <= 8 * size + 2:
        source = ByteRange(owner, size, lambda offset, buffer: _decode(what, data, size, offset, buffer))
    elif isinstance(data, str | bytes) or (isinstance(data, Blob) and size is None):
        source = ByteRange.of(_latin1(owner, what, data.value() if isinstance(data, Blob) else data), owner)
    else:
        source = None
    if source is None or size not in (None, source.size):
        raise refusals.damaged(owner, f"the data of {what} does not fit its shape")
    return source


def _latin1(owner: str, what: str, value: str | bytes) -> bytes:
    try:
        return value.encode("latin1") if isinstance(value, str) else value
    except UnicodeEncodeError:
        raise refusals.damaged(owner, f"the data of {what} is wrongly encoded") from None


def _decode(what: str, blob: Blob, size: int, offset: int, buffer: memoryview) -> None:
    """Fill `buffer` with the decoded bytes from `offset`. UTF-8 goes piece by piece, to spare memory."""
    owner, stream = blob.data.name, blob.data.stream()
    if blob.coding == "text":
        pieces: Any = codecs.iterdecode(iter(lambda: stream.read(refusals.MIB), b""), "utf-8", "replace")
    else:
        pieces = [blob.value()]
    position = 0
    for piece in pieces:
        raw = _latin1(owner, what, piece)
        first, last = max(position, offset), min(position + len(raw), offset + len(buffer))
        if first < last:
            buffer[first - offset : last - offset] = memoryview(raw)[first - position : last - position]
        position += len(raw)
    if position != size:
        raise refusals.damaged(owner, f"the data of {what} does not fit its shape")
