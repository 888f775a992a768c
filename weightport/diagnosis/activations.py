"""Rules on the size of activations. They find symptoms, which are shown under their cause if one is found."""

import math
from collections.abc import Iterator, Sequence
from itertools import takewhile

from weightport.model.activity import Activity
from weightport.model.checkpoint import Checkpoint
from weightport.model.findings import Finding, rule
from weightport.rules.values import FLOAT16_MAX

# RMS. In the trained networks measured, no layer exceeds 10.
_UNUSUAL, _SUSPECT, _EXPLODED = 30, 200, 1e3
_WITHOUT_NORMS = 100  # Caffe's VGG16 carries the 0-255 scale of its input through every layer
_VANISHED = 1e-6
# Dependence on the image. The last layers of trained networks have 0.4 or more.
_FADING, _COLLAPSED = 0.1, 0.03
_COMPARE = "Find the tensor at fault by comparing with the source: weightport verify {} --against SOURCE"


def symptoms(checkpoint: Checkpoint, layers: Sequence[Activity]) -> list[Finding]:
    """At most one finding: the first of these rules that fires."""
    return (
        list(exploding_activations(checkpoint, layers))
        or list(collapsed_activations(checkpoint, layers))
        or list(_overflow(layers))
    )


@rule("exploding-activations")
def exploding_activations(checkpoint: Checkpoint, layers: Sequence[Activity]) -> Iterator[Finding]:
    """Activations grow far beyond those of any trained network, or become NaN or infinite.

    It is an error from an RMS of 1000 and a warning from 200; the bounds are a hundred times higher in a body
    without norms, or with layer norms. The place given is the first layer above 30. Training from such
    weights starts with a huge or NaN loss, whatever the learning rate.
    """
    allowance = _WITHOUT_NORMS if checkpoint.architecture.norm in ("none", "layer") else 1
    largest = max(layer.rms for layer in layers) / allowance
    if largest < _SUSPECT:
        return
    first = next(layer for layer in layers if layer.rms > _UNUSUAL * allowance)
    if math.isinf(first.rms):
        message = f"Activations become NaN or infinite at {first.key}."
    else:
        peak = max((layer for layer in layers if math.isfinite(layer.rms)), key=lambda layer: layer.rms)
        broken = next((layer for layer in layers if math.isinf(layer.rms)), None)
        end = f"overflow at {broken.key}" if broken else f"reach {peak.rms:.2g} at {peak.key}"
        further = f" and {end}" if broken or peak is not first else ""
        message = f"Activations explode from {first.key} (RMS {first.rms:.3g}){further}."
    yield Finding(
        "exploding-activations",
        "error" if largest >= _EXPLODED else "warning",
        where=first.key,
        message=message,
        remedy=_COMPARE.format(checkpoint.arguments),
    )


@rule("collapsed-activations")
def collapsed_activations(checkpoint: Checkpoint, layers: Sequence[Activity]) -> Iterator[Finding]:
    """The features no longer depend on the image.

    Their size can look ordinary, because the biases remain. The measure is the std across images over the
    RMS, in the body's last layers: 0.4 or more in trained networks, and an error below 0.03. The place given
    is the layer from which it stays below 0.1.
    """
    body = [(layer, layer.dependence) for layer in layers if layer.dependence is not None]
    signals = [(layer, dependence if layer.rms > _VANISHED else 0) for layer, dependence in body]
    fading = list(takewhile(lambda pair: pair[1] < _FADING, reversed(signals)))
    # One constant layer at the end of a residual branch leaves the shortcut working.
    last = max((dependence for _, dependence in signals[-3:]), default=1)
    if last < _COLLAPSED:
        first = fading[-1][0]
        yield Finding.error(
            "collapsed-activations",
            where=first.key,
            message=f"From {first.key} on, the features hardly depend on the image: at the end of the body "
            f"they vary by {last:.1%} of their size, where 40% or more is usual.",
            remedy=_COMPARE.format(checkpoint.arguments),
        )


def _overflow(layers: Sequence[Activity]) -> Iterator[Finding]:
    if first := next((layer for layer in layers if layer.peak > FLOAT16_MAX), None):
        yield Finding.warning(
            "float16-overflow",
            where=first.key,
            message=f"The output of {first.key} reaches {first.peak:.3g}, which is infinite in float16.",
            remedy="Run and train this network in float32 or bfloat16.",
        )
