"""Runs a module once, and records its layers' values and what each was computed from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import or_
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from weightport.detector.tf32 import full_precision

_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.GroupNorm, nn.LayerNorm)
# A module may make masks and kernels in float32 as it runs. These functions then fail, and attention on a
# CPU (torch 2.14) gives wrong values without failing.
_NEED_ONE_TYPE = (
    *("scaled_dot_product_attention", "multi_head_attention_forward", "linear", "matmul", "bmm", "einsum"),
    *("conv1d", "conv2d", "conv3d", "layer_norm", "grid_sample"),
)


@dataclass(eq=False)
class Call:
    """One run of a layer or of a function.

    Attributes:
        module: None for a function, whose `name` then shows its plain arguments.
        weights: the keys of the layer's tensors in the state dict.
        reads: the keys of the parameters that a function was given.
        given, made: the first tensor that went in, and the first that came out.
        sources: a bit for each earlier call that this one's input was computed from.
    """

    place: int
    name: str
    sources: int
    module: nn.Module | None = None
    weights: tuple[str, ...] = ()
    given: np.ndarray | None = None
    made: np.ndarray | None = None
    reads: tuple[str, ...] = ()

    def follows(self, other: "Call") -> bool:
        return bool(self.sources >> other.place & 1)


@dataclass
class Trace:
    """`ends` stand for the module's outputs, each under the keys and indices that lead to it."""

    root: nn.Module
    calls: list[Call] = field(default_factory=list)
    ends: dict[tuple[Any, ...], Call] = field(default_factory=dict)


def tensors_in(value: Any) -> Iterator[Tensor]:
    return (tensor for _, tensor in _tensors_by_path(value))


def _tensors_by_path(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Tensor]]:
    if isinstance(value, Tensor):
        yield path, value
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors_by_path(item, (*path, key))


def trace(module: nn.Module, example: Any, *, in_float64: bool) -> Trace:
    """The module runs on copies of its buffers and of the example, so that neither changes."""
    parameters, buffers = dict(module.named_parameters()), dict(module.named_buffers())
    first = next(iter((parameters | buffers).values()), None)
    own_type = next((value.dtype for value in parameters.values() if value.is_floating_point()), None)

    def widened(value: Tensor) -> Tensor:
        return _as_double(value.detach()) if in_float64 else value.detach()

    def as_input(value: Tensor) -> Tensor:
        value = value.to(own_type) if own_type and value.is_floating_point() and not in_float64 else value
        return widened(value).to(value.device if first is None else first.device, copy=True)

    state = {key: widened(value) for key, value in parameters.items()}
    state |= {key: widened(value).clone() for key, value in buffers.items()}
    inputs = _mapped(example, as_input)
    arguments = () if isinstance(inputs, dict) else inputs if isinstance(inputs, tuple) else (inputs,)
    tracer = _Tracer(Trace(module), {id(state[key]): key for key in parameters})
    devices = [first.device] if first is not None and first.is_cuda else []
    with ExitStack() as stack, torch.no_grad(), full_precision(), torch.random.fork_rng(devices):
        for name, layer in module.named_modules():
            stack.enter_context(_attributes_restored(layer))
            if not isinstance(layer, torch.jit.ScriptModule):  # which takes no hooks
                stack.enter_context(layer.register_forward_pre_hook(tracer.enter, with_kwargs=True))
                stack.enter_context(layer.register_forward_hook(partial(tracer.leave, name)))
        torch.default_generator.manual_seed(0)
        with tracer:
            output = torch.func.functional_call(
                module, state, arguments, inputs if isinstance(inputs, dict) else {}
            )
    for path, value in _tensors_by_path(output):
        values = tracer.values(value)
        end = Call(len(tracer.found.calls), "the output", tracer.sources(value), given=values, made=values)
        tracer.found.ends[path] = end
    return tracer.found


@contextmanager
def _attributes_restored(layer: nn.Module) -> Iterator[None]:
    """A layer may cache what it computes, which would then be in float64."""
    own = vars(layer)
    before = dict(own)
    own.update({key: value.copy() for key, value in before.items() if type(value) in (dict, list)})
    try:
        yield
    finally:
        own.clear()
        own.update(before)


def _as_double(value: Tensor) -> Tensor:
    return value.double() if value.is_floating_point() else value


def _mapped(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(value, Tensor | np.ndarray):
        return change(value if isinstance(value, Tensor) else torch.tensor(value.copy()))
    if isinstance(value, Mapping):
        return {key: _mapped(item, change) for key, item in value.items()}
    return type(value)(_mapped(item, change) for item in value) if type(value) in (list, tuple) else value


class _Tracer(TorchFunctionMode):
    """A layer is a module that called no other with weights. The functions inside it lose their names."""

    def __init__(self, found: Trace, keys: Mapping[int, str]) -> None:
        super().__init__()
        self.found, self._keys = found, keys
        self._sources, self._values = WeakIdKeyDictionary(), WeakIdKeyDictionary()
        self._open: list[tuple[int, int, np.ndarray | None]] = []

    def sources(self, value: Any) -> int:
        return reduce(or_, (self._sources.get(tensor, 0) for tensor in tensors_in(value)), 0)

    def values(self, value: Any) -> np.ndarray | None:
        """A copy, since a later layer may work in place. An output that is the next input is kept once."""
        tensor = next(tensors_in(value), None)
        if tensor is None or tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
            return None
        with torch._C.DisableTorchFunction():
            now = (torch.view_as_real(tensor) if tensor.is_complex() else tensor).double().numpy(force=True)
        before = self._values.get(tensor)
        if before is None or not np.array_equal(before, now):
            self._values[tensor] = now.copy()
        return self._values[tensor]

    def _add(self, call: Call, made: Any) -> None:
        self.found.calls.append(call)
        for tensor in tensors_in(made):
            self._sources[tensor] = self._sources.get(tensor, 0) | call.sources | 1 << call.place

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(function, "__name__", "").strip("_"), kwargs or {}
        sources = self.sources((args, kwargs))
        if name in _NEED_ONE_TYPE and any(x.dtype == torch.float64 for x in tensors_in((args, kwargs))):
            result = function(*_mapped(args, _as_double), **_mapped(kwargs, _as_double))
        else:
            result = function(*args, **kwargs)
        made = args[0] if name == "setitem" else result
        if next(tensors_in(made), None) is not None:
            plain = [repr(value) for value in args if _is_plain(value)]
            plain += [
                f"{key}={value!r}" for key, value in kwargs.items() if _is_plain(value) and key != "inplace"
            ]
            reads = tuple(self._keys[id(x)] for x in tensors_in((args, kwargs)) if id(x) in self._keys)
            self._add(Call(len(self.found.calls), f"{name}({', '.join(plain)})", sources, reads=reads), made)
        return result

    def enter(self, module: nn.Module, args: Any, kwargs: Any) -> None:
        self._open.append((len(self.found.calls), self.sources((args, kwargs)), self.values((args, kwargs))))

    def leave(self, name: str, module: nn.Module, args: Any, output: Any) -> None:
        start, sources, given = self._open.pop()
        inner = self.found.calls[start:]
        if any(call.weights for call in inner):
            return
        with torch._C.DisableTorchFunction():
            weights = tuple(module.state_dict(prefix=f"{name}." if name else ""))
        at = next((at for at, call in enumerate(inner) if call.module is not None), None)
        if weights and at and isinstance(module, _NORMS):  # timm's norms go on to apply an activation
            norm = next((call for call in reversed(inner[:at]) if inner[at].follows(call)), inner[0])
            for call in inner[: norm.place - start]:
                call.name = ""
            norm.name, norm.module, norm.weights, norm.reads = name, module, weights, ()
            norm.given, norm.made = given, inner[at].given
        elif weights or at is None:
            for call in inner if weights else ():
                call.name = ""
            call = Call(len(self.found.calls), name or "the module", sources, module, weights, given)
            call.made = self.values(output)
            self._add(call, output)


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return len(value) <= 8 and all(map(_is_plain, value))
    return isinstance(value, int | float | str)
