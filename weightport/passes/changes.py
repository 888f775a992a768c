"""`Change`, which an adaptation returns, and helpers that add, replace and drop modules."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from weightport.model.checkpoint import Checkpoint
from weightport.model.modules import LayerNorm, Module
from weightport.passes.arithmetic import filled


class Change(NamedTuple):
    """`exact`: the network computes what it did."""

    checkpoint: Checkpoint
    name: str
    detail: str
    exact: bool = True


def changed(
    checkpoint: Checkpoint, modules: Mapping[str, Module], dropped: Collection[str] = ()
) -> Checkpoint:
    """With `modules` added or replaced, and without those named in `dropped`."""
    kept = {name: module for name, module in checkpoint.modules.items() if name not in dropped}
    return replace(checkpoint, modules={**kept, **modules})


def plain_norm(checkpoint: Checkpoint, width: int) -> LayerNorm:
    """With scale 1 and shift 0, which still normalises."""
    like = replace(checkpoint.modules[checkpoint.first_conv].weight, key="")
    return LayerNorm(filled(like, 1, width), filled(like, 0, width))
