"""Read and write safetensors: a JSON header, then the data.

The safetensors package cannot keep the refusals of docs/untrusted-files.md: it accepts a name listed twice,
and its errors do not name the tensor. It has no bfloat16 for NumPy, and writes only from memory.
"""

import json
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from weightport.containers import refusals
from weightport.containers.arrays import (
    Contents,
    byte_count,
    chunks,
    dtype_named,
    is_count,
    loaded,
    whole_tensor,
)
from weightport.containers.byte_range import ByteRange
from weightport.model.tensors import Tensor

DTYPES = {
    "F64": "float64",
    "F32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "C64": "complex64",
    "BOOL": "bool",
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def read(source: ByteRange, path: Path) -> Contents:
    (length,) = struct.unpack("<Q", source.read(0, 8))
    refusals.check_header(source.name, length)
    header = source.window(8, length, "its header").json("header")
    metadata = (header.pop("__metadata__", None) or {}) if isinstance(header, dict) else None
    if not isinstance(metadata, dict) or not all(isinstance(value, str) for value in metadata.values()):
        raise refusals.damaged(source.name, "its header is not that of a safetensors file")
    refusals.check_count(source.name, len(header))
    contents = Contents(source.name, "safetensors", metadata=metadata)
    start = 8 + length
    for key, entry in header.items():
        contents.add(_tensor(source, start, key, entry))

    end = 0
    for (first, last), key in sorted((entry["data_offsets"], key) for key, entry in header.items()):
        if first != end:
            fault = "overlaps the one before it" if first < end else "has a gap before it"
            raise refusals.damaged(source.name, f"the tensor {refusals.shown(key)} {fault}")
        end = last
    if start + end < source.size:
        raise refusals.damaged(source.name, f"{source.size - start - end:,} bytes follow its last tensor")
    return contents


def _tensor(source: ByteRange, start: int, key: str, entry: Any) -> Tensor:
    what = f"the tensor {refusals.shown(key)}"
    match entry:
        case {"dtype": str(code), "shape": shape, "data_offsets": [first, last]} if all(
            map(is_count, (first, last))
        ):
            if code not in DTYPES:
                raise refusals.unsupported(source.name, f"holds {what} of type {refusals.shown(code)}")
            data = source.window(start + first, last - first, what)
            return whole_tensor(data, key, shape, dtype_named(DTYPES[code]))
    raise refusals.damaged(source.name, f"the header's entry for {what} is malformed")


def write(path: Path, tensors: Mapping[str, Tensor], root: str, metadata: Mapping[str, Any]) -> None:
    codes = {name: code for code, name in DTYPES.items()}
    # Wide types first keeps every tensor aligned, which readers that map the file rely on.
    order = sorted(tensors, key=lambda key: -tensors[key].dtype.itemsize)
    offsets, end = {}, 0
    for key in order:
        offsets[key] = [end, end := end + byte_count(tensors[key])]
    header: dict[str, Any] = {}
    if metadata:
        header["__metadata__"] = {
            key: value if isinstance(value, str) else json.dumps(value) for key, value in metadata.items()
        }
    for key, tensor in tensors.items():
        header[key] = {"dtype": codes[tensor.dtype.name], "shape": tensor.shape, "data_offsets": offsets[key]}
    text = json.dumps(header, separators=(",", ":"), default=int).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for key in order:
            file.writelines(chunks(loaded(tensors[key])))
