"""Fold and unfold batch norm statistics, change eps, and move biases into norms. All are exact."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import Unrepresentable
from weightport.model.modules import (
    Affine,
    BatchNorm,
    ChannelNorm,
    Conv,
    GroupNorm,
    Module,
    Norm,
    output_width,
)
from weightport.passes.arithmetic import computed, filled


def fold_statistics(checkpoint: Checkpoint) -> Checkpoint:
    """Each batch norm becomes the scale and shift that it computes."""
    eps = checkpoint.conventions.norm_eps
    return checkpoint.with_modules({name: _folded(norm, eps) for name, norm in checkpoint.batch_norms()})


def _folded(norm: BatchNorm, eps: float) -> Affine:
    def scale() -> np.ndarray:
        variance = norm.var.float64()
        # The placeholder that `unfold_affines` wrote means exactly 1, whatever float32 rounded it to.
        return norm.weight.float64() / np.sqrt(np.where(variance == np.float32(1 - eps), 1, variance + eps))

    return Affine(
        computed(norm.weight, scale),
        computed(norm.bias, lambda: norm.bias.float64() - norm.mean.float64() * scale()),
    )


def unfold_affines(checkpoint: Checkpoint) -> Checkpoint:
    """Each scale and shift becomes a batch norm whose statistics do nothing."""
    variance = 1 - checkpoint.conventions.norm_eps
    return checkpoint.with_modules(
        {
            name: BatchNorm(
                m.weight, m.bias, filled(m.bias, 0, m.bias.size), filled(m.weight, variance, m.bias.size)
            )
            for name, m in checkpoint.modules.items()
            if isinstance(m, Affine)
        }
    )


def change_eps(checkpoint: Checkpoint, eps: float) -> Checkpoint:
    """Rescale each batch norm's weight. Shifting every variance instead could make one negative."""
    old = checkpoint.conventions.norm_eps

    def rescaled(norm: BatchNorm) -> BatchNorm:
        def variance() -> np.ndarray:
            # Exporters subtract eps from the variance, and a smaller eps would not make up for that.
            stored = norm.var.float64()
            return stored + (stored < 0) * max(old - eps, 0)

        def weight() -> np.ndarray:
            return norm.weight.float64() * np.sqrt((variance() + eps) / (norm.var.float64() + old))

        return replace(norm, weight=computed(norm.weight, weight), var=computed(norm.var, variance))

    changed = checkpoint.with_modules({name: rescaled(norm) for name, norm in checkpoint.batch_norms()})
    return replace(changed, conventions=checkpoint.conventions.updated({"norm_eps": eps}))


def shifted(norm: Norm, offset: Callable[[], np.ndarray], eps: float) -> Norm:
    """The norm that gives, on x, what this one gives on x + offset (one number per channel)."""
    if isinstance(norm, GroupNorm | ChannelNorm):
        raise Unrepresentable(
            f"it has no bias before the {type(norm).__name__} {norm.weight.key}, which cannot absorb one"
        )
    # Placeholder statistics stay as they are: changed, they would pass for measured ones.
    if isinstance(norm, BatchNorm) and not norm.has_placeholder_statistics:
        return replace(norm, mean=computed(norm.mean, lambda: norm.mean.float64() - offset()))
    scale = _folded(norm, eps).weight if isinstance(norm, BatchNorm) else norm.weight
    return replace(norm, bias=computed(norm.bias, lambda: norm.bias.float64() + scale.float64() * offset()))


def place_biases(checkpoint: Checkpoint, wants_bias: Callable[[str], bool]) -> tuple[Checkpoint, int]:
    """Give each convolution that is followed by a norm a bias or none, and count those that changed."""
    changed: dict[str, Module] = {}
    count = 0
    for name, conv in checkpoint.modules.items():
        norm = checkpoint.modules.get(f"{name}.norm")
        if not isinstance(conv, Conv) or not isinstance(norm, Norm) or wants_bias(name) == bool(conv.bias):
            continue
        count += 1
        if conv.bias is None:
            changed[name] = Conv(conv.weight, filled(conv.weight, 0, output_width(conv)))
            continue
        changed[name] = Conv(conv.weight)
        if conv.bias.float64().any():
            changed[f"{name}.norm"] = shifted(norm, conv.bias.float64, checkpoint.conventions.norm_eps)
    return checkpoint.with_modules(changed), count
