"""A deformable convolution from plainer operators, since ONNX's `DeformConv` is newer than our opset."""

from collections.abc import Sequence

import numpy as np

from weightport.detector.bodies.deformable import DeformableConv
from weightport.export.graph import FLOAT, Value
from weightport.model.families.deformable_resnet import SHIFTS

_TAPS = np.indices((3, 3), np.float32).reshape(2, 9).T[:, None, None]  # (9, 1, 1, 2): row and column


def deformable_conv(conv: DeformableConv, x: Value, tensors: Sequence[Value]) -> Value:
    """Samples the input at each of the nine taps, and weighs the samples with a 1x1 convolution."""
    graph, groups, channels = x.graph, conv.offset_groups, conv.weight.shape[1] * conv.groups
    outputs = conv.offsets(x)
    size, own_size = x.shape(2, 4), outputs.shape(2, 4)

    def shaped(value: Value, *leading: int) -> Value:
        return value.op("Reshape", graph.concat([leading, own_size]))

    # Each offset group is an image of its own: (N * groups, 9, H, W, 2).
    shifts = shaped(outputs.cut(1, stop=SHIFTS * groups), -1, 9, 2).op("Transpose", perm=[0, 1, 3, 4, 2])
    rows, columns = (graph.op("Range", 0, own_size.take(axis), 1).cast(FLOAT) for axis in (0, 1))
    cells = rows.reshape(-1, 1, 1) * [1.0, 0.0] + columns.reshape(1, -1, 1) * [0.0, 1.0]
    before: Value | float = float(conv.dilation)
    if conv.padding == "same" and conv.stride > 1:  # a cell on odd sides, and none on even ones
        before = size.op("Mod", 2).cast(FLOAT)
    places = shifts + (cells * float(conv.stride) + _TAPS * conv.dilation - before)
    grid = ((places * 2.0 + 1.0) / size.cast(FLOAT) - 1.0).take([1, 0], axis=4).reshape(0, 9, -1, 2)
    images = x.op("Reshape", graph.concat([[-1, channels // groups], size]))
    samples = images.op("GridSample", grid)  # (N * groups, channels / groups, 9, H * W)
    if conv.modulated:
        weights = outputs.cut(1, SHIFTS * groups).op("Sigmoid")
        samples *= shaped(weights, -1, 1, 9).reshape(0, 1, 9, -1)
    kernel, *bias = tensors
    return shaped(samples, -1, 9 * channels).op("Conv", kernel.reshape(0, -1, 1, 1), *bias, group=conv.groups)
