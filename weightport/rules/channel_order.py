"""RGB or BGR, from the first layer's filters."""

import re
from collections.abc import Iterator, Mapping

import numpy as np

from weightport.model.checkpoint import Checkpoint
from weightport.model.findings import Finding, rule
from weightport.model.tensors import Tensor
from weightport.rules.measurement import Measurement, origin_of
from weightport.rules.untrained import Texture

# Energy of red over blue. docs/figures/verify.md lists the networks that these bounds come from.
_CONFIDENT_RATIO, _PROBABLE_RATIO = 1.22, 1.15
_FILTERS_FOR_CONFIDENCE = 32
_TRAINED_LIKENESS = 1.6
_UNIT = "energy of red over blue"
_OPTIMIZER = re.compile("optim|momentum|exp_avg|adam", re.IGNORECASE)  # its state has the shapes of weights
_DEAD = 1e-3  # of a typical filter's energy


def measure_channel_order(kernel: np.ndarray, key: str = "") -> Measurement:
    """kernel: (out, 3, height, width), of any architecture's first layer."""
    name = key or "the first layer"
    if kernel.shape[1] != 3 or min(kernel.shape[2:]) < 2:
        return Measurement.unknown(f"{name} is not a spatial filter on three channels")
    kernel = kernel.astype(np.float64)
    if not np.isfinite(kernel).all():
        return Measurement.unknown(f"{name} is not finite")
    energy = kernel.var(axis=(2, 3))
    total = energy.sum(axis=1)
    live = total > _DEAD * np.quantile(total, 0.75)
    texture = Texture.of(kernel[live]) if live.any() else None
    if texture is None or texture.is_noise or texture.likeness < _TRAINED_LIKENESS:
        return Measurement.unknown(f"{name} has too few trained filters")

    # Every filter gets one vote, so that neither folding a norm nor losing its statistics moves the result.
    first, _, last = np.maximum((energy[live] / total[live, None]).mean(axis=0), 1e-9)
    ratio = float(first / last)
    scores = {"RGB": ratio, "BGR": 1 / ratio}
    evidence = (
        f"the filters of {name} have {ratio:.2f} times as much energy in the first channel as in the last "
        "(networks trained on RGB: about 1.2 to 1.4; on BGR: under 0.85)"
    )
    order = max(scores, key=scores.__getitem__)
    if scores[order] < _PROBABLE_RATIO:
        return Measurement.unknown(evidence, scores, _UNIT)
    confident = scores[order] >= _CONFIDENT_RATIO and live.sum() >= _FILTERS_FOR_CONFIDENCE
    return Measurement(order, "confident" if confident else "probable", evidence, scores, _UNIT)


def first_kernel(tensors: Mapping[str, Tensor]) -> Tensor | None:
    """The convolution on three channels in an unknown architecture, as (out, 3, height, width)."""
    for path, tensor in tensors.items():
        if len(tensor.shape) != 4 or not tensor.is_float or _OPTIMIZER.search(path):
            continue
        first, second, third, fourth = tensor.shape
        if second == 3 and 2 <= third == fourth < first:
            return tensor
        if third == 3 and 2 <= first == second < fourth:
            return tensor.then(lambda values: values.transpose(3, 2, 0, 1), (fourth, 3, first, second))
    return None


@rule("channel-order")
def channel_order(checkpoint: Checkpoint, measured: Measurement, remedy: str) -> Iterator[Finding]:
    """The weights were trained on RGB and are given BGR, or the other way round.

    Nothing fails and activations keep their size, but ImageNet accuracy falls by about 12 points. It shows in
    the first layer: in networks trained on photos, the filters' red plane has more energy than the blue one.

    With nearly equal energies, as after training on grey images, the answer is "cannot tell". The measure is
    untested on networks trained from scratch on medical or other unusual images.
    """
    given = checkpoint.conventions.order
    if measured.verdict and measured.verdict != given:
        yield Finding.hedged(
            "channel-order",
            measured.severity,
            "The weights",
            f"expect {measured.verdict} input, but are given {given} ({origin_of(checkpoint, 'order')}).",
            where=checkpoint.key_of(checkpoint.first_conv),
            evidence=(measured.sentence,),
            remedy=remedy,
        )
