"""Builds timm's models, without the time and the random numbers that initial weights cost."""

from collections.abc import Callable, Mapping
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class _WithoutInitialValues(TorchFunctionMode):
    """Passes over every in-place change to a parameter. Buffers, such as position tables, are computed."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, function.__name__
        subject = args[0] if args else kwargs.get("tensor")
        is_in_place = name.endswith("_") and not name.endswith("__") and name != "requires_grad_"
        if is_in_place and (isinstance(subject, nn.Parameter) or getattr(subject, "is_meta", False)):
            return subject
        return function(*args, **kwargs)


def create_model(name: str, arguments: Mapping[str, Any], device: str = "") -> Any:
    """In eval mode, with parameters that hold no values yet. Nothing is downloaded or read."""
    with (
        torch.random.fork_rng(devices=[]),
        torch.device(device or torch.get_default_device()),
        _WithoutInitialValues(),
    ):
        return timm.models.model_entrypoint(name)(pretrained=False, **arguments).eval()


def feature_maps(model: Any, pixels: Tensor, normed: bool, indices: list[int] | None = None) -> list[Tensor]:
    """(N, C, H, W), by default all of them. `normed`: with the final norm, which `features_only` drops."""
    return model.forward_intermediates(pixels, indices=indices, norm=normed, intermediates_only=True)
