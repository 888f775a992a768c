"""Rules on the values of tensors, whatever they are for."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from weightport.model.findings import Finding, rule
from weightport.model.tensors import Tensor

FLOAT16_MAX = 65504.0
_CHUNK = 1 << 18  # values; small enough to stay in the cache between the minimum and the maximum


class Extent(NamedTuple):
    """`peak` is the largest finite magnitude in the tensor."""

    tensor: Tensor
    peak: float
    nans: int
    infinities: int

    @classmethod
    def of(cls, tensor: Tensor, values: np.ndarray) -> "Extent":
        peak, nans, infinities = 0.0, 0, 0
        flat = values.ravel(order="K")
        for start in range(0, flat.size, _CHUNK):
            chunk = flat[start : start + _CHUNK]
            if chunk.itemsize < 4:
                chunk = chunk.astype(np.float32)
            largest = np.maximum(chunk.max(), -chunk.min())
            if not np.isfinite(largest):
                nans += int(np.isnan(chunk).sum())
                infinities += int(np.isinf(chunk).sum())
                largest = np.abs(chunk[np.isfinite(chunk)]).max(initial=0)
            peak = max(peak, float(largest))
        return cls(tensor, peak, nans, infinities)

    @property
    def is_finite(self) -> bool:
        return not (self.nans or self.infinities)


def non_finite_weights(tensors: Iterable[Tensor]) -> Iterator[Finding]:
    """The rule, for tensors of any architecture."""
    return non_finite([Extent.of(tensor, tensor.load()) for tensor in tensors if tensor.is_float])


@rule("non-finite-weights")
def non_finite(extents: Sequence[Extent]) -> Iterator[Finding]:
    """A tensor holds NaN or infinity, which spreads to every output.

    Usual causes: the file was saved after training diverged; a value above 65504 was cast to float16;
    a norm was folded with its mean and variance swapped, which takes the root of a negative number.
    """
    bad = [extent for extent in extents if not extent.is_finite]
    if not bad:
        return
    if all(extent.tensor.dtype == np.float16 and not extent.nans for extent in bad):
        remedy = "These overflowed when the file was cast to float16. Export it again in float32."
    else:
        remedy = "Take a checkpoint from before training diverged, or convert again from the source."
    items = tuple(map(_count_of_bad_values, bad))
    yield Finding.error(
        "non-finite-weights",
        where=bad[0].tensor.key,
        message=f"{len(bad)} tensors hold NaN or infinity." if bad[1:] else f"{items[0]}.",
        items=items if bad[1:] else (),
        remedy=remedy,
    )


@rule("float16-overflow")
def float16_overflow(extents: Sequence[Extent]) -> Iterator[Finding]:
    """Values exceed 65504, the largest float16, and become infinite in half precision.

    For stored values this is a note: variances that large are common in networks that take 0-255 pixels, and
    only a cast of the file or the model (`.half()`) overflows them. When `verify` sees activations that
    large, it is a warning, because float16 mixed precision fails too. bfloat16 is safe in both cases.
    """
    large = [extent for extent in extents if extent.peak > FLOAT16_MAX]
    if large:
        yield Finding.note(
            "float16-overflow",
            where=large[0].tensor.key,
            message="Some stored values are too large for float16. They are fine in float32 and bfloat16.",
            items=tuple(f"{extent.tensor.key} reaches {extent.peak:.3g}" for extent in large),
            remedy="Do not cast these weights to float16.",
        )


def _count_of_bad_values(extent: Extent) -> str:
    counts = ((extent.nans, "NaN"), (extent.infinities, "infinite"))
    kinds = " and ".join(f"{count} {kind}" for count, kind in counts if count)
    return f"{extent.tensor.key} has {kinds} of {extent.tensor.size} values"
