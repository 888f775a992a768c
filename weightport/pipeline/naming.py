"""What must happen to some files before a table can read them: their names or values depend on more."""

import re
from dataclasses import replace
from pathlib import Path

from weightport.containers.mxnet_symbol import proposal_conventions, read_symbol
from weightport.model.errors import WeightportError
from weightport.model.findings import Finding
from weightport.model.tensors import TensorFile
from weightport.passes.graph_arithmetic import input_conventions, settle_norms
from weightport.pipeline.gathering import unreadable_config
from weightport.tables.graph_names import NotAResNet, with_graph_names
from weightport.tables.loading import builtin_table
from weightport.tables.numbered_names import with_keras_names

# mx-rcnn puts this mark after the leaf, where no table can reach it.
_TEST_COPY = re.compile(r"^(arg:.+)(_weight|_bias)_test$")


def symbol_beside(file: TensorFile) -> Path | None:
    return next((path for path in file.beside if path.name.endswith("-symbol.json")), None)


def prepared_for_tables(file: TensorFile, *, rename: bool) -> tuple[TensorFile, list[Finding]]:
    """Without `rename`, the stored names stay, for a user's table that is written for them."""
    findings = []
    if symbol := symbol_beside(file):
        try:
            graph = read_symbol(symbol, file.tensors)
            file = replace(file, graph=graph, conventions=proposal_conventions(graph))
        except WeightportError as error:
            findings.append(unreadable_config(error, "beside"))
    if file.graph:
        file = settle_norms(file)
        file = replace(file, conventions={**file.conventions, **input_conventions(file)})
    if any(path.endswith("_test") for path in file.tensors):
        file = replace(
            file, tensors={_TEST_COPY.sub(r"\1_test\2", path): t for path, t in file.tensors.items()}
        )
    if rename and file.container == "keras-weights":
        file = with_keras_names(file, builtin_table("keras"))
    if rename and file.graph:
        try:
            file = with_graph_names(file, "onnx:" if file.container == "onnx" else "symbol:")
        except NotAResNet as reason:
            if file.container == "onnx":
                file = replace(
                    file, notes=(*file.notes, f"The graph is not that of a plain ResNet: {reason}.")
                )
    return file, findings
