"""The kinds of layer that a checkpoint can hold, in canonical axis order. Tables call each by its `kind`."""

from dataclasses import dataclass, fields
from typing import ClassVar

import numpy as np

from weightport.model.tensors import Tensor


@dataclass(frozen=True)
class Conv:
    """weight: (out, in / groups, height, width)."""

    kind: ClassVar = "conv"
    weight: Tensor
    bias: Tensor | None = None


@dataclass(frozen=True)
class Deconv:
    """A transposed convolution. weight: (in, out, height, width)."""

    kind: ClassVar = "deconv"
    weight: Tensor
    bias: Tensor | None = None


@dataclass(frozen=True)
class Linear:
    """weight: (out, in). A feature map is flattened in channel, row, column order."""

    kind: ClassVar = "linear"
    weight: Tensor
    bias: Tensor | None = None


@dataclass(frozen=True)
class BatchNorm:
    """(x - mean) / sqrt(var + eps) * weight + bias, with the eps of the checkpoint's conventions."""

    kind: ClassVar = "batchnorm"
    weight: Tensor
    bias: Tensor
    mean: Tensor
    var: Tensor

    @property
    def has_placeholder_statistics(self) -> bool:
        """Mean 0 and variance about 1 throughout: folded, reset or never trained, but not measured."""
        return not self.mean.float64().any() and bool(np.all(np.abs(self.var.float64() - 1) < 2e-3))


@dataclass(frozen=True)
class Affine:
    """x * weight + bias per channel: a batch norm with its statistics folded in.

    Attributes:
        statistics_missing: the layout stores a mean and a variance here, and the file has none.
    """

    kind: ClassVar = "affine"
    weight: Tensor
    bias: Tensor
    statistics_missing: bool = False


@dataclass(frozen=True)
class GroupNorm:
    """Its group count and eps are in the checkpoint's conventions."""

    kind: ClassVar = "groupnorm"
    weight: Tensor
    bias: Tensor


@dataclass(frozen=True)
class ChannelNorm:
    """A layer norm across the channels of each cell, after a convolution: Detectron2's "LN"."""

    kind: ClassVar = "channelnorm"
    EPS: ClassVar = 1e-6  # Detectron2 has no setting for it

    weight: Tensor
    bias: Tensor


@dataclass(frozen=True)
class LayerNorm:
    """A layer of its own, across the last axis, with the `layer_norm_eps` of the conventions."""

    kind: ClassVar = "layernorm"

    weight: Tensor
    bias: Tensor | None = None


@dataclass(frozen=True)
class Parameter:
    """A tensor that belongs to no layer, such as a class token or a layer scale."""

    kind: ClassVar = "parameter"
    weight: Tensor
    bias: None = None


Layer = Conv | Deconv | Linear
Norm = BatchNorm | Affine | GroupNorm | ChannelNorm  # those that may follow any convolution
Module = Layer | Norm | LayerNorm | Parameter
# The module that fills a slot of each kind, other than a norm's.
BY_KIND: dict[str, type] = {module.kind: module for module in (Conv, Deconv, Linear, LayerNorm, Parameter)}


def tensors_of(module: Module) -> dict[str, Tensor]:
    """The module's tensors by field name: weight, bias, mean, var."""
    values = {field.name: getattr(module, field.name) for field in fields(module)}
    return {name: value for name, value in values.items() if isinstance(value, Tensor)}


def output_width(module: Module) -> int:
    return module.weight.shape[1 if isinstance(module, Deconv) else 0]
