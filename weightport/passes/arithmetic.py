"""Tensors computed from other tensors: lazily, and in float64."""

from collections.abc import Callable

import numpy as np

from weightport.model.tensors import Tensor


def computed(like: Tensor, formula: Callable[[], np.ndarray], shape: tuple[int, ...] | None = None) -> Tensor:
    """A tensor under `like`'s key. Half precision is widened, because a folded value can overflow it."""
    dtype = np.dtype(np.float64 if like.dtype == np.float64 else np.float32)

    def load() -> np.ndarray:
        with np.errstate(all="ignore"):  # the rules report a result that is not finite
            return formula().astype(dtype)

    return Tensor(like.key, like.shape if shape is None else shape, dtype, load)


def filled(like: Tensor, value: float, length: int) -> Tensor:
    return computed(like, lambda: np.full(length, value, np.float64), (length,))
