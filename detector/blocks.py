"""Drop path (stochastic depth) and activation checkpointing, for a body's blocks."""

from collections.abc import Iterable
from functools import partial

from torch.utils.checkpoint import checkpoint

from weightport.detector.backbone import Backbone
from weightport.detector.bodies.groups import Residual
from weightport.detector.bodies.timm_body import TimmModel


def set_drop_path(network: Backbone, rate: float) -> None:
    """The chance rises evenly with depth, to `rate` at the last block."""
    if not rate:
        return
    part = network.body_part
    if isinstance(part, TimmModel):
        part.set_drop_path(rate)
        return
    blocks = [m for layer in part.layers.values() for m in layer.modules() if isinstance(m, Residual)]
    for number, block in enumerate(blocks):
        block.drop_prob = rate * number / max(len(blocks) - 1, 1)


def recompute(network: Backbone, blocks: Iterable[str]) -> None:
    """From now on these blocks keep only their input for the backward pass. The gradients stay the same."""
    if isinstance(network.body_part, TimmModel):
        network.body_part.model.set_grad_checkpointing()
        return
    for block in map(network.get_submodule, blocks):
        block.forward = partial(checkpoint, block.forward, use_reentrant=False)
