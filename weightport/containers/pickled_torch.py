"""Rebuild torch tensors and their storages from the calls that stand for them in a pickle."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from weightport.containers import refusals
from weightport.containers.arrays import checked_shape, dtype_named, is_count
from weightport.containers.byte_range import ByteRange
from weightport.containers.unpickler import Call, Global, Persistent, Unpickler, as_text
from weightport.model.tensors import Tensor

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
LEGACY_VERSION = 1001
STORAGE_TYPES = {
    "FloatStorage": "float32",
    "DoubleStorage": "float64",
    "HalfStorage": "float16",
    "BFloat16Storage": "bfloat16",
    "LongStorage": "int64",
    "IntStorage": "int32",
    "ShortStorage": "int16",
    "CharStorage": "int8",
    "ByteStorage": "uint8",
    "BoolStorage": "bool",
    "ComplexFloatStorage": "complex64",
    "ComplexDoubleStorage": "complex128",
}
UNTYPED_DTYPES = ("uint16", "uint32", "uint64", "float8_e4m3fn", "float8_e5m2")
_READ_ONLY_TYPES = {
    "UntypedStorage": "uint8",
    "QInt8Storage": "int8",
    "QUInt8Storage": "uint8",
    "QInt32Storage": "int32",
}
VIEWS = {f"torch._utils._rebuild_tensor{version}" for version in ("", "_v2", "_v3")}


@dataclass(frozen=True)
class Storage:
    """A reference to `count` elements. `view` is (first element, count), where it is only a part of them."""

    key: str
    dtype: np.dtype
    count: int
    view: tuple[int, int] | None = None

    @classmethod
    def parse(cls, owner: str, reference: Persistent) -> "Storage | None":
        match reference.identity:
            case ("storage" | b"storage", Global(name), str() | bytes() as key, _, count, *rest):
                dtype = (STORAGE_TYPES | _READ_ONLY_TYPES).get(name.rpartition(".")[2])
                if dtype is None:
                    raise refusals.unsupported(owner, f"holds a storage of type {refusals.shown(name)}")
                match rest:
                    case [] | [None] if is_count(count):
                        return cls(as_text(key) or "", dtype_named(dtype), count)
                    case [(_, first, length)] if all(map(is_count, (count, first, length))):
                        return cls(as_text(key) or "", dtype_named(dtype), count, (first, length))
                raise refusals.damaged(owner, f"the storage {refusals.shown(key)} has an impossible size")
        return None


class Storages(NamedTuple):
    """Where a file keeps its storages: `find` gives the bytes of a key."""

    find: Callable[[str], ByteRange]
    big_endian: bool = False


def view(key: str, call: Call, storage: Storage, storages: Storages) -> Tensor:
    """The tensor that one of `VIEWS` describes."""
    data, what = storages.find(storage.key), f"the tensor {refusals.shown(key)}"
    if storage.view:
        first, count = (number * storage.dtype.itemsize for number in storage.view)
        data = data.window(first, count, what)
    dtype = storage.dtype
    match call.arguments:
        case (_, offset, shape, tuple() | list() as strides, *rest) if is_count(offset):
            sides = checked_shape(data.name, what, shape)
        case _:
            raise refusals.damaged(data.name, f"{what} is incomplete")
    if call.name.endswith("_v3"):
        name = rest[2].name.removeprefix("torch.") if len(rest) > 2 and isinstance(rest[2], Global) else ""
        if name not in (*UNTYPED_DTYPES, *STORAGE_TYPES.values()):
            raise refusals.unsupported(data.name, f"holds {what} of type {refusals.shown(name)}")
        dtype = dtype_named(name)
    if len(strides) != len(sides) or not all(map(is_count, strides)):
        raise refusals.damaged(data.name, f"{what} has impossible strides")
    if 0 in sides:
        return Tensor.of(np.empty(sides, dtype), key)
    span = 1 + sum((side - 1) * stride for side, stride in zip(sides, strides, strict=True))
    if (offset + span) * dtype.itemsize > data.size:
        raise refusals.damaged(
            data.name, f"{what} of shape {list(sides)} reaches past the end of its storage"
        )
    steps = [stride * dtype.itemsize * (side > 1) for side, stride in zip(sides, strides, strict=True)]
    # A lazily negated or conjugated view stores the values from before the change.
    flags = rest[-1] if rest and isinstance(rest[-1], dict) else {}
    if flags.get("neg") is True or flags.get("conj") is True:
        raise refusals.unsupported(data.name, f"holds {what} as a negated or conjugated view")

    def load() -> np.ndarray:
        values = data.array(offset * dtype.itemsize, span, dtype)
        if storages.big_endian:
            values.byteswap(inplace=True)
        return np.ndarray(sides, dtype, values.view(np.uint8), 0, steps)

    return Tensor(key, sides, dtype, load)


def load_legacy(pickles: Unpickler) -> tuple[Any, Storages]:
    """The form before torch 1.6: five pickles, then each storage after its count of elements."""
    source = pickles.source
    if pickles.load() != LEGACY_MAGIC or pickles.load() != LEGACY_VERSION:
        raise refusals.damaged(source.name, "it does not start as a torch file does")
    _, saved, keys = pickles.load(), pickles.load(), pickles.load()
    if not isinstance(keys, list) or not all(isinstance(key, str | bytes) for key in keys):
        raise refusals.damaged(source.name, "its list of storages is malformed")
    refusals.check_count(source.name, max(len(keys), len(pickles.persistent)))
    references = (Storage.parse(source.name, reference) for reference in pickles.persistent)
    declared = {storage.key: storage for storage in references if storage}
    found = {}
    for key in keys:
        storage = declared.get(as_text(key) or "")
        if storage is None or struct.unpack("<Q", pickles.raw(8).read())[0] != storage.count:
            raise refusals.damaged(source.name, f"the storage {refusals.shown(key)} is not as declared")
        found[storage.key] = pickles.raw(storage.count * storage.dtype.itemsize)

    def find(key: str) -> ByteRange:
        if key not in found:
            raise refusals.damaged(source.name, f"the storage {refusals.shown(key)} is missing")
        return found[key]

    return saved, Storages(find)
