"""Fold a layer's norm into a gain and a shift, so that folded and unfolded files can be compared."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from weightport.model.conventions import INPUT_PRESETS, InputConvention, Order
from weightport.model.modules import BatchNorm, Deconv, Module, output_width

# Relative errors that storing a value in each type causes, with room for a fold.
EXACT = 5e-5
_ROUNDINGS = {"bfloat16": (ml_dtypes.bfloat16, 1.5e-2), "float16": (np.float16, 2e-3)}


@dataclass(frozen=True)
class Scaling:
    """What follows the kernel, per output channel: x * gain + shift."""

    gain: np.ndarray
    shift: np.ndarray

    @classmethod
    def of(cls, layer: Module | None, norm: Module | None, eps: float) -> "Scaling":
        """Either may be None, but not both."""
        sized = norm or layer
        assert sized is not None
        width = output_width(sized)
        shift = layer.bias.float64() if layer and layer.bias else np.zeros(width)
        if norm is None:
            return cls(np.ones(width), shift)
        gain = norm.weight.float64()
        if isinstance(norm, BatchNorm):
            gain, shift = gain / np.sqrt(norm.var.float64() + eps), shift - norm.mean.float64()
        return cls(gain, shift * gain + (norm.bias.float64() if norm.bias else 0))

    def times(self, factors: np.ndarray | float) -> "Scaling":
        return Scaling(self.gain * factors, self.shift * factors)


def kernel_of(layer: Module) -> np.ndarray:
    """float32, with the output channels first."""
    weight = np.asarray(layer.weight.load(), np.float32)
    return weight.swapaxes(0, 1) if isinstance(layer, Deconv) else weight


def rounding_of(ours: np.ndarray, theirs: np.ndarray) -> tuple[str, float]:
    """The narrow type that one kernel went through and the other did not, and the tolerance that it needs."""
    samples = [kernel[:4].ravel() for kernel in (ours, theirs)]
    for name, (dtype, tolerance) in _ROUNDINGS.items():
        fits = [np.array_equal(sample.astype(dtype).astype(np.float32), sample) for sample in samples]
        if fits[0] != fits[1] and all(sample.any() for sample in samples):
            return name, tolerance
    return "", EXACT


def row_factors(ours: np.ndarray, theirs: np.ndarray, tolerance: float) -> np.ndarray | None:
    """(out,) such that each of our filters is that multiple of theirs, or None. The shapes are equal."""
    # Most candidates fail on the first few filters, which may be nearly dead and so get some slack.
    for rows, slack in (slice(8), 100), (slice(None), 1):
        first, second = (kernel[rows].reshape(len(kernel[rows]), -1) for kernel in (ours, theirs))
        if np.array_equal(first, second):
            factors = np.ones(len(first))
            continue
        first, second = first.astype(np.float64), second.astype(np.float64)
        squares = np.maximum(np.einsum("ij,ij->i", second, second), 1e-300)
        factors = np.einsum("ij,ij->i", first, second) / squares
        if relative_error(factors[:, None] * second, first) > tolerance * slack:
            return None
    return factors if factors.any() else None


def relative_error(ours: np.ndarray, theirs: np.ndarray) -> float:
    """L2. Values that are not finite must be so on both sides."""
    finite = np.isfinite(theirs)
    if not np.array_equal(finite, np.isfinite(ours)):
        return np.inf
    ours, theirs = ours[finite].astype(np.float64), theirs[finite].astype(np.float64)
    difference = float(np.linalg.norm(ours - theirs))
    return difference and difference / max(float(np.linalg.norm(theirs)), 1e-30)


def needed_input(
    ours: tuple[np.ndarray, Scaling],
    theirs: tuple[np.ndarray, Scaling],
    their_input: InputConvention,
    tolerance: float,
) -> InputConvention | None:
    """The input on which our first layer computes what theirs does on `their_input`, if there is one.

    Each side is a kernel (out, bands, height, width) and its scaling. The result is on the range 0-255.
    """
    kernel, target = (weights * scaling.gain[:, None, None, None] for weights, scaling in (ours, theirs))
    if kernel.shape != target.shape or not np.isfinite([kernel, target]).all():
        return None
    target = target / np.array(their_input.pixel_std)[:, None, None]
    level = theirs[1].shift - target.sum(axis=(2, 3)) @ their_input.pixel_mean
    orders: tuple[Order, Order] = their_input.order, their_input.flipped().order
    for order, pixelwise in zip(
        orders, (target, target[:, ::-1])[: 1 + (their_input.bands == 3)], strict=False
    ):
        std = (kernel * pixelwise).sum(axis=(0, 2, 3)) / (pixelwise**2).sum(axis=(0, 2, 3))
        if not (std > 0).all() or not relative_error(pixelwise * std[:, None, None], kernel) <= tolerance:
            continue
        sums = pixelwise.sum(axis=(2, 3))
        mean = np.linalg.lstsq(sums, ours[1].shift - level, rcond=None)[0]
        scale = np.linalg.norm(ours[1].shift) + np.linalg.norm(level)
        if np.linalg.norm(level + sums @ mean - ours[1].shift) <= tolerance * scale:
            return InputConvention(order, 255, tuple(mean.tolist()), tuple(std.tolist()))
    return None


def tidied(
    convention: InputConvention, known: tuple[InputConvention, ...], tolerance: float
) -> InputConvention:
    """The known convention or preset that this one is within rounding of; else itself, in fewer digits."""
    for candidate in (*known, *INPUT_PRESETS.values()):
        for variant in candidate, candidate.flipped():
            is_alike = (variant.order, variant.bands) == (convention.order, convention.bands)
            if is_alike and not input_differences(convention, variant, tolerance):
                return variant
    mean, std = np.round(convention.mean, 3) + 0.0, [float(f"{value:.6g}") for value in convention.std]
    return InputConvention(convention.order, convention.range, tuple(mean.tolist()), tuple(std))


def input_differences(given: InputConvention, needed: InputConvention, tolerance: float) -> list[str]:
    """Which of "order", "scale" and "mean" differ. A reversal that leaves each value in place is "order"."""
    differences = ["order"] * (given.order != needed.order)
    variants = (needed, needed.flipped()) if differences else (needed,)
    if not any(np.allclose(given.pixel_std, v.pixel_std, rtol=4 * tolerance, atol=0) for v in variants):
        return [*differences, "scale"]
    if not any(np.allclose(given.pixel_mean, v.pixel_mean, rtol=0, atol=400 * tolerance) for v in variants):
        return [*differences, "mean"]
    return differences
