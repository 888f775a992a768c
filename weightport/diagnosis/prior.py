"""The bias that keeps a one-stage head's scores low on the background."""

import math
from collections.abc import Iterator, Sequence

from weightport.model.activity import Activity
from weightport.model.checkpoint import Checkpoint
from weightport.model.findings import Finding, rule

_LOST = -1  # the mean bias. Every framework starts it at -4.6, and training hardly raises it.
_FLOODED = math.log(0.05 / 0.95)  # the logit of the usual cut-off


@rule("lost-prior")
def lost_prior(checkpoint: Checkpoint, layers: Sequence[Activity]) -> Iterator[Finding]:
    """The class scores of a one-stage head have lost their prior bias.

    Such a head starts with a bias of -4.6, so that every anchor scores 0.01. Without it the background scores
    high: a trained detector returns boxes everywhere, and a new one starts with a class loss in the hundreds.
    The usual cause is a last layer that was replaced by a plain convolution, or a bias that a script left
    at zero. A head that was trained without the prior, and has learnt low scores all the same, is not
    reported.
    """
    for layer in layers:
        slot = checkpoint.architecture.slots.get(layer.name)
        if not slot or slot.rows != "class" or slot.first_bias >= 0:
            continue
        bias = checkpoint.modules[slot.name].bias
        if bias is None or (mean := float(bias.float64().mean())) <= _LOST:
            continue
        if layer.mean > _FLOODED or not bias.float64().any():
            typical = 1 / (1 + math.exp(-min(max(layer.mean, -50), 50)))
            yield Finding.error(
                "lost-prior",
                where=bias.key,
                message=f"{bias.key} has a mean of {mean:.2f}, where such heads have about "
                f"{slot.first_bias:.1f}: the prior that keeps the background's scores low is lost.",
                evidence=(f"A typical place in the image scores {typical:.2g}; 0.01 or less is usual.",),
                remedy="Convert again from the source. If the layer is new and yet to be trained, fill its "
                f"bias with {slot.first_bias:.3f}.",
            )
