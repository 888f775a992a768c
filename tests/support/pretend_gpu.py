"""A CPU that stands in for a GPU. It proves which branches run and when they would wait, and no speed."""

from collections import Counter
from contextlib import contextmanager

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torchvision.ops import boxes as torchvision_boxes

_HOST = torch.device("cpu", 0)  # what a tensor on the host says of itself
# The host needs a value that the device holds: a number, or the size of the result.
_WAITING = {
    "_local_scalar_dense",
    "nonzero",
    "masked_select",
    "_unique2",
    "bincount",
    "repeat_interleave",
    "nms",
}
_WITHOUT_KERNEL = (
    "empty",
    "new_empty",
    "_unsafe_view",
    "_local_scalar_dense",
    "_record_function",
    "lift_fresh",
)
_LAYERS = ("conv2d", "conv_transpose2d", "linear", "layer_norm", "group_norm", "batch_norm")


class Waits(Counter):
    """By operation. `launches` counts the operators that computed on the GPU: a kernel each, or a few."""

    launches = 0


@contextmanager
def pretend_gpu(kind="cuda"):
    """Yields the waits. Inside, a `torch.device` without an index is the GPU, and the word "cpu" the host.

    Only what is made there or sent there inside the block is on the GPU. A layer that runs on the host is
    an error, and so is an operation that mixes the two sides.
    """
    waits = Waits()
    with pytest.MonkeyPatch.context() as patch, _Operators() as operators, _Functions(waits, operators):
        for name, value in {
            "is_cpu": property(lambda tensor: not is_on_gpu(tensor)),
            f"is_{kind}": property(is_on_gpu),
            "pin_memory": lambda tensor: _marked(tensor.clone(), "pinned"),
            "is_pinned": lambda tensor: _place(tensor) == "pinned",
        }.items():
            patch.setattr(torch.Tensor, name, value, raising=False)
        patch.setattr(torch.cuda, "synchronize", lambda device=None: waits.update(["synchronize"]))
        # torchvision asks for the device's type, and takes one class at a time only on a CPU.
        patch.setattr(
            torchvision_boxes, "_batched_nms_vanilla", torchvision_boxes._batched_nms_coordinate_trick
        )
        yield waits


def is_on_gpu(tensor):
    return _place(tensor) == "gpu"


def _holder(tensor):
    """The storage, so that views and parameters are where their values are."""
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def _place(tensor):
    return getattr(_holder(tensor), "place", "host")


def _marked(tensor, place):
    _holder(tensor).place = place
    return tensor


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


class _Operators(TorchDispatchMode):
    """Sees inside composite functions, and the backward pass."""

    def __init__(self):
        super().__init__()
        self.waits, self.launches = [], 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        name = function.__name__.partition(".")[0]
        indices = _tensors(arguments[1]) if name in ("index", "index_put", "index_put_") else ()
        fills = (
            name != "index" and len(indices) == 1 and not arguments[2].ndim
        )  # torch makes it a masked_fill
        if name in _WAITING or (any(index.dtype == torch.bool for index in indices) and not fills):
            self.waits.append(name)
        self.launches += not (function.is_view or name.startswith(_WITHOUT_KERNEL))
        return function(*arguments, **(options or {}))


class _Functions(TorchFunctionMode):
    """Follows where each tensor is. A copy between the two sides waits, unless the host's side is pinned."""

    def __init__(self, waits, operators):
        super().__init__()
        self.waits, self.operators = waits, operators

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = getattr(function, "__name__", ""), options or {}
        given = _tensors((arguments, options))
        if name == "__get__" and function.__self__.__name__ == "device":
            return torch.device("cpu") if is_on_gpu(given[0]) else _HOST
        if options.get("pin_memory"):
            return _marked(function(*arguments, **options | {"pin_memory": False}), "pinned")
        self.operators.waits, self.operators.launches = [], 0
        result = function(*arguments, **options)
        inner_waits, launches = self.operators.waits, self.operators.launches
        hosted = [tensor for tensor in given if not is_on_gpu(tensor)]
        to_gpu = _destination(name, arguments, options)
        if name in ("to", "cpu", "as_tensor") and given and to_gpu not in (None, is_on_gpu(given[0])):
            is_queued = options.get("non_blocking") and (not to_gpu or _place(given[0]) == "pinned")
            self.waits["to" if to_gpu else "cpu"] += not is_queued
            return _marked(result.clone(), "gpu" if to_gpu else "host")
        if not (to_gpu or (to_gpu is None and len(hosted) < len(given))):
            assert name not in _LAYERS, f"{name} runs on the host: the network was never sent to the GPU"
            return result
        assert name != "numpy", "a tensor on the GPU has no NumPy view"
        is_mixed = to_gpu is None and any(tensor.ndim for tensor in hosted)
        may_mix = name in ("copy_", "__set__", "_has_compatible_shallow_copy_type")
        assert may_mix or not is_mixed, f"{name} mixes tensors of the host and the GPU"
        sends = (
            name in ("tolist", "tensor")
            or (name == "as_tensor" and not given)
            or _sends_values(name, arguments)
        )
        self.waits.update(inner_waits or [name] * (sends or (name == "copy_" and is_mixed)))
        self.waits.launches += launches
        for tensor in _tensors(result) if name != "copy_" else ():
            _marked(tensor, "gpu")
        return result


def _destination(name, arguments, options):
    """Whether the call names the GPU; None if it names no device."""
    named = [
        options.get("device"),
        *(arguments[1:2] if name == "to" else ()),
        "cpu" if name == "cpu" else None,
    ]
    for value in named:
        if isinstance(value, torch.Tensor):
            return is_on_gpu(value)
        if isinstance(value, str | torch.device):
            return value not in ("cpu", _HOST)
    return None


def _sends_values(name, arguments):
    """As an index that is a list, or as a number assigned at a tensor of indices."""
    if name not in ("__getitem__", "__setitem__"):
        return False
    parts = arguments[1] if isinstance(arguments[1], tuple) else (arguments[1],)
    at_indices = any(index.dtype != torch.bool for index in _tensors(parts))
    assigns_number = name == "__setitem__" and at_indices and not _tensors(arguments[2])
    return assigns_number or any(isinstance(part, list) for part in parts)
