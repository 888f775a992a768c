"""A graph with its layers in 8-bit integers, by onnxruntime's static quantisation."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization.quant_utils import add_pre_process_metadata
from torch import Tensor

_LAYERS = ("Conv", "Gemm", "MatMul")
# Between two such layers these stay in integers too, which saves converting the maps there and back.
_FOLLOWERS = ("Relu", "Clip", "Add", "MaxPool", "Resize")
_STEPS = 64  # on each side of zero, in onnxruntime's reduced range


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, images: Iterable[Tensor]) -> None:
        self._images = iter(images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        image = next(self._images, None)
        return None if image is None else {"image": image.contiguous().numpy()}


def to_int8(model: onnx.ModelProto, images: Iterable[Tensor]) -> onnx.ModelProto:
    """Each value's range is the one that it has on `images`."""
    for number, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}_{number}"
    chosen = _in_integers(model.graph)
    _round_weights(model.graph, chosen)
    add_pre_process_metadata(model)
    with TemporaryDirectory() as folder:
        onnx.save(model, source := Path(folder, "float32.onnx"))
        quantization.quantize_static(
            source,
            result := Path(folder, "int8.onnx"),
            _Reader(images),
            quant_format=quantization.QuantFormat.QDQ,
            op_types_to_quantize=sorted({node.op_type for node in chosen}),
            nodes_to_quantize=[node.name for node in chosen],
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            per_channel=True,
            reduce_range=True,  # with all 8 bits in the weights, sums saturate on x86 processors without VNNI
        )
        return onnx.load(result)


def _in_integers(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The layers that give features. Those that give scores and boxes are small, and need their precision."""
    constants = {tensor.name for tensor in graph.initializer}
    features: set[str] = set()
    for node in reversed(graph.node):
        if node.op_type in (*_LAYERS, "ConvTranspose", "GridSample", "RoiAlign", "MaxRoiPool"):
            features.update(node.input[: 2 if node.op_type == "MatMul" else 1])
        elif node.op_type != "Shape" and not features.isdisjoint(node.output):
            features.update(node.input)
    chosen, made = [], set[str]()
    for node in graph.node:
        given = node.input[: 2 if node.op_type == "Add" else 1]
        is_layer = node.op_type in _LAYERS and node.input[1] in constants
        if node.output[0] in features and (
            is_layer or (node.op_type in _FOLLOWERS and made.issuperset(given))
        ):
            chosen.append(node)
            made.add(node.output[0])
    return chosen


def _round_weights(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> None:
    """To the steps that onnxruntime will choose, so that its own rounding changes nothing more."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    sides = (a.i for node in graph.node for a in node.attribute if a.name == "output_height")
    region = next(sides, 1) ** 2  # the cells of each channel that the box head is given
    for name, node in {node.input[1]: node for node in nodes if node.op_type in _LAYERS}.items():
        weight = numpy_helper.to_array(tensors[name])
        is_by_row = node.op_type == "Conv" or any(a.name == "transB" and a.i for a in node.attribute)
        if not is_by_row and weight.ndim != 2:
            continue
        rows = weight.reshape(len(weight), -1) if is_by_row else weight.T
        cells = weight[0, 0].size if node.op_type == "Conv" else region
        rows = balanced_rounding(rows, cells if cells > 1 and rows.shape[1] % cells == 0 else rows.shape[1])
        tensors[name].CopyFrom(
            numpy_helper.from_array(rows.reshape(weight.shape) if is_by_row else rows.T, name)
        )


def balanced_rounding(rows: np.ndarray, group: int) -> np.ndarray:
    """(outputs, inputs) on each row's own steps, each `group` of weights keeping its sum to half a step.

    Neighbouring cells of a map are alike, so the errors of a kernel's weights add up. Rounding the most
    doubtful of them the other way makes them cancel.
    """
    step = np.abs(rows).max(1, keepdims=True).clip(min=1e-30) / np.float32(_STEPS)
    exact = (rows / step).reshape(len(rows), -1, group)
    errors = exact - (nearest := exact.round())
    owed = errors.sum(2, keepdims=True).round()
    order, moves = np.argsort(-errors * np.sign(owed), axis=2), np.zeros_like(nearest)
    np.put_along_axis(moves, order, np.sign(owed) * (np.arange(group) < np.abs(owed)), axis=2)
    return (nearest + moves).reshape(rows.shape) * step
