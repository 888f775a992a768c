"""Mixed precision: choose float32, bfloat16 or float16 for the hardware."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from weightport.model.errors import WeightportError

PRECISIONS = ("float32", "bfloat16", "float16")
FIRST_LOSS_SCALE, STEPS_BEFORE_DOUBLING = 2.0**10, 1000


def choose_precision(device: torch.device) -> tuple[str, str]:
    """The format and the reason. A 16-bit format that the hardware only emulates is many times slower."""
    if device.type == "cuda":
        major = torch.cuda.get_device_capability(device)[0]
        if major >= 8:
            return "bfloat16", "the GPU computes in it natively"
        if major >= 7:
            return "float16", "the GPU has tensor cores for it, and none for bfloat16"
        return "float32", "the GPU has no tensor cores"
    return "float32", f"16-bit arithmetic is not known to pay on this {device.type.upper()} device"


def check_precision(precision: str, device: torch.device) -> None:
    if precision == "bfloat16" and device.type == "cuda" and not torch.cuda.is_bf16_supported():
        raise WeightportError("This GPU cannot compute in bfloat16.", "Use --precision float16 or float32.")


def autocast(precision: str, device: torch.device) -> AbstractContextManager[Any]:
    if precision == "float32":
        return nullcontext()
    return torch.autocast(device.type, getattr(torch, precision))


def grad_scaler(precision: str, device: torch.device) -> torch.amp.GradScaler:
    """Keeps float16 gradients from underflowing. In the other formats it does nothing."""
    return torch.amp.GradScaler(
        device.type, FIRST_LOSS_SCALE, growth_interval=STEPS_BEFORE_DOUBLING, enabled=precision == "float16"
    )
