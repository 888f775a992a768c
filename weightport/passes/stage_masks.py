"""Read and write MMDetection's cascades, which have a mask head in each stage where others have one."""

from dataclasses import replace

import numpy as np

from weightport.model.checkpoint import Checkpoint
from weightport.model.families.cascade import Cascade, stage_names
from weightport.model.modules import Module, tensors_of


def keep_last(checkpoint: Checkpoint) -> Checkpoint:
    """With the last mask head alone, if the others are copies of it or the user has asked for that."""
    heads = [_under(checkpoint, name) for name in _stage_heads(checkpoint)]
    if not heads or not heads[-1]:
        return checkpoint
    if checkpoint.conventions.stage_masks == "mean" and not all(_are_equal(heads[-1], h) for h in heads[:-1]):
        return checkpoint
    rest = {name: module for name, module in checkpoint.modules.items() if not name.startswith("mask.")}
    return replace(checkpoint, modules=rest | {f"mask.{name}": module for name, module in heads[-1].items()})


def copy_to_stages(checkpoint: Checkpoint) -> Checkpoint:
    names = _stage_heads(checkpoint)
    if not names or "mask.logits" not in checkpoint.modules:
        return checkpoint
    copies = {f"{name}.{layer}": m for name in names for layer, m in _under(checkpoint, "mask").items()}
    return checkpoint.without("mask").with_modules(copies)


def _stage_heads(checkpoint: Checkpoint) -> tuple[str, ...]:
    head = checkpoint.architecture.head
    return stage_names("mask", head.stages) if isinstance(head, Cascade) else ()


def _under(checkpoint: Checkpoint, head: str) -> dict[str, Module]:
    modules = checkpoint.modules.items()
    return {name.removeprefix(f"{head}."): m for name, m in modules if name.startswith(f"{head}.")}


def _are_equal(*heads: dict[str, Module]) -> bool:
    """The last tensor is the smallest, and mostly settles it."""
    first, second = (
        {
            (name, field): tensor
            for name, module in head.items()
            for field, tensor in tensors_of(module).items()
        }
        for head in heads
    )
    return first.keys() == second.keys() and all(
        np.array_equal(first[key].load(), second[key].load()) for key in reversed(first)
    )
