"""Telling trained weights from freshly drawn ones."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from weightport.model import names
from weightport.model.checkpoint import Checkpoint
from weightport.model.findings import Finding, rule
from weightport.model.modules import Layer

_ROWS, _COLUMNS = 64, 1152  # of a weight matrix: enough to tell, and quick
_FEWEST_FILTERS, _NARROWEST = 12, 16
_STANDARD_ERRORS = 5


class Texture(NamedTuple):
    """How far filters are from independent noise. Neither measure depends on a filter's scale.

    Attributes:
        likeness: the mean squared cosine between filters, over its value for noise. Trained layers of
            ResNets score 1.4 or more.
        kurtosis: of the values. It is 3 for normal noise and 1.8 for uniform noise.
        filters, width: the size of the sample.
    """

    likeness: float
    kurtosis: float
    filters: int
    width: int

    @classmethod
    def of(cls, weight: np.ndarray) -> "Texture | None":
        """None if there are too few filters to tell. weight: (out, ...), finite."""
        rows = weight[:: max(len(weight) // _ROWS, 1)][:_ROWS]
        rows = rows.reshape(len(rows), -1)[:, :_COLUMNS].astype(np.float64)
        lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
        rows = (rows[lengths > 0] / lengths[lengths > 0, None]).astype(np.float32)
        count, width = rows.shape
        if count < _FEWEST_FILTERS or width < _NARROWEST:
            return None
        cosines, squares = rows @ rows.T, rows * rows
        likeness = (np.vdot(cosines, cosines) - count) / (count * (count - 1)) * width
        return cls(float(likeness), float(np.vdot(squares, squares)) * width / count, count, width)

    @property
    def is_noise(self) -> bool:
        alike = abs(self.likeness - 1) > _STANDARD_ERRORS * 2 / self.filters
        heavy_tailed = self.kurtosis > 3 + _STANDARD_ERRORS * (24 / (self.filters * self.width)) ** 0.5
        return not (alike or heavy_tailed)


@rule("untrained-weights")
def untrained_weights(checkpoint: Checkpoint, noise: Sequence[str], zero: Sequence[str]) -> Iterator[Finding]:
    """Layers still hold random initial values, or only zeros.

    Training makes a layer's filters resemble each other, and fresh ones are independent noise. The usual
    cause is a load with `strict=False` that skipped keys, for example under a stray `module.` prefix, before
    the model was saved.

    A backbone that is noise throughout, although its norms have seen data, gets a warning: a short training
    from scratch looks the same. A head is reported, as a warning, only if its bias is still exactly zero too,
    because brief fine-tuning hardly moves a head's weights. In transformers and in timm's other models some
    trained layers look like noise too, so there a layer is reported only if its bias, or its norm's, is still
    zero, or the layer norms of its block are still ones.
    """
    layers = [name for name, m in checkpoint.only("backbone").modules.items() if isinstance(m, Layer)]
    heads = [name for name in noise if name not in layers and _has_zero_bias(checkpoint, name)]
    layers = [name for name in layers if name in zero or _can_be_told(checkpoint.modules[name].weight.shape)]
    suspects = [name for name in layers if name in noise or name in zero]
    whole = len(suspects) >= 0.9 * len(layers)
    if not whole and checkpoint.architecture.body.MAY_LOOK_RANDOM:
        suspects = [name for name in suspects if name in zero or _has_fresh_bias(checkpoint, name)]
    if not suspects and not heads:
        return
    keys = [checkpoint.key_of(name) for name in suspects + heads]
    if not suspects:
        message = f"{_layers(keys)} outside the backbone never trained: random weights and a bias of zero."
    elif whole:
        message = (
            f"The backbone looks untrained: {len(suspects)} of its {len(layers)} layers are random noise."
        )
    else:
        kind = "all zeros" if set(suspects) <= set(zero) else "random noise"
        message = f"{_layers(keys)} {kind}, in a network that is otherwise trained."
    confident = bool(suspects) and not (whole and _norms_have_moved(checkpoint))
    yield Finding(
        "untrained-weights",
        "error" if confident else "warning",
        where=keys[0],
        message=message,
        items=tuple(keys) if keys[1:] and not whole else (),
        remedy="The trained values were probably skipped by a load with strict=False. "
        "Convert again from the source checkpoint.",
    )


def _layers(keys: Sequence[str]) -> str:
    return f"{len(keys)} layers are" if keys[1:] else f"{keys[0]} is"


def _can_be_told(shape: tuple[int, ...]) -> bool:
    return len(shape) > 1 and shape[0] >= _FEWEST_FILTERS and math.prod(shape[1:]) >= _NARROWEST


def _has_fresh_bias(checkpoint: Checkpoint, name: str) -> bool:
    """Its norm's, if it has one. torch draws a bias at random, but leaves a block's layer norms ones."""
    slots = checkpoint.architecture.slots
    block = [
        m
        for other, m in checkpoint.modules.items()
        if other in slots and slots[other].block == slots[name].block
    ]
    norms = [module for module in block if module.kind == "layernorm" and slots[name].block]
    if norms and all((norm.weight.float64() == 1).all() for norm in norms):
        return True
    return _has_zero_bias(checkpoint, f"{name}.norm" if f"{name}.norm" in checkpoint.modules else name)


def _has_zero_bias(checkpoint: Checkpoint, name: str) -> bool:
    bias = checkpoint.modules[name].bias
    return bias is not None and names.component_of(name) != "classifier" and not bias.float64().any()


def _norms_have_moved(checkpoint: Checkpoint) -> bool:
    norms = [m for name, m in checkpoint.only("backbone").modules.items() if names.is_norm(name)]
    if any(norm.bias is not None and norm.bias.float64().any() for norm in norms):
        return True
    return any(not norm.has_placeholder_statistics for _, norm in checkpoint.batch_norms())
