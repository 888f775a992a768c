"""Describes one of timm's architectures, by running it on the meta device. The index holds the results.

`python -m weightport.detector.bodies.timm_tracing NAME ARGUMENTS` prints one description, as JSON.
"""

import hashlib
import inspect
import json
import math
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from itertools import pairwise, product
from typing import Any

import timm
import torch
from timm.layers import BatchNormAct2d, Conv2dSame
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from weightport.detector.bodies.timm_models import create_model, feature_maps

# The constructor arguments by which a model may take other sizes than its own.
_ANY_SIZE = {"dynamic_img_size": True, "strict_img_size": False}
_STRIDES = (1, 2, 4, 7, 8, 12, 14, 16, 24, 28, 32, 48, 56, 64, 128)
_NEEDS_VALUES = "its layers cannot be listed without running it on real values"
_ODD_SIZE = (779, 1093)  # rounds differently at each halving
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, BatchNormAct2d)
_PLAIN_CONVS = (nn.Conv2d, Conv2dSame)
# Attributes of a module that change nothing at test time, or nothing before the head.
_IDLE = re.compile(
    r"^_|drop|^p$|momentum|inplace|training|_cfg$|num_classes|head_hidden|model_args|feature_info"
)


class _Uses(TorchFunctionMode):
    """Follows which of a model's tensors each result depends on, as the bits of a number.

    Results are remembered by their arguments' shapes, since most meta kernels are slow Python.
    """

    def __init__(self, tensors: list[Tensor], results: dict[Any, Any]) -> None:
        super().__init__()
        self.order: dict[int, None] = {}
        self._numbers, self._results = {id(tensor): number for number, tensor in enumerate(tensors)}, results

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = function.__name__, kwargs or {}
        if name in ("__get__", "size", "dim") and not isinstance(found := function(*args, **kwargs), Tensor):
            return found
        tensors: list[Tensor] = []
        key = function, _signature((*args, *kwargs.items()), tensors)
        if key in self._results:
            shape, stride, dtype, device = self._results[key]
            result = torch.empty_strided(shape, stride, dtype=dtype, device=device)
        else:
            result = function(*args, **kwargs)
            if isinstance(result, Tensor) and result.is_meta and not any(result is one for one in tensors):
                self._results[key] = result.shape, result.stride(), result.dtype, result.device
        uses = 0
        for tensor in tensors:
            uses |= vars(tensor).get("uses", 0)
            if (number := self._numbers.get(id(tensor))) is not None:
                self.order.setdefault(number)
                uses |= 1 << number
        changed = args[:1] if name == "__setitem__" else result
        for tensor in changed if isinstance(changed, list | tuple) else [changed]:
            if isinstance(tensor, Tensor) and id(tensor) not in self._numbers:
                vars(tensor)["uses"] = uses
        return result


def _signature(value: Any, tensors: list[Tensor]) -> Any:
    """A key for the value. The tensors in it are added to `tensors`."""
    if isinstance(value, Tensor):
        tensors.append(value)
        return (value.shape, value.stride(), value.dtype) if value.is_meta else object()
    if isinstance(value, list | tuple):
        return type(value), *(_signature(item, tensors) for item in value)
    return repr(value)


def describe(
    name: str, arguments: Mapping[str, Any], results: dict[Any, Any] | None = None
) -> dict[str, Any]:
    """As `weightport.model.timm_index` reads it. `results` saves time when it is shared between calls."""
    model = create_model(name, arguments, "meta")
    accepted = {p for kind in type(model).__mro__[:-1] for p in inspect.signature(kind).parameters}
    if any_size := {key: value for key, value in _ANY_SIZE.items() if key in accepted}:
        model = create_model(name, {**arguments, **any_size}, "meta")
    channels, *size = model.pretrained_cfg["input_size"]
    size = arguments.get("img_size", size)
    size = [size, size] if isinstance(size, int) else list(size)
    classifiers = model.pretrained_cfg.get("classifier") or ()
    classifiers = [classifiers] if isinstance(classifiers, str) else list(classifiers)
    state = model.state_dict(keep_vars=True)
    tensors = list({id(tensor): tensor for tensor in state.values()}.values())
    description = {
        "file": timm.models.model_entrypoint(name).__module__.rpartition(".")[2],
        "any_size": any_size,
        "size": size,
        "is_built_for_size": bool(model.pretrained_cfg.get("fixed_input_size")),
        "classifier": classifiers[0] if classifiers else "",
        "inputs": _inputs(name),
        "eps": next((m.eps for m in model.modules() if type(m) in BATCH_NORMS), 1e-5),
        "layer_eps": next((m.eps for m in model.modules() if _kind(m, m._parameters)[0] == "norm"), 1e-6),
        "standardises": "Std"
        in next((type(m).__name__ for m in model.modules() if isinstance(m, nn.Conv2d)), ""),
        "buffers": sorted({key.rpartition(".")[2] for key, _ in model.named_buffers() if key not in state}),
        "problem": "it has no feature maps",
        "maps": [],
        "multiple": 0,
        "shrinks": False,
        "normed": False,
    }
    levels: dict[int, int] = {}
    before: dict[nn.Module, Any] = {}
    trials = product((True, False), _sizes(size)) if hasattr(model, "forward_intermediates") else ()
    for normed, (multiple, shape) in trials:
        model.train().eval()  # some models keep tables from their last run until they train
        uses, before = _Uses(tensors, {} if results is None else results), {}
        pixels = torch.empty(2, arguments.get("in_chans", channels), *shape, device="meta")
        try:
            with torch.no_grad(), warnings.catch_warnings(action="ignore"), _watching(model, before), uses:
                maps = feature_maps(model, pixels, normed)
            description |= _maps(maps, shape, multiple) | {"normed": normed}
        except Exception as error:  # noqa: BLE001 - models refuse a size in every way
            cause = str(error).partition("\n")[0][:100]
            description["problem"] = (
                _NEEDS_VALUES if "meta tensors" in cause else f"it gives no feature maps ({cause})"
            )
            continue
        level = 0
        for number in uses.order:
            first = next((at for at, x in enumerate(maps) if vars(x).get("uses", 0) >> number & 1), None)
            if first is not None:  # a final norm that is applied to every map belongs to the last
                level = levels[id(tensors[number])] = max(level, first)
        break
    return description | {
        "layers": _layers(model, state, levels, before, classifiers),
        "recipe": _recipe(model),
    }


def _sizes(own: list[int]) -> Iterator[tuple[int, tuple[int, int]]]:
    """What an image's sides may have to be multiples of, and a size that tries it. 0 is its own size only."""
    yield 1, _ODD_SIZE
    usual = (14, 16, 28, 32, 64, 128) if own[0] % 14 == 0 else (16, 32, 64, 128)
    for multiple in dict.fromkeys((*usual, math.lcm(*own), 14)):
        height, width = (-(-side // multiple) | 1 for side in _ODD_SIZE)
        yield multiple, (height * multiple, max(width, height + 2) * multiple)
    yield 0, (own[0], own[1])


def _maps(maps: list[Tensor], size: tuple[int, int], multiple: int) -> dict[str, Any]:
    strides = [min(_STRIDES, key=lambda stride: abs(math.log(x.shape[3] * stride / size[1]))) for x in maps]
    lacking = [
        side // stride - length
        for x, stride in zip(maps, strides, strict=True)
        for side, length in zip(size, x.shape[2:], strict=True)
    ]
    if not maps or not all(len(x) == 2 for x in maps) or not all(-2 <= cells <= 6 for cells in lacking):
        raise ValueError("their sizes do not follow the image's")
    cells = [[-(-side // stride) for side in size] for stride in strides]
    # MobileViT v2 stretches an odd map to an even one. No crop puts that right, but a larger multiple does.
    if (
        multiple
        and max(lacking) <= 0
        and any(x.shape[2] > h or x.shape[3] > w for x, (h, w) in zip(maps, cells, strict=True))
    ):
        raise ValueError("they are larger than the image")
    listed = [[stride, x.shape[1]] for stride, x in zip(strides, maps, strict=True)]
    return {"problem": "", "maps": listed, "multiple": multiple, "shrinks": max(lacking) > 0}


def _watching(model: nn.Module, before: dict[nn.Module, Any]) -> ExitStack:
    """Fills `before` with the plain convolution, if any, whose output each batch norm is given."""
    hooks = ExitStack()
    for module in model.modules():
        if type(module) in _PLAIN_CONVS:
            hooks.enter_context(module.register_forward_hook(lambda conv, _, y: setattr(y, "conv", conv)))
        elif type(module) in BATCH_NORMS:
            hooks.enter_context(
                module.register_forward_pre_hook(
                    lambda norm, x: before.update({norm: vars(x[0]).get("conv")})
                )
            )
    return hooks


def _layers(
    model: Any,
    state: Mapping[str, Tensor],
    levels: Mapping[int, int],
    before: Mapping[nn.Module, Any],
    classifiers: list[str],
) -> list[list[Any]]:
    """As the fields of `timm_index.Layer`: the body in computing order, and then the head."""
    ranks, found = {number: rank for rank, number in enumerate(levels)}, []
    for path, module in model.named_modules(remove_duplicate=False):
        start = f"{path}." if path else ""
        own = {
            leaf: state[start + leaf]
            for leaf in (*module._parameters, *module._buffers)
            if start + leaf in state
        }
        kind, leaves = _kind(module, own)
        rows = [(path, kind, own["weight"])] if kind else []
        for leaf, tensor in own.items():
            if leaf not in leaves:
                kind = "parameter" if leaf in module._parameters else "buffer"
                rows.append((start + leaf, kind if tensor.is_floating_point() else "index", tensor))
        for key, kind, tensor in rows:
            # Without a run, all that is known is that the classifier is no part of the body.
            level = levels.get(id(tensor), -1) if levels else -(key in classifiers)
            row = [key, kind, list(tensor.shape), level]
            if key == path:
                row += ["bias" in own, *([module.groups, module.stride[0]] if kind == "conv" else [])]
            found.append((ranks.get(id(tensor), len(ranks)), module, row))
    found.sort(key=lambda entry: entry[0])
    for (_, previous, earlier), (_, module, row) in pairwise(found):
        if row[1] == "batchnorm" and earlier[1] == "conv" and before.get(module) is previous:
            row[1] = "its batchnorm"
    return [row for _, _, row in found]


def _kind(module: nn.Module, own: Mapping[str, Tensor]) -> tuple[str, set[str]]:
    """The kind of layer that the module is, if any, and the tensors that make it one."""
    both, statistics = {"weight", "bias"}, {"running_mean", "running_var", "num_batches_tracked"}
    if isinstance(module, nn.Conv2d | nn.Linear):
        return "conv" if isinstance(module, nn.Conv2d) else "linear", both
    if type(module) in BATCH_NORMS and own.keys() == both | statistics:
        return "batchnorm", both | statistics
    name = type(module).__name__
    if "Norm" in name and "Batch" not in name and "Response" not in name and {"weight"} <= own.keys() <= both:
        is_plain = all(tensor is None or tensor.ndim == 1 for tensor in own.values())
        if is_plain and own["weight"] is not None and isinstance(getattr(module, "eps", None), float):
            return "norm", both
    return "", set()


def _recipe(model: nn.Module) -> str:
    """Equal for two models whose layers have the same types and settings."""
    digest = hashlib.sha256()
    for path, module in model.named_modules():
        if "Drop" not in type(module).__name__ and type(module) is not nn.Identity:
            settings = {
                name: value.__name__ if hasattr(value, "__name__") else value
                for name, value in vars(module).items()
                if not _IDLE.search(name)
                and (isinstance(value, int | float | str | tuple | list) or hasattr(value, "__name__"))
                and not (isinstance(module, nn.Linear) and name == "out_features")
            }
            digest.update(f"{path} {type(module).__name__} {settings}".encode())
    return digest.hexdigest()[:8]


def _inputs(name: str) -> list[list[Any]]:
    """Each mean and std that its published weights take, with their tags. The default weights' come first."""
    configs = [timm.models.get_pretrained_cfg(name), *timm.models.get_arch_pretrained_cfgs(name).values()]
    tags: dict[Any, dict[str, None]] = {}
    for config in filter(None, configs):
        tags.setdefault((tuple(config.mean), tuple(config.std)), {})[config.tag or ""] = None
    return [[list(mean), list(std), list(own)] for (mean, std), own in tags.items()]


if __name__ == "__main__":
    if timm.is_model(sys.argv[1]):
        print(json.dumps(describe(sys.argv[1], json.loads(sys.argv[2]))))
