"""Mixed precision: choose float32, bfloat16 or float16 for the hardware."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from weightport.model.errors import WeightportError

PRECISIONS = ("float32", "bfloat16", "float16")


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


class LossScale:
    """Keeps float16 gradients from underflowing. It is 1 in the other formats."""

    FIRST = 2.0**10
    STEPS_BEFORE_DOUBLING = 1000

    def __init__(self, precision: str) -> None:
        self._adapts = precision == "float16"
        self.value = self.FIRST if self._adapts else 1.0
        self.good_steps = 0

    def lower(self) -> bool:
        """After an overflow. False if the scale cannot be its cause."""
        if not self._adapts or self.value <= 1:
            return False
        self.value /= 2
        self.good_steps = 0
        return True

    def count_good_step(self) -> None:
        self.good_steps += 1
        if self._adapts and self.good_steps % self.STEPS_BEFORE_DOUBLING == 0:
            self.value *= 2
