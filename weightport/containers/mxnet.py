"""Read and write MXNet's .params: every array with its own small header, then all the names."""

import struct
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from weightport.containers import refusals
from weightport.containers.arrays import Contents, byte_count, chunks, dtype_named, loaded, stored_tensor
from weightport.containers.byte_range import ByteRange
from weightport.model.tensors import Tensor

_LIST_MAGIC = 0x112
_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
DTYPES = (
    *("float32", "float64", "float16", "uint8", "int32", "int8", "int64"),
    *("bool", "int16", "uint16", "uint32", "uint64", "bfloat16"),
)


class _Cursor:
    def __init__(self, source: ByteRange) -> None:
        self.source, self.stream = source, source.stream()

    def numbers(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(f"<{layout}", self.take(struct.calcsize(f"<{layout}")))

    def take(self, size: int) -> bytes:
        self.source.require(self.stream.tell(), size)
        return self.stream.read(size)


def read(source: ByteRange, path: Path) -> Contents:
    cursor = _Cursor(source)
    _, _, count = cursor.numbers("3Q")
    refusals.check_count(source.name, count)
    arrays = [_array(cursor, index) for index in range(count)]
    (name_count,) = cursor.numbers("Q")
    if name_count not in (0, count):
        raise refusals.damaged(source.name, f"it has {count} arrays but {name_count} names")
    names = [str(index) for index in range(count)]
    for index in range(name_count):
        (length,) = cursor.numbers("Q")
        if length > refusals.MAX_NAME_LENGTH:
            raise refusals.past_limit(source.name, f"a name is {length:,} bytes long")
        names[index] = cursor.take(length).decode(errors="replace")

    contents = Contents(source.name, "mxnet")
    for name, tensor in zip(names, arrays, strict=True):
        if tensor is not None:
            contents.add(replace(tensor, key=name))
    contents.passed_over("arrays without a shape", [name for name in names if name not in contents.tensors])
    contents.passed_over_bytes(source.size - cursor.stream.tell(), "after the last name")
    return contents


def _array(cursor: _Cursor, index: int) -> Tensor | None:
    """None for an array that was never given a shape."""
    owner = cursor.source.name
    (magic,) = cursor.numbers("I")
    if magic in (_V2, _V3) and cursor.numbers("i") != (0,):
        raise refusals.unsupported(
            owner, f"holds a sparse array (number {index})", "In MXNet, save it after `.tostype('default')`."
        )
    # The oldest records have no magic: they start with the number of dimensions, which are 32 bits wide.
    (rank,), side = (cursor.numbers("i"), "q") if magic in (_V1, _V2, _V3) else ((magic,), "I")
    if rank == (-1 if magic == _V3 else 0):
        return None
    if not 0 <= rank <= refusals.MAX_DIMENSIONS:
        raise refusals.damaged(owner, f"array number {index} has {rank:,} dimensions")
    shape = cursor.numbers(f"{rank}{side}")
    if magic == _V3 and -1 in shape:
        return None
    _, _, flag = cursor.numbers("3i")
    if not 0 <= flag < len(DTYPES):
        raise refusals.damaged(owner, f"array number {index} has the unknown type {flag}")
    start = cursor.stream.tell()
    tensor = stored_tensor(cursor.source, start, f"#{index}", shape, dtype_named(DTYPES[flag]))
    cursor.stream.seek(start + byte_count(tensor))
    return tensor


def write(path: Path, tensors: Mapping[str, Tensor], root: str, metadata: Mapping[str, Any]) -> None:
    """Version 2 records, which MXNet reads in every mode. They have no scalars: one becomes shape (1,)."""
    with path.open("wb") as file:
        file.write(struct.pack("<3Q", _LIST_MAGIC, 0, len(tensors)))
        for tensor in tensors.values():
            shape, on_cpu = tensor.shape or (1,), (1, 0)
            flag = DTYPES.index(tensor.dtype.name)
            file.write(struct.pack(f"<Iii{len(shape)}q3i", _V2, 0, len(shape), *shape, *on_cpu, flag))
            file.writelines(chunks(loaded(tensor)))
        file.write(struct.pack("<Q", len(tensors)))
        for key in tensors:
            file.write(struct.pack("<Q", len(key.encode())) + key.encode())
