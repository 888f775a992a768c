"""Lazy tensors, and the file that holds them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Tensor:
    """An array that is read when asked for.

    Attributes:
        key: its name as the user knows it, for messages: the key in the innermost dictionary of its file.
        load: returns the values, uncached. The array may be read-only and need not be contiguous.
    """

    key: str
    shape: tuple[int, ...]
    dtype: np.dtype
    load: Callable[[], np.ndarray] = field(repr=False)

    @classmethod
    def of(cls, values: np.ndarray, key: str = "") -> "Tensor":
        return cls(key, values.shape, values.dtype, lambda: values)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype.name  # bfloat16 and float8 are not NumPy floating types

    def then(
        self, change: Callable[[np.ndarray], np.ndarray], shape: tuple[int, ...] | None = None
    ) -> "Tensor":
        """The same tensor with `change` applied on loading. `change` must keep the dtype."""
        return replace(self, shape=self.shape if shape is None else shape, load=lambda: change(self.load()))

    def astype(self, dtype: Any) -> "Tensor":
        if self.dtype == dtype:
            return self
        return replace(self, dtype=np.dtype(dtype), load=lambda: self.load().astype(dtype))

    def float64(self) -> np.ndarray:
        return self.load().astype(np.float64)


@dataclass(frozen=True)
class Operation:
    """A node of an ONNX graph. Inputs and outputs name values; a stored one has its tensor's name."""

    kind: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class TensorFile:
    """A checkpoint as its container stores it, before any name has a meaning.

    Attributes:
        source: what the user typed: a path or an hf:// address. For an object, its kind in angle brackets.
        path: the local file; for shards, their index. None for a state dict or a module.
        tensors: by full path, in file order. Nested dictionaries are joined with dots, so
            `state_dict.module.conv1.weight` holds the tensor whose key is `module.conv1.weight`.
        metadata: every other plain value (text, numbers, lists of them), by the same kind of path.
        module_attributes: the plain attributes and the `__class__` of each module that was pickled whole.
        parts: the shards and data files that hold its tensors.
        beside: the config files that belong to this checkpoint.
        conventions: those that the file itself proves, such as a graph's eps, by field of `Conventions`.
        notes: what the reader passed over or did, a sentence each.
        passed_over: the names of values that may be weights, and that could not be read as tensors.
        graph: the operations in computing order, where the container stores them.
    """

    source: str
    path: Path | None
    container: str
    tensors: Mapping[str, Tensor]
    metadata: Mapping[str, Any] = field(default_factory=dict)
    beside: tuple[Path, ...] = ()
    conventions: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    graph: tuple[Operation, ...] = ()
    parts: tuple[Path, ...] = ()
    passed_over: tuple[str, ...] = ()
    module_attributes: Mapping[str, Any] = field(default_factory=dict)

    @property
    def files(self) -> list[Path]:
        return [self.path, *self.parts] if self.path else []
