"""A pair of implementations, and its files: the source, a fresh target, and the target rightly filled."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.pairs.ports import Port
from benchmarks.pairs.sides import Arrays, Keras, Torch

# Of the differences between the outputs for different inputs, which a dead network would not have.
TOLERANCE = 1e-3


class Pair(NamedTuple):
    name: str
    source: Torch | Keras
    target: Torch | Keras
    port: Port
    example: Callable[[], torch.Tensor] = lambda: torch.randn(4, 3, 64, 64)
    held_out: bool = False


class Case:
    """Building it proves, in both libraries, that `ported` computes what `source` does.

    Attributes:
        source, fresh, ported: files, each written by its own library.
        right: the arrays in `ported`.
    """

    def __init__(self, pair: Pair, folder: Path) -> None:
        torch.manual_seed(0)
        self.pair, self.folder, self._example = pair, folder, pair.example()
        self.source = folder / f"source.{pair.source.container}"
        self.fresh, self.ported = (folder / f"{name}.{pair.target.container}" for name in ("fresh", "ported"))
        theirs = pair.source.build()
        pair.source.fill(theirs, _as_if_trained(pair.source.arrays(theirs)))
        pair.source.calibrate(theirs, torch.cat([pair.example() for _ in range(4)]))
        pair.source.save(theirs, self.source)
        self._expected = pair.source.run(theirs, self._example)

        self._target = pair.target.build()
        pair.target.save(self._target, self.fresh)
        self.right = pair.port(pair.source.arrays(theirs), pair.target.arrays(self._target))
        if (error := self.error_with(self.right)) > TOLERANCE or np.isnan(error):
            raise AssertionError(f"{pair.name} is not one function: the outputs differ by {error:.2g}.")
        pair.target.save(self._target, self.ported)

    def error_with(self, arrays: Mapping[str, np.ndarray]) -> float:
        """Of the target's library, run with these weights. Infinite if it refuses them."""
        try:
            self.pair.target.fill(self._target, arrays)
        except (RuntimeError, ValueError):
            return np.inf
        found = self.pair.target.run(self._target, self._example).reshape(self._expected.shape)
        return float(np.linalg.norm(found - self._expected) / np.linalg.norm(np.diff(self._expected, axis=0)))


def _as_if_trained(arrays: Arrays) -> Arrays:
    """No two tensors are alike, and each matters to the output."""
    rng, trained = np.random.default_rng(0), dict(arrays)
    for key, values in arrays.items():
        if values.dtype.kind == "f":
            noise = rng.standard_normal(values.shape, np.float32)
            is_vector = max(values.shape) == values.size
            outputs = values.shape[-1] if "kernel" in key and values.shape[-1] > 1 else max(values.shape[:1])
            trained[key] = values + 0.1 * noise if is_vector else noise * (outputs / values.size) ** 0.5
    return trained
