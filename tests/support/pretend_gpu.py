"""A CPU that stands in for a GPU. It proves which branches run and when they would wait, and no speed."""

from collections import Counter
from contextlib import contextmanager

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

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


@contextmanager
def pretend_gpu():
    """Inside, a tensor is on the GPU unless it was made without a device. Yields the waits, by operation.

    Every device that is named counts as the GPU, so what follows `Tensor.cpu` belongs outside the block.
    """
    waits, from_numpy = Counter(), torch.from_numpy
    with pytest.MonkeyPatch.context() as patch, _Operators(waits), _Functions(waits):
        for name, value in {
            "is_cpu": property(is_on_host),
            "is_cuda": property(lambda tensor: not is_on_host(tensor)),
            "pin_memory": lambda tensor: on_host(tensor.clone(), pinned=True),
            "is_pinned": lambda tensor: getattr(tensor, "pinned", False),
        }.items():
            patch.setattr(torch.Tensor, name, value, raising=False)
        patch.setattr(torch, "from_numpy", lambda array: on_host(from_numpy(array)))
        yield waits


def on_host(tensor, pinned=False):
    tensor.pinned = pinned
    return tensor


def is_on_host(tensor):
    return hasattr(tensor, "pinned")


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


class _Operators(TorchDispatchMode):
    """Sees inside composite functions, and the backward pass."""

    def __init__(self, waits):
        super().__init__()
        self.waits = waits

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        name = function.__name__.partition(".")[0]
        indices = _tensors(arguments[1]) if name in ("index", "index_put", "index_put_") else ()
        if name in _WAITING or any(index.dtype == torch.bool for index in indices):
            self.waits[name] += 1
        return function(*arguments, **(options or {}))


class _Functions(TorchFunctionMode):
    """Follows where each tensor is. Any copy between the two sides waits, but one from pinned memory."""

    def __init__(self, waits):
        super().__init__()
        self.waits = waits

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = getattr(function, "__name__", ""), options or {}
        given, result = _tensors((arguments, options)), function(*arguments, **options)
        hosted = [tensor for tensor in given if is_on_host(tensor)]
        if name == "to" and is_on_host(given[0]) and not isinstance(arguments[1], torch.dtype):
            self.waits[name] += not (given[0].pinned and options.get("non_blocking"))
            return result.clone()
        if name == "cpu" and not hosted:
            self.waits[name] += 1
            return on_host(result.clone())
        if len(hosted) == len(given) and "device" not in options:
            for tensor in _tensors(result):
                on_host(tensor, getattr(tensor, "pinned", False))
            return result
        assert name != "numpy", "a tensor on the GPU has no NumPy view"
        assert not any(tensor.ndim for tensor in hosted), f"{name} mixes tensors of the host and the GPU"
        self.waits[name] += name in ("tolist", "tensor", "as_tensor") or _sends_python_values(name, arguments)
        return result


def _sends_python_values(name, arguments):
    """As an index that is a list, or as a number assigned at a tensor of indices."""
    if name not in ("__getitem__", "__setitem__"):
        return False
    parts = arguments[1] if isinstance(arguments[1], tuple) else (arguments[1],)
    assigns_number = name == "__setitem__" and bool(_tensors(parts)) and not _tensors(arguments[2])
    return assigns_number or any(isinstance(part, list) for part in parts)
