"""A network's layers and body as ONNX operators. Strides and widths are read from the built modules."""

from typing import Any

import numpy as np
from torch import nn

from weightport.detector.backbone import VGG_SIDE, Backbone
from weightport.detector.bodies import Block, PreActivationBlock, VggStage
from weightport.detector.layers import BatchNorm, Conv, Deconv, GroupNorm, Stack, margins
from weightport.export.graph import FLOAT, Value


class Layers:
    """Weights keep their canonical names in the file."""

    def __init__(self, network: Backbone) -> None:
        self.network = network
        self._names = {module: name for name, module in network.named_modules()}

    def normalised(self, image: Value) -> Value:
        convention = self.network.conventions.input
        if convention.order == "BGR":
            image = image.take([2, 1, 0], axis=1)
        mean, std = np.array([convention.pixel_mean, convention.pixel_std], np.float32).reshape(2, 1, 3, 1, 1)
        return (image - mean) / std

    def stages(self, x: Value) -> dict[str, Value]:
        network = self.network
        if network.stem is not None:
            window = _window(network.conventions.padding, 3, 2)
            x = self.normed(network.stem, x).relu().op("MaxPool", **window)
        outputs = {}
        for name in network.stage_names:
            x = outputs[name] = self.stage(network.get_submodule(name), x)
        return outputs

    def stage(self, stage: Any, x: Value) -> Value:
        if isinstance(stage, VggStage) and stage.pools_first:
            x = _halved(x)
        for part in stage:
            x = self._block(part, x) if isinstance(part, Block) else self.normed(part, x).relu()
        return x

    def logits(self, last_stage: Value) -> Value:
        network = self.network
        assert network.classifier is not None
        if network.top is None:
            return self.linear(network.classifier, self.closed(last_stage).op("GlobalAveragePool"))
        return self.linear(network.classifier, self.stack(network.top, _averaged_to(_halved(last_stage))))

    def closed(self, x: Value) -> Value:
        final = self.network.final
        return x if final is None else self.norm(final["norm"], x).relu()

    def stack(self, stack: Stack, x: Value) -> Value:
        for conv in stack.convs:
            if stack.relu_first and conv.norm:
                x = self.norm(conv.norm, self.conv(conv, x).relu())
            else:
                x = self.normed(conv, x).relu()
        for fc in stack.fcs:
            x = self.linear(fc, x).relu()
        return x

    def conv(self, conv: Conv, x: Value, groups: int = 1) -> Value:
        kernel = conv.weight.shape[2]
        if conv.padding == "leading" and kernel == 1 and conv.stride > 1:  # ONNX has no negative margins
            x = x.cut(2, stop=-1).cut(3, stop=-1)
        window = _window(conv.padding, kernel, conv.stride)
        return x.op("Conv", *self._tensors(conv, x), group=groups, **window)

    def normed(self, conv: Any, x: Value, groups: int = 1) -> Value:
        x = self.conv(conv, x, groups)
        return x if conv.norm is None else self.norm(conv.norm, x)

    def deconv(self, deconv: Deconv, x: Value) -> Value:
        margin = deconv.weight.shape[2] // 2 - 1
        return x.op("ConvTranspose", *self._tensors(deconv, x), strides=[2, 2], pads=[margin] * 4)

    def linear(self, linear: nn.Module, x: Value) -> Value:
        return x.op("Flatten").op("Gemm", *self._tensors(linear, x), transB=1)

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

    def _block(self, block: Block, x: Value) -> Value:
        is_preact = isinstance(block, PreActivationBlock)
        if is_preact:
            y = source = self._activated(block.convs[0], x)
        else:
            y = source = x
        y = self.normed(block.convs[0], y)
        for before, conv in zip(block.convs, block.convs[1:], strict=False):
            y = self.normed(conv, self._activated(conv, y), len(before.weight) // conv.weight.shape[1])
        y += self.normed(block.shortcut, source) if block.shortcut else x
        return y if is_preact else y.relu()

    def _activated(self, conv: Conv, x: Value) -> Value:
        return (self.norm(conv.prenorm, x) if conv.prenorm else x).relu()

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


def _halved(x: Value) -> Value:
    return x.op("MaxPool", kernel_shape=[2, 2], strides=[2, 2])


def _averaged_to(x: Value) -> Value:
    """Adaptive average pooling, which ONNX lacks, as a matrix product along each axis."""
    graph, bins = x.graph, np.arange(VGG_SIDE)[None]
    for _ in range(2):
        length = x.shape(3, 4).take(0)
        cells = graph.op("Range", 0, length, 1).reshape(-1, 1) * VGG_SIDE
        overlaps = (
            (cells + VGG_SIDE).op("Greater", length * bins).op("And", cells.op("Less", length * (bins + 1)))
        )
        weights = overlaps.cast(FLOAT)
        x = x.op("MatMul", weights / weights.op("ReduceSum", [0])).op("Transpose", perm=[0, 1, 3, 2])
    return x
