"""A thin way to write an ONNX graph as arithmetic."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, compose, helper, numpy_helper

FLOAT, DOUBLE, INT64, BOOL = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT64, TensorProto.BOOL
Shape = Sequence[int | str]  # a name is a dynamic axis
OPSET = 18  # the first with antialiased resizing
_END = 2**62


@dataclass(frozen=True)
class Value:
    """A tensor in a graph. Beside it, a Python float is float32 and a Python int is int64."""

    graph: "GraphBuilder"
    name: str

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Value":
        return self.graph.op(kind, self, *others, **attributes)

    def __add__(self, other: Any) -> "Value":
        return self.op("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.op("Sub", other)

    def __mul__(self, other: Any) -> "Value":
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.op("Div", other)

    def relu(self) -> "Value":
        return self.op("Relu")

    # As torch spells them, so that a body's own code can run on values.
    relu_, add_ = relu, __add__

    def flatten(self, start: int) -> "Value":
        return self.op("Flatten", axis=start)

    def mean(self, axes: tuple[int, int]) -> "Value":
        """Over the whole map, which is all that a network here asks for."""
        assert axes == (2, 3)
        return self.op("GlobalAveragePool")

    def cast(self, dtype: int) -> "Value":
        return self.op("Cast", to=dtype)

    def reshape(self, *shape: int) -> "Value":
        """0 keeps an axis, and -1 takes the rest."""
        return self.op("Reshape", shape)

    def take(self, rows: Any, axis: int = 0) -> "Value":
        return self.op("Gather", rows, axis=axis)

    def cut(self, axis: int, start: int = 0, stop: int = _END, step: int = 1) -> "Value":
        return self.op("Slice", [start], [stop], [axis], [step])

    def shape(self, start: int, stop: int) -> "Value":
        return self.op("Shape", start=start, end=stop)


class GraphBuilder:
    def __init__(self, outer: "GraphBuilder | None" = None, prefix: str = "") -> None:
        """`prefix` keeps its names apart from those of a finished graph that it will be added to."""
        self._prefix = prefix
        self._numbers: Iterator[int] = outer._numbers if outer else count()
        self._nodes: list[NodeProto] = []
        self._inputs: list[ValueInfoProto] = []
        self._constants: dict[str, TensorProto] = {}

    def input(self, name: str, dtype: int, shape: Shape) -> Value:
        self._inputs.append(helper.make_tensor_value_info(name, dtype, shape))
        return Value(self, name)

    def constant(self, values: Any, name: str = "") -> Value:
        """A named constant is stored once, however often it is asked for."""
        name = name or f"{self._prefix}constant_{next(self._numbers)}"
        if name not in self._constants:
            array = np.asarray(values)
            if array.dtype == np.float64 and not isinstance(values, np.ndarray):
                array = array.astype(np.float32)
            self._constants[name] = numpy_helper.from_array(array, name)
        return Value(self, name)

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Value:
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def ops(self, kind: str, outputs: int, *inputs: Any, **attributes: Any) -> list[Value]:
        """An operator with several outputs. An input of None is one that is left out."""
        given = ["" if v is None else (v if isinstance(v, Value) else self.constant(v)).name for v in inputs]
        names = [f"{self._prefix}{kind}_{next(self._numbers)}" for _ in range(outputs)]
        self._nodes.append(helper.make_node(kind, given, names, names[0], **attributes))
        return [Value(self, name) for name in names]

    def inline(self, other: GraphProto, *inputs: Value) -> list[Value]:
        """The outputs of a whole graph, whose operators and constants become this one's."""
        other = compose.add_prefix_graph(other, f"graph_{next(self._numbers)}/", inplace=True)
        pairs = zip(inputs, other.input, strict=True)
        self._nodes += [*(helper.make_node("Identity", [a.name], [b.name]) for a, b in pairs), *other.node]
        self._constants |= {tensor.name: tensor for tensor in other.initializer}
        return [Value(self, output.name) for output in other.output]

    def concat(self, values: Sequence[Any], axis: int = 0) -> Value:
        return self.op("Concat", *values, axis=axis)

    def finished(self, name: str, outputs: Mapping[str, tuple[Value, int, Shape]]) -> GraphProto:
        renames = [helper.make_node("Identity", [v.name], [out], out) for out, (v, _, _) in outputs.items()]
        declared = [helper.make_tensor_value_info(out, *about[1:]) for out, about in outputs.items()]
        constants = list(self._constants.values())
        return helper.make_graph([*self._nodes, *renames], name, self._inputs, declared, constants)
