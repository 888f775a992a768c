"""Read an ONNX file's initializers and constants, and its graph as plain data.

The onnx package would hold the whole file in memory, twice. Field numbers are those of onnx.proto.
"""

import re
from functools import cache
from pathlib import Path
from typing import Any

from weightport.containers import refusals
from weightport.containers.arrays import Contents, dtype_named, whole_tensor
from weightport.containers.byte_range import ByteRange, required_file
from weightport.containers.protobuf import Message, Wire
from weightport.model.tensors import Operation, Tensor

_DTYPES = {
    **dict(enumerate(("float32", "uint8", "int8", "uint16", "int16", "int32", "int64"), start=1)),
    **dict(enumerate(("bool", "float16", "float64", "uint32", "uint64", "complex64", "complex128"), start=9)),
    16: "bfloat16",
    17: "float8_e4m3fn",
    19: "float8_e5m2",
}
_MODEL_PRODUCER, _MODEL_GRAPH, _MODEL_OPSETS, _MODEL_METADATA, _MODEL_TRAINING = 2, 7, 8, 14, 20
_GRAPH_NODES, _GRAPH_INITIALIZERS, _GRAPH_SPARSE = 1, 5, 15
_NODE_INPUTS, _NODE_OUTPUTS, _NODE_KIND, _NODE_ATTRIBUTES = 1, 2, 4, 5
_ATTRIBUTE_NAME, _FLOAT, _INTEGER, _TEXT, _TENSOR, _SUBGRAPH, _INTEGERS = 1, 2, 3, 4, 5, 6, 8
_SHAPE, _TYPE, _NAME, _RAW, _EXTERNAL, _LOCATION = 1, 2, 8, 9, 13, 14
# Where a tensor without raw data keeps its values. All other types are in field 5, as 32-bit integers.
_FLOAT_FIELDS = {"float32": 4, "complex64": 4, "float64": 10, "complex128": 10}
_VALUE_FIELDS = _FLOAT_FIELDS | {"int64": 7, "uint32": 11, "uint64": 11}


def read(source: ByteRange, path: Path) -> Contents:
    model = Message(Wire(source), range(source.size))
    if _MODEL_GRAPH not in model:
        raise refusals.truncated(source.name, "it starts as an ONNX model but has no graph")
    reader = _Reader(source.name, path)
    reader.read_graph(model.message(_MODEL_GRAPH), depth=0)
    contents = reader.contents
    contents.metadata = _pairs(model, _MODEL_METADATA)
    if producer := model.text(_MODEL_PRODUCER):
        contents.metadata.setdefault("producer_name", producer)
    if {"weightport_onnx_version", "boxes"} <= contents.metadata.keys():
        contents.notes.append(
            "`predict` and `evaluate` can run this detector. Other commands read at most its backbone."
        )
    contents.passed_over("tensors that are sparse, or of text or a packed type", reader.unread)
    earlier = sum(map(len, model.spans(_MODEL_GRAPH)[:-1]))
    contents.passed_over_bytes(earlier, "of graphs before the last one in the file")
    contents.passed_over_bytes(sum(map(len, model.spans(_MODEL_TRAINING))), "of training graphs")
    return contents


def _pairs(message: Message, number: int) -> dict[str, str]:
    return {entry.text(1): entry.text(2) for entry in message.messages(number)}


class _Reader:
    def __init__(self, owner: str, path: Path) -> None:
        self._owner, self._path = owner, path
        self._data_file = cache(self._open_data_file)
        self.contents = Contents(owner, "onnx")
        self.unread: list[str] = []

    def read_graph(self, graph: Message, depth: int) -> None:
        """Of the bodies of loops and branches only the initializers are kept."""
        refusals.check_depth(self._owner, depth)
        refusals.check_count(self._owner, len(graph.spans(_GRAPH_INITIALIZERS) + graph.spans(_GRAPH_NODES)))
        for record in graph.messages(_GRAPH_INITIALIZERS):
            name = record.text(_NAME)
            if depth and name in self.contents.tensors:  # the two sides of a branch may reuse a name
                name = f"{name}#{len(self.contents.tensors)}"
            if tensor := self._tensor(record, name):
                self.contents.add(tensor)
        self.unread += [sparse.message(1).text(_NAME) for sparse in graph.messages(_GRAPH_SPARSE)]
        for node in graph.messages(_GRAPH_NODES):
            outputs, attributes = node.texts(_NODE_OUTPUTS), {}
            for attribute in node.messages(_NODE_ATTRIBUTES):
                if _SUBGRAPH in attribute:
                    self.read_graph(attribute.message(_SUBGRAPH), depth + 1)
                elif not depth:
                    attributes[attribute.text(_ATTRIBUTE_NAME)] = self._attribute(attribute, outputs)
            if depth:
                continue
            kind = node.text(_NODE_KIND)
            self.contents.graph.append(Operation(kind, node.texts(_NODE_INPUTS), outputs, attributes))
            # Some exporters keep weights in constants. Integers and single numbers there are graph plumbing.
            value = attributes.get("value")
            if kind == "Constant" and isinstance(value, Tensor) and value.is_float and value.size > 1:
                self.contents.add(value)

    def _attribute(self, attribute: Message, outputs: tuple[str, ...]) -> Any:
        if _TENSOR in attribute:
            return self._tensor(attribute.message(_TENSOR), outputs[0] if outputs else "")
        if _INTEGERS in attribute:
            return tuple(attribute.integers(_INTEGERS))
        if _FLOAT in attribute:
            return attribute.float32(_FLOAT)
        return attribute.text(_TEXT) if _TEXT in attribute else attribute.integer(_INTEGER)

    def _tensor(self, record: Message, name: str) -> Tensor | None:
        type_name = _DTYPES.get(record.integer(_TYPE))
        if type_name is None:
            self.unread.append(name)
            return None
        dtype = dtype_named(type_name)
        if record.integer(_LOCATION) == 1:
            data = self._external(_pairs(record, _EXTERNAL), name)
        elif _RAW in record:
            data = record.data(_RAW)
        else:
            data = record.numbers(_VALUE_FIELDS.get(type_name, 5), dtype)
        return whole_tensor(data, name, record.integers(_SHAPE), dtype)

    def _external(self, place: dict[str, str], name: str) -> ByteRange:
        file, what = self._data_file(place.get("location", "")), f"the tensor {refusals.shown(name)}"
        numbers = [place[field] for field in ("offset", "length") if field in place]
        if not all(re.fullmatch(r"[0-9]{1,19}", number) for number in numbers):
            raise refusals.damaged(self._owner, f"{what} has an impossible place in its data file")
        offset = int(place.get("offset", 0))
        return file.window(offset, int(place.get("length", max(0, file.size - offset))), what)

    def _open_data_file(self, location: str) -> ByteRange:
        path = required_file(self._path, location, "data file")
        # Any bytes pass for tensor data, so a link could copy a private file into the output. In a
        # download cache the model is itself a link, and its data lies beside its target.
        homes = (self._path.parent.resolve(), self._path.resolve().parent)
        if not any(path.resolve().is_relative_to(home) for home in homes):
            raise refusals.past_limit(self._owner, f"its data file {location} links outside its own folder")
        return self.contents.open_part(path)
