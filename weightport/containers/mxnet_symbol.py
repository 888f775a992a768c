"""Read MXNet's prefix-symbol.json, the only record of a network's strides, eps and `fix_gamma`."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from weightport.containers import refusals
from weightport.containers.byte_range import ByteRange
from weightport.model.tensors import Operation

_SAME_IN_ONNX = {
    **dict.fromkeys(("elemwise_add", "_Plus", "_plus", "broadcast_add", "ElementWiseSum", "add_n"), "Add"),
    "broadcast_sub": "Sub",
    "broadcast_div": "Div",
    "broadcast_mul": "Mul",
    "relu": "Relu",
    "_copy": "Identity",
    "identity": "Identity",
}


def read_symbol(path: Path, tensor_names: Collection[str]) -> tuple[Operation, ...]:
    """The graph, in ONNX's words where ONNX has them. Variables take the names of the file's tensors."""
    source = ByteRange.open(path)
    document = source.json("symbol")
    nodes = document.get("nodes") if isinstance(document, dict) else None
    if not isinstance(nodes, list):
        raise refusals.damaged(source.name, "it has no list of nodes")
    refusals.check_count(source.name, len(nodes))
    values: list[str] = []
    operations = []
    for node in nodes:
        match node:
            case {"op": "null", "name": str(name)}:
                values.append(next((p + name for p in ("arg:", "aux:") if p + name in tensor_names), name))
            case {"op": str(kind), "name": str(name), "inputs": list(links)}:
                inputs = [values[_linked(source.name, link, len(values))] for link in links]
                # Three releases of MXNet have three names for the settings.
                groups = (node.get(key) for key in ("param", "attr", "attrs"))
                settings = {
                    k: str(v) for group in groups if isinstance(group, dict) for k, v in group.items()
                }
                if kind.startswith("BatchNorm") and len(inputs) == 3:  # the oldest leave the statistics out
                    inputs += [f"aux:{name}_moving_mean", f"aux:{name}_moving_var"]
                values.append(f"#{len(values)}")
                kind, attributes = _translated(kind, settings)
                operations.append(Operation(kind, tuple(inputs), (values[-1],), attributes))
            case _:
                raise refusals.damaged(source.name, f"node {len(values)} is malformed")
    return tuple(operations)


def _linked(owner: str, link: Any, count: int) -> int:
    match link:
        case [int(index), *_] if 0 <= index < count:
            return index
    raise refusals.damaged(owner, f"node {count} has an input that no earlier node gives")


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, re.findall(r"-?[0-9]{1,20}(?:\.[0-9]{0,30})?(?:e-?[0-9]{1,2})?", text[:1000])))


def _translated(kind: str, settings: Mapping[str, str]) -> tuple[str, dict[str, Any]]:
    def numbers(name: str, *default: float) -> tuple[float, ...]:
        return _numbers(settings.get(name, "")) or default

    def is_on(name: str, default: str = "0") -> bool:
        return settings.get(name, default).lower() in ("true", "1")

    window = {
        "kernel_shape": numbers("kernel"),
        "strides": numbers("stride", 1, 1),
        "pads": numbers("pad", 0, 0) * 2,
    }
    if kind in ("Convolution", "Convolution_v1"):
        return "Conv", window | {"dilations": numbers("dilate", 1, 1)}
    if kind in ("BatchNorm", "BatchNorm_v1"):
        return "BatchNormalization", {
            "epsilon": numbers("eps", 1e-3)[0],
            "fix_gamma": is_on("fix_gamma", "1"),
        }
    if kind == "Activation" and settings.get("act_type") == "relu":
        return "Relu", {}
    if kind == "Pooling" and settings.get("pool_type") == "avg" and is_on("global_pool"):
        return "GlobalAveragePool", {}
    if kind == "Pooling" and settings.get("pool_type", "max") == "max":
        return "MaxPool", window | {"ceil_mode": settings.get("pooling_convention") == "full"}
    if kind == "FullyConnected":
        return "Gemm", {"transB": 1}
    if "scales" in settings and "ratios" in settings:
        return "Proposal", {name: _numbers(text) for name, text in settings.items()}
    return _SAME_IN_ONNX.get(kind, kind), dict(settings)


def proposal_conventions(graph: Sequence[Operation]) -> dict[str, Any]:
    """Those of a Faster R-CNN. The graph that is saved during training has other counts of proposals."""
    proposal = next((operation.attributes for operation in graph if operation.kind == "Proposal"), None)
    if proposal is None:
        return {}
    stride = (proposal.get("feature_stride") or proposal.get("feat_stride") or (16,))[0]
    found = {
        "anchor_sizes": tuple(scale * stride for scale in proposal.get("scales", ())),
        "anchor_ratios": proposal.get("ratios", ()),
    }
    if not any(operation.kind in ("MakeLoss", "SoftmaxOutput") for operation in graph):
        counts = {"proposals_before_nms": "rpn_pre_nms_top_n", "proposals_after_nms": "rpn_post_nms_top_n"}
        found |= {ours: int(proposal[theirs][0]) for ours, theirs in counts.items() if proposal.get(theirs)}
        sizes = {"proposal_nms": "threshold", "proposal_min_size": "rpn_min_size"}
        found |= {ours: proposal[theirs][0] for ours, theirs in sizes.items() if proposal.get(theirs)}
    return found
