"""Rename the tensors of ONNX, MXNet and Keras files from their graph, so that a table can match them."""

import re
from dataclasses import replace
from pathlib import Path

from weightport.model.errors import WeightportError
from weightport.model.findings import Finding
from weightport.model.options import ReadOptions
from weightport.model.tensors import TensorFile
from weightport.reading.config_search import unreadable_config
from weightport.reading.unsupported import KEEP_NAMES, UnknownNetwork
from weightport.tables.loading import builtin_table

# mx-rcnn puts this mark after the leaf, where no table can reach it.
_TEST_COPY = re.compile(r"^(arg:.+)(_weight|_bias)_test$")


def symbol_beside(file: TensorFile) -> Path | None:
    return next((path for path in file.beside if path.name.endswith("-symbol.json")), None)


def prepared_for_tables(file: TensorFile, reading: ReadOptions) -> tuple[TensorFile, list[Finding]]:
    """A user's own table is written for the stored names, so for it they stay."""
    findings, may_rename = [], not reading.get("mapping")
    if symbol := symbol_beside(file):
        from weightport.containers.mxnet_symbol import proposal_conventions, read_symbol

        try:
            graph = read_symbol(symbol, file.tensors)
            file = replace(file, graph=graph, conventions=proposal_conventions(graph))
        except WeightportError as error:
            findings.append(unreadable_config(error, "beside"))
    if file.graph:
        file = _by_graph(file, may_rename and reading.get("layout") in (None, "onnx", "mxnet-symbol"))
    if may_rename and file.container == "keras-weights":
        from weightport.reading.keras_names import with_keras_names

        file = with_keras_names(file, builtin_table("keras"))
    if any(path.endswith("_test") for path in file.tensors):
        tensors = {_TEST_COPY.sub(r"\1_test\2", path): tensor for path, tensor in file.tensors.items()}
        file = replace(file, tensors=tensors)
    return file, findings


def _by_graph(file: TensorFile, may_rename: bool) -> TensorFile:
    from weightport.passes.graph_arithmetic import input_conventions, settle_norms
    from weightport.reading.graph_names import NotAResNet, with_graph_names

    file = settle_norms(file)
    file = replace(file, conventions={**file.conventions, **input_conventions(file)})
    try:
        return (
            with_graph_names(file, "onnx:" if file.container == "onnx" else "symbol:") if may_rename else file
        )
    except NotAResNet as reason:
        if file.container != "onnx":  # MXNet's names are never folded, so its other tables may try
            return file
        raise UnknownNetwork(
            f"The graph of {file.source} is not that of a plain ResNet: {reason}.",
            KEEP_NAMES,
            file.source,
        ) from None
