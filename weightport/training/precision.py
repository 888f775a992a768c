"""Mixed precision: choose float32, bfloat16 or float16 for the hardware."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from weightport.model.errors import WeightportError
from weightport.model.findings import Finding, rule
from weightport.training.processor import bfloat16_gain, has_native

PRECISIONS = ("float32", "bfloat16", "float16")
FIRST_LOSS_SCALE, STEPS_BEFORE_DOUBLING = 2.0**10, 1000
# The layers that are timed gain the most, so a whole step gains less. Narrow bodies have few such layers.
_LEAST_GAIN, _LEAST_WIDTH = 1.3, 256


def choose_precision(device: torch.device, width: int = _LEAST_WIDTH) -> tuple[str, str]:
    """The format and the reason, for a body whose last map has `width` channels.

    A 16-bit format that the hardware only emulates is many times slower.
    """
    if device.type == "cuda":
        major = torch.cuda.get_device_capability(device)[0]
        if major >= 8:
            return "bfloat16", "the GPU computes in it natively"
        if major >= 7:
            return "float16", "the GPU has tensor cores for it, and none for bfloat16"
        return "float32", "the GPU has no tensor cores"
    if device.type != "cpu":
        return "float32", f"16-bit arithmetic is not known to pay on this {device.type.upper()} device"
    if not has_native("bfloat16"):
        return "float32", "torch reports no bfloat16 instructions in this processor"
    if width < _LEAST_WIDTH:
        return "float32", "the body is too narrow to gain from bfloat16"
    gain = bfloat16_gain()
    timed = f"sample layers ran {gain:.1f} times as fast in this processor's bfloat16"
    if gain < _LEAST_GAIN:
        return "float32", f"{timed}, which is too little"
    return "bfloat16", timed


def check_precision(
    precision: str, device: torch.device, remedy: str = "Use --precision float16 or float32."
) -> None:
    """`torch.cuda.is_bf16_supported` counts emulation, and looks at another GPU than `device`."""
    if precision == "bfloat16" and device.type == "cuda" and torch.cuda.get_device_capability(device)[0] < 8:
        raise WeightportError(f"The GPU {device} is older than Ampere, so it has no bfloat16.", remedy)


@rule("cpu-precision")
def cpu_precision(precision: str, device: torch.device) -> Iterator[Finding]:
    """The run trains in 16 bits on a CPU.

    A processor without instructions for the format emulates it, which can take 20 times as long. One that
    has them gets bfloat16 by default if that measures faster, but no AP has been measured in it.
    `--precision float32` trains as the measured runs did. A resumed run keeps the precision that it had.
    """
    if device.type != "cpu" or precision == "float32":
        return
    if has_native(precision) is False:
        message = f"This processor only emulates {precision}, which can take 20 times as long as float32."
    else:
        message = f"Training is in {precision}. weightport's AP figures were measured in float32 only."
    remedy = "To train in float32, start a new run with --precision float32."
    yield Finding.note("cpu-precision", where="--precision", message=message, remedy=remedy)


def autocast(precision: str, device: torch.device) -> AbstractContextManager[Any]:
    if precision == "float32":
        return nullcontext()
    return torch.autocast(device.type, getattr(torch, precision))


def grad_scaler(precision: str, device: torch.device) -> torch.amp.GradScaler:
    """Keeps float16 gradients from underflowing. In the other formats it does nothing."""
    return torch.amp.GradScaler(
        device.type, FIRST_LOSS_SCALE, growth_interval=STEPS_BEFORE_DOUBLING, enabled=precision == "float16"
    )
