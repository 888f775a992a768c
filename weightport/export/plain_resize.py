"""Antialiased resizing from plainer operators, for runtimes that reject `antialias`, as TensorRT does.

Along each axis in turn, an output is a weighted sum of the inputs near it, so the result is the same.
"""

from collections.abc import Callable

import numpy as np
import onnx
from onnx import helper

from weightport.export.graph import FLOAT, INT64, GraphBuilder, Value


def without_antialias(graph: onnx.GraphProto) -> None:
    """In place. Every such Resize that we write is of (N, C, H, W), to sizes that are given."""
    nodes: list[onnx.NodeProto] = []
    for number, node in enumerate(graph.node):
        attributes = {item.name: helper.get_attribute_value(item) for item in node.attribute}
        if node.op_type != "Resize" or not attributes.get("antialias"):
            nodes.append(node)
            continue
        builder = GraphBuilder(prefix=f"resize_{number}/")
        x, sizes = Value(builder, node.input[0]), Value(builder, node.input[3])
        for axis in (2, 3):
            x = _rows_resized(x, sizes.take(axis), *_KERNELS[attributes["mode"]])
            x = x.op("Transpose", perm=[0, 1, 3, 2])
        written = builder.finished("resize", {node.output[0]: (x, FLOAT, [])})
        nodes += written.node
        graph.initializer.extend(written.initializer)
    del graph.node[:]
    graph.node.extend(nodes)


def _rows_resized(x: Value, count: Value, kernel: Callable[[Value], Value], radius: float) -> Value:
    graph, rows = x.graph, x.op("Shape").take(2)
    scale = rows.cast(FLOAT) / count.cast(FLOAT)
    stretch = scale.op("Max", 1.0)  # of the kernel, which is what removes the aliasing
    centres = (graph.op("Range", 0, count, 1).cast(FLOAT).reshape(-1, 1) + 0.5) * scale
    taps = graph.op("Range", 0, (stretch * (2 * radius)).op("Ceil").cast(INT64) + 1, 1)
    places = (centres - stretch * radius).op("Floor").cast(INT64) + taps  # (count, taps)
    inside = places.op("Max", 0).op("Min", rows - 1)
    weights = kernel(((places.cast(FLOAT) + 0.5 - centres) / stretch).op("Abs"))
    weights *= inside.op("Equal", places).cast(FLOAT)
    weights /= weights.op("ReduceSum", [1])
    return (x.take(inside, axis=2) * weights.op("Unsqueeze", [2])).op("ReduceSum", [3], keepdims=0)


def _triangle(distance: Value) -> Value:
    return (distance.op("Neg") + 1.0).relu()


def _cubic(distance: Value) -> Value:
    """Keys' kernel with a = -0.5, as in Pillow."""
    near = (distance * 1.5 - 2.5) * distance * distance + 1.0
    far = ((distance * -0.5 + 2.5) * distance - 4.0) * distance + 2.0
    return distance.op("Less", 1.0).op(
        "Where", near, distance.op("Less", 2.0).op("Where", far, np.float32(0))
    )


_KERNELS = {b"linear": (_triangle, 1.0), b"cubic": (_cubic, 2.0)}
