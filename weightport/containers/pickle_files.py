"""Read and write plain pickles of NumPy arrays, as Detectron and Detectron2 keep them."""

import struct
from collections.abc import Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from pickle import BINBYTES8, BINUNICODE, SHORT_BINSTRING
from typing import Any

import numpy as np

from weightport.containers.arrays import Contents, byte_count, chunks, loaded
from weightport.containers.byte_range import ByteRange
from weightport.containers.pickle_tree import Flattener
from weightport.containers.pickler import Encoded, called, named, nested, pickled, with_state
from weightport.containers.unpickler import Unpickler, step_budget
from weightport.model.errors import error_about
from weightport.model.tensors import Tensor


def read(source: ByteRange, path: Path) -> Contents:
    contents, steps = Contents(source.name, "pickle"), step_budget(source.name)
    unpickler = Unpickler(source, steps)
    Flattener(contents, steps).flatten(unpickler.load())
    contents.passed_over_bytes(source.size - unpickler.position, "after the pickle")
    return contents


def write(
    path: Path, tensors: Mapping[str, Tensor], root: str, metadata: Mapping[str, Any], protocol: int = 2
) -> None:
    """Both Pythons read protocol 2, with any `encoding`. The price is data as text, half as large again."""
    arrays = {key: _array(tensor, protocol) for key, tensor in tensors.items()}
    with path.open("wb") as file:
        file.writelines(pickled(nested(arrays, root, metadata), protocol))


write_for_python3 = partial(write, protocol=4)


def _array(tensor: Tensor, protocol: int) -> Encoded:
    if protocol == 2:
        data = called(named("_codecs", "encode"), Encoded(_as_text(tensor)), "latin1")
    else:
        data = Encoded(_as_bytes(tensor))
    return with_state(_empty_array(), 1, tuple(tensor.shape), _dtype(tensor.dtype.str), False, data)


@cache
def _empty_array() -> Encoded:
    # NumPy 2 calls this module numpy._core, which NumPy 1 lacks; both accept the old name in a pickle.
    rebuild = named("numpy.core.multiarray", "_reconstruct")
    return _joined(called(rebuild, named("numpy", "ndarray"), (0,), _native("b")))


@cache
def _dtype(spelling: str) -> Encoded:
    order, code = _native(spelling[0]), _native(spelling[1:])
    return _joined(with_state(called(named("numpy", "dtype"), code, 0, 1), 3, order, *[None] * 3, -1, -1, 0))


def _joined(value: Encoded) -> Encoded:
    return Encoded([b"".join(value.pieces)])


def _native(text: str) -> Encoded:
    """ASCII text that is a `str` in both Pythons."""
    return Encoded([SHORT_BINSTRING + bytes([len(text)]) + text.encode("ascii")])


def _as_bytes(tensor: Tensor) -> Iterator[bytes | memoryview]:
    yield BINBYTES8 + struct.pack("<Q", byte_count(tensor))
    yield from chunks(loaded(tensor))


def _as_text(tensor: Tensor) -> Iterator[bytes | memoryview]:
    values = loaded(tensor)
    size = sum(len(raw) + np.count_nonzero(np.frombuffer(raw, np.int8) < 0) for raw in chunks(values))
    if size >= 1 << 31:
        raise error_about(
            tensor.key, "is too large for a pickle that Python 2 reads.", "Choose another format."
        )
    yield BINUNICODE + struct.pack("<I", size)
    for raw in chunks(values):
        yield str(raw, "latin1").encode()
