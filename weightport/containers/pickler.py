"""A pickle writer that streams arrays out one at a time, and whose bytes never vary."""

import pickle
import struct
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

Pieces = Iterable[bytes | memoryview]


@dataclass(frozen=True)
class Encoded:
    """A value that is already instructions. They may be made lazily."""

    pieces: Pieces


def named(module: str, attribute: str) -> Encoded:
    return Encoded([pickle.GLOBAL + f"{module}\n{attribute}\n".encode()])


def called(function: Encoded, *arguments: Any) -> Encoded:
    return Encoded(chain(function.pieces, encode(arguments), [pickle.REDUCE]))


def with_state(instance: Encoded, *state: Any) -> Encoded:
    return Encoded(chain(instance.pieces, encode(state), [pickle.BUILD]))


def encode(value: Any) -> Iterator[bytes | memoryview]:
    """Instructions of protocol 2, and only those that torch's `weights_only` reader knows."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Encoded):
        yield from value.pieces
    elif value is None:
        yield pickle.NONE
    elif isinstance(value, bool):
        yield pickle.NEWTRUE if value else pickle.NEWFALSE
    elif isinstance(value, int) and abs(value) < 1 << 31:
        yield pickle.BININT + struct.pack("<i", value)
    elif isinstance(value, int):
        size = value.bit_length() // 8 + 1
        yield pickle.LONG1 + bytes([size]) + value.to_bytes(size, "little", signed=True)
    elif isinstance(value, float):
        yield pickle.BINFLOAT + struct.pack(">d", value)
    elif isinstance(value, str):
        text = value.encode("utf-8", "surrogatepass")
        yield pickle.BINUNICODE + struct.pack("<I", len(text)) + text
    elif isinstance(value, tuple):
        yield from _marked(b"", value, pickle.TUPLE)
    elif isinstance(value, list):
        yield from _marked(pickle.EMPTY_LIST, value, pickle.APPENDS) if value else [pickle.EMPTY_LIST]
    elif isinstance(value, Mapping):
        parts = [part for item in value.items() for part in item]
        yield from _marked(pickle.EMPTY_DICT, parts, pickle.SETITEMS) if value else [pickle.EMPTY_DICT]
    else:
        raise TypeError(f"a {type(value).__name__} is not a plain value")


def _marked(opening: bytes, values: Iterable[Any], closing: bytes) -> Iterator[bytes | memoryview]:
    yield opening + pickle.MARK
    for value in values:
        yield from encode(value)
    yield closing


def pickled(value: Any, protocol: int = 2) -> Iterator[bytes | memoryview]:
    yield pickle.PROTO + bytes([protocol])
    yield from encode(value)
    yield pickle.STOP


def nested(tensors: Mapping[str, Encoded], root: str, metadata: Mapping[str, Any]) -> Mapping[str, Any]:
    """Without a root there is no place for metadata: a loader would take it for weights."""
    return {root: tensors, **metadata} if root else tensors
