"""The mistakes that conversion scripts make, each as something that can be done to the source."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from weightport.diagnosis.against.transformers import transformer_mistakes
from weightport.model import names
from weightport.model.checkpoint import Checkpoint
from weightport.model.modules import Affine, BatchNorm, Layer, Module, tensors_of
from weightport.model.tensors import Tensor

DROPPED_STATISTICS = "the norm's running statistics were dropped instead of folded in"
_USUAL_EPS = (0, 1e-5, 2e-5, 1e-4, 1e-3)
_WORDS = {"weight": "weight", "bias": "bias", "mean": "mean", "var": "variance"}


@dataclass(frozen=True)
class Mistake:
    """
    Attributes:
        reason: a clause; empty for the module as it should be.
        module: what the source's module becomes.
        partner: the module whose tensors it was given.
    """

    reason: str
    module: Module | None
    partner: str = ""


def layer_mistakes(source: Checkpoint, name: str) -> Iterator[Mistake]:
    """For a convolution or a linear layer. The first is no mistake."""
    layer, slot = source.modules[name], source.architecture.slots[name]
    shape = layer.weight.shape
    yield Mistake("", layer)
    yield from (Mistake(reason, module) for reason, module in transformer_mistakes(source, name))
    if not isinstance(layer, Layer):
        return

    def rearranged(reason: str, change: Callable[[np.ndarray], np.ndarray]) -> Mistake:
        return Mistake(reason, replace(layer, weight=layer.weight.then(lambda w: change(w).reshape(shape))))

    def reordered(reason: str, rows: np.ndarray) -> Mistake:
        bias = layer.bias and layer.bias.then(lambda b: b[rows])
        return Mistake(reason, replace(layer, weight=layer.weight.then(lambda w: w[rows]), bias=bias))

    if len(shape) == 4 and shape[2] > 1:
        yield rearranged("the kernel is transposed: height and width are swapped", lambda w: w.swapaxes(2, 3))
        yield rearranged("the kernel is turned by 180 degrees", lambda w: w[:, :, ::-1, ::-1])
    if shape[0] == shape[1]:
        yield rearranged(
            "the kernel is transposed: inputs and outputs are swapped", lambda w: w.swapaxes(0, 1)
        )
    to_last = (2, 3, 1, 0) if len(shape) == 4 else (1, 0)
    reshaped = "the kernel was reshaped where it had to be transposed"
    yield rearranged(reshaped, lambda w: w.transpose(to_last))
    yield rearranged(reshaped, lambda w: w.reshape(np.take(shape, to_last)).transpose(np.argsort(to_last)))
    if channels := slot.map_channels:
        flattened = "the feature map is flattened in another order (channels first against channels last)"
        yield rearranged(flattened, lambda w: w.reshape(len(w), channels, -1).swapaxes(1, 2))
        yield rearranged(flattened, lambda w: w.reshape(len(w), -1, channels).swapaxes(1, 2))
    rows = np.arange(shape[0])
    if slot.background:
        misplaced = "the background row is at the wrong end, so every class is off by one"
        yield from (reordered(misplaced, np.roll(rows, step)) for step in (1, -1))
    if slot.gives_deltas:
        yield reordered("x and y are swapped in the box deltas", rows ^ 1)
    yield from _exchanges(source, name, "two layers' kernels are swapped")


def norm_mistakes(source: Checkpoint, name: str, stated_eps: float) -> Iterator[Mistake]:
    """The first is no mistake. `stated_eps` is that of the converted file."""
    norm = source.modules.get(name)
    yield Mistake("", norm)
    if norm is None:
        return
    tensors = tensors_of(norm)
    for first, second in combinations(tensors, 2):
        swapped = replace(norm, **{first: tensors[second], second: tensors[first]})  # type: ignore[arg-type]
        yield Mistake(f"the norm's {_WORDS[first]} and {_WORDS[second]} are swapped", swapped)
    yield from _exchanges(source, name, "two layers' norms are swapped")
    if not isinstance(norm, BatchNorm):
        return
    eps, var = source.conventions.norm_eps, norm.var.float64()

    def divided_by(reason: str, std: np.ndarray) -> Mistake:
        weight = Tensor.of(norm.weight.float64() / std)
        return Mistake(reason, replace(norm, weight=weight, var=Tensor.of(np.full_like(var, 1 - eps))))

    yield Mistake(DROPPED_STATISTICS, Affine(norm.weight, norm.bias))
    yield Mistake("the norm's running mean was dropped", replace(norm, mean=Tensor.of(np.zeros_like(var))))
    yield divided_by("the norm's running variance was dropped", np.ones_like(var))
    for other in dict.fromkeys((stated_eps, *_USUAL_EPS)):
        if not math.isclose(other, eps):
            yield divided_by(
                f"the norm's eps is {other:g}, where the source has {eps:g}", np.sqrt(var + other)
            )
    yield divided_by("the norm's eps was added after the square root", np.sqrt(var) + eps)
    yield divided_by("the norm divides by the variance, not by its square root", var + eps)
    for std in np.sqrt(var), np.sqrt(var + eps):
        yield divided_by("the norm's std is stored as its variance", np.sqrt(std + eps))


def _exchanges(source: Checkpoint, name: str, reason: str) -> Iterator[Mistake]:
    own = source.modules[name]
    for other_name, other in source.modules.items():
        if other_name != name and type(other) is type(own) and other.weight.shape == own.weight.shape:
            yield Mistake(reason, other, other_name)
            if own.bias is not None and not names.is_norm(name):
                yield Mistake(reason, replace(own, weight=other.weight), other_name)
