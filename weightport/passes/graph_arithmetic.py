"""Read from an ONNX or MXNet graph the norms' eps and `fix_gamma`, and the pixel mean and std."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from weightport.model.graphs import StoredGraph
from weightport.model.tensors import Operation, Tensor, TensorFile
from weightport.passes.arithmetic import computed

# Pixel statistics above this are on the 0-255 scale; on the 0-1 scale they stay well below it.
PIXEL_SCALE_THRESHOLD = 5


def settle_norms(file: TensorFile) -> TensorFile:
    """Give all batch norms one eps, and the weights that they really use. Exact.

    With MXNet's `fix_gamma`, which is its default, the stored weight is ignored and 1 is used.
    """
    graph = StoredGraph(file)
    norms = [
        (operation, weight, var)
        for operation in graph.operations
        if operation.kind == "BatchNormalization"
        and (weight := graph.stored(operation, 1))
        and (var := graph.stored(operation, 4))
        and weight.shape == var.shape
    ]
    if not norms:
        return file
    ((eps, _),) = Counter(_eps(operation) for operation, _, _ in norms).most_common(1)
    tensors, renamed = dict(file.tensors), {}
    uses = Counter(name for operation in graph.operations for name in operation.inputs)
    for operation, weight, var in norms:
        if operation.attributes.get("fix_gamma") or _eps(operation) != eps:
            name = operation.inputs[1]
            if uses[name] > 1:  # the other users keep the stored values
                name = renamed[operation.outputs] = f"{name}@{operation.outputs[0]}"
            tensors[name] = _effective_weight(operation, weight, var, eps)
    steps = tuple(
        replace(step, inputs=(step.inputs[0], renamed[step.outputs], *step.inputs[2:]))
        if step.outputs in renamed and step.inputs
        else step
        for step in file.graph
    )
    return replace(file, tensors=tensors, graph=steps, conventions={**file.conventions, "norm_eps": eps})


def _eps(norm: Operation) -> float:
    eps = norm.attributes.get("epsilon")
    return float(f"{eps:.6g}") if isinstance(eps, float) else 1e-5  # it was stored in single precision


def _effective_weight(norm: Operation, weight: Tensor, var: Tensor, eps: float) -> Tensor:
    def formula() -> np.ndarray:
        variance = var.float64()
        used = 1 if norm.attributes.get("fix_gamma") else weight.float64()
        return used * np.sqrt((variance + eps) / (variance + _eps(norm)))

    return computed(weight, formula)


def input_conventions(file: TensorFile) -> dict[str, Any]:
    """What the graph does to the pixels before its first convolution. Empty if it does nothing known.

    `settle_norms` comes first.
    """
    graph = StoredGraph(file)
    step = graph.first_conv()
    found: dict[str, Any] = {}
    is_ours = "weightport_onnx_version" in file.metadata
    kernel = graph.stored(step, 1) if step else None
    bands = kernel.shape[1] if kernel and len(kernel.shape) == 4 else 3
    scale, shift = np.ones(bands), np.zeros(bands)  # the convolution sees scale * x + shift
    while step := step and graph.before(step):
        constant = graph.stored(step, 1)
        if step.kind == "Clip" and is_ours:  # before it stands the intensity range, which the metadata has
            found["intensity_range"] = str(file.metadata.get("intensity_range", "0,0"))
            break
        if step.kind in ("Cast", "Pad", "Resize", "Transpose"):
            continue
        if constant is None or constant.size not in (1, bands) or found:
            return {}
        values = constant.float64().ravel()
        with np.errstate(all="ignore"):
            if step.kind in ("Add", "Sub"):
                shift = shift + scale * (values if step.kind == "Add" else -values)
            elif step.kind in ("Mul", "Div"):
                scale = scale * (values if step.kind == "Mul" else 1 / values)
            elif step.kind == "BatchNormalization":
                parts = [
                    t.float64() for at in (2, 3, 4) if (t := graph.stored(step, at)) and t.shape == (bands,)
                ]
                if len(parts) < 3:
                    return {}
                gain = values / np.sqrt(parts[2] + file.conventions.get("norm_eps", 0))
                scale, shift = scale * gain, shift + scale * (parts[0] - parts[1] * gain)
            elif step.kind == "Gather" and values.tolist() == [2, 1, 0]:
                found["order"] = "BGR"
            else:
                return {}
    if not (np.isfinite([scale, shift]).all() and (scale > 0).all()) or not (
        is_ours or shift.any() or (scale != 1).any()
    ):
        return {}
    mean, std = (
        tuple(float(f"{value:.7g}") + 0 for value in values) for values in (-shift / scale, 1 / scale)
    )
    is_pixels = is_ours or max(*mean, *std) > PIXEL_SCALE_THRESHOLD
    return (
        {"range": 255 if is_pixels else 1, "mean": mean, "std": std}
        | ({"order": "RGB"} if is_ours else {})
        | found
    )
