"""A network's layers as ONNX operators.

A body or neck that is made of `detector.layers` needs no code here: its own is run on a graph's values.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from torch import nn

from weightport.detector import layers
from weightport.detector.backbone import Backbone
from weightport.detector.bodies.deformable import DeformableConv
from weightport.detector.layers import BatchNorm, Conv, Deconv, GroupNorm, Pool, margins
from weightport.export.deformable import deformable_conv
from weightport.export.graph import FLOAT, Value
from weightport.model import modules


class Layers:
    """Weights keep their canonical names in the file."""

    def __init__(self, network: Backbone) -> None:
        self.network = network
        self._names = {module: name for name, module in network.named_modules()}

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Inside, each of the network's layers adds its operators to a graph, and computes nothing."""
        writers: dict[type, Callable[[Any, Value], Value]] = {
            Conv: self.conv,
            DeformableConv: lambda conv, x: deformable_conv(conv, x, self._tensors(conv, x)),
            Deconv: self.deconv,
            layers.Linear: self.linear,
            **dict.fromkeys((BatchNorm, GroupNorm, layers.Affine), self.norm),
            **dict.fromkeys((layers.ChannelNorm, layers.ChannelLayerNorm), self.channel_norm),
            nn.GELU: lambda _, x: x * ((x * 0.5**0.5).op("Erf") + 1.0) * 0.5,
            layers.Parameter: lambda parameter, x: self._tensors(parameter, x)[0],
            Pool: _pooled,
            nn.Upsample: lambda _, x: x.op("Resize", None, [1.0, 1.0, 2.0, 2.0], mode="nearest"),
            nn.AdaptiveAvgPool2d: _averaged_to,
        }
        leaves = [module for module in self._names if type(module) in writers]
        for module in leaves:
            module.forward = partial(writers[type(module)], module)
        try:
            yield
        finally:
            for module in leaves:
                del module.forward

    def scaled(self, image: Value) -> Value:
        """From the values of an image's file to 0-255, as `images.scaled` does it."""
        black, white = self.network.conventions.intensity_range
        if black == white:
            return image
        pixels = (image - np.float32(black)) * np.float32(255 / (white - black))
        return (
            pixels.op("IsNaN").op("Where", np.float32(0), pixels).op("Clip", np.float32(0), np.float32(255))
        )

    def normalised(self, image: Value) -> Value:
        convention = self.network.conventions.input
        if convention.order == "BGR":
            image = image.take([2, 1, 0], axis=1)
        mean, std = np.array([convention.pixel_mean, convention.pixel_std], np.float32).reshape(
            2, 1, -1, 1, 1
        )
        return (image - mean) / std

    def conv(self, conv: Conv, x: Value) -> Value:
        kernel = conv.weight.shape[2]
        if conv.padding == "leading" and kernel == 1 and conv.stride > 1:  # ONNX has no negative margins
            x = x.cut(2, stop=-1).cut(3, stop=-1)
        window = _window(conv.padding, kernel, conv.stride)
        if conv.dilation > 1:
            window |= {"dilations": [conv.dilation] * 2, "pads": [kernel // 2 * conv.dilation] * 4}
        return x.op("Conv", *self._tensors(conv, x), group=conv.groups, **window)

    def deconv(self, deconv: Deconv, x: Value) -> Value:
        margin = deconv.weight.shape[2] // 2 - 1
        return x.op("ConvTranspose", *self._tensors(deconv, x), strides=[2, 2], pads=[margin] * 4)

    def linear(self, linear: nn.Module, x: Value) -> Value:
        return x.flatten(1).op("Gemm", *self._tensors(linear, x), transB=1)

    def norm(self, norm: nn.Module, x: Value) -> Value:
        if isinstance(norm, BatchNorm):
            return x.op("BatchNormalization", *self._tensors(norm, x), epsilon=float(norm.eps))
        if isinstance(norm, GroupNorm):
            ones, zeros = [1.0] * norm.groups, [0.0] * norm.groups
            groups = x.reshape(0, norm.groups, -1)
            groups = groups.op("InstanceNormalization", ones, zeros, epsilon=float(norm.eps))
            x = groups.op("Reshape", x.shape(0, 4))
        scale, shift = self._tensors(norm, x, (-1, 1, 1))
        return x * scale + shift

    def channel_norm(self, norm: nn.Module, x: Value) -> Value:
        cells = x.op("Transpose", perm=[0, 2, 3, 1])
        cells = cells.op("LayerNormalization", *self._tensors(norm, x), epsilon=modules.ChannelNorm.EPS)
        return cells.op("Transpose", perm=[0, 3, 1, 2])

    def _tensors(self, module: nn.Module, x: Value, shape: tuple[int, ...] | None = None) -> list[Value]:
        """Weight, bias, mean and variance, as far as the module has them."""
        held = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
        return [
            x.graph.constant(
                tensor.detach().numpy().reshape(shape or tensor.shape), f"{self._names[module]}.{field}"
            )
            for field, tensor in held
        ]


def _window(padding: str, kernel: int, stride: int) -> dict[str, Any]:
    window: dict[str, Any] = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2}
    if padding.startswith("same") and stride > 1 and kernel > 1:
        return window | {"auto_pad": "SAME_UPPER"}
    before, after = margins(padding, stride, kernel, stride)
    return window | {"pads": [before, before, max(after, 0), max(after, 0)]}


def _pooled(pool: Pool, x: Value) -> Value:
    if pool.side == 1:
        return x.cut(2, step=2).cut(3, step=2)
    rounds = {"kernel_shape": [pool.side] * 2, "strides": [2, 2], "ceil_mode": int(pool.padding == "up")}
    window = rounds if pool.padding in ("down", "up") else _window(pool.padding, pool.side, 2)
    return x.op("AveragePool" if pool.averages else "MaxPool", **window)


def _averaged_to(pool: Any, x: Value) -> Value:
    """Adaptive average pooling, which ONNX lacks, as a matrix product along each axis."""
    graph, side, bins = x.graph, pool.output_size, np.arange(pool.output_size)[None]
    for _ in range(2):
        length = x.shape(3, 4).take(0)
        cells = graph.op("Range", 0, length, 1).reshape(-1, 1) * side
        overlaps = (
            (cells + side).op("Greater", length * bins).op("And", cells.op("Less", length * (bins + 1)))
        )
        weights = overlaps.cast(FLOAT)
        x = x.op("MatMul", weights / weights.op("ReduceSum", [0])).op("Transpose", perm=[0, 1, 3, 2])
    return x
