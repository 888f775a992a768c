"""A graph with its layers in float16. Pixels, scores and box arithmetic stay in float32.

As under torch's autocast, the layers take float16, and a few cheap operators follow whatever they are given.
onnxruntime's own converter rounds every value between two operators, even two that it is told to leave alone.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

from weightport.export.runtime import Session, all_nodes

LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
# For each operator that follows, how many of its first inputs are values; None for all.
_FOLLOWERS = dict.fromkeys(("Add", "Mul", "Concat", "Clip", "BatchNormalization"), None) | dict.fromkeys(
    (
        "Relu",
        "HardSigmoid",
        "HardSwish",
        "MaxPool",
        "AveragePool",
        "Resize",
        "Reshape",
        "Transpose",
        "Flatten",
    ),
    1,
)
_LARGEST = 65504 / 4  # float16's, with room for images that were not tried
_HALF = "/float16"


def to_float16(model: onnx.ModelProto, images: Iterable[Tensor]) -> int:
    """In place. Returns how many layers stay in float32, because their values on `images` are too large."""
    graph = model.graph
    constants = {
        t.name: numpy_helper.to_array(t) for t in graph.initializer if t.data_type == TensorProto.FLOAT
    }
    candidates = list(_in_float16(graph, constants, ()))
    touched = {name for node in candidates for name in (*_values_of(node), node.output[0])}
    peaks = _peaks(model, sorted(touched - constants.keys()), images)
    peaks |= {name: float(np.abs(constants[name]).max(initial=0)) for name in touched & constants.keys()}
    too_large = {name for name, peak in peaks.items() if not peak <= _LARGEST}
    chosen = {node.output[0] for node in _in_float16(graph, constants, too_large)}
    left = sum(node.op_type in LAYERS and node.output[0] not in chosen for node in candidates)

    # Each value keeps its name in float32, and has a twin in float16. What nothing reads is then removed.
    nodes, has_twin = [], set()
    for node in graph.node:
        if (output := node.output[0]) not in chosen:
            nodes.append(node)
            continue
        for place, name in enumerate(_values_of(node)):
            if name in constants and name not in has_twin:
                graph.initializer.append(
                    numpy_helper.from_array(constants[name].astype(np.float16), name + _HALF)
                )
            elif name and name not in has_twin:
                nodes.append(helper.make_node("Cast", [name], [name + _HALF], to=TensorProto.FLOAT16))
            node.input[place] = name and name + _HALF
            has_twin.add(name)
        node.output[0] = output + _HALF
        has_twin.add(output)
        nodes += [node, helper.make_node("Cast", [output + _HALF], [output], to=TensorProto.FLOAT)]
    for node in nodes:
        if node.op_type == "Shape" and node.input[0] in chosen:
            node.input[0] += _HALF
    del graph.node[:]
    graph.node.extend(nodes)
    _remove_unread(graph)
    return left


def _values_of(node: onnx.NodeProto) -> list[str]:
    return list(node.input[: _FOLLOWERS.get(node.op_type)])


def _in_float16(
    graph: onnx.GraphProto, constants: Mapping[str, np.ndarray], too_large: Collection[str]
) -> Iterator[onnx.NodeProto]:
    made = set()
    for node in graph.node:
        given = [name for name in _values_of(node) if name and name not in constants]
        follows = node.op_type in _FOLLOWERS and given and all(name in made for name in given)
        fits = not any(name in too_large for name in (*node.input, *node.output))
        if (node.op_type in LAYERS or follows) and fits:
            made.add(node.output[0])
            yield node


def _peaks(model: onnx.ModelProto, names: list[str], images: Iterable[Tensor]) -> dict[str, float]:
    """The largest magnitude of each value. A CPU may run float16 in float32, and so hide an overflow."""
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    del probe.graph.output[:]
    for name in names:
        probe.graph.node.append(helper.make_node("Abs", [name], [f"{name}/abs"]))
        probe.graph.node.append(helper.make_node("ReduceMax", [f"{name}/abs"], [f"{name}/peak"], keepdims=0))
        probe.graph.output.append(helper.make_tensor_value_info(f"{name}/peak", TensorProto.FLOAT, []))
    session = Session(probe.SerializeToString())
    peaks = np.max([[float(peak) for peak in session(image).values()] for image in images], axis=0)
    return dict(zip(names, peaks.tolist(), strict=True))


def _remove_unread(graph: onnx.GraphProto) -> None:
    read = {name for node in all_nodes(graph) for name in node.input} | {value.name for value in graph.output}
    for items, name_of in ((graph.node, lambda n: n.output), (graph.initializer, lambda t: [t.name])):
        for number in reversed(range(len(items))):
            if read.isdisjoint(name_of(items[number])):
                del items[number]
