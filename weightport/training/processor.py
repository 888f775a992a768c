"""Which 16-bit formats this processor has instructions for, and what bfloat16 gains on it."""

import time
from functools import cache

import torch
from torch.nn import functional as F

from weightport.detector import winograd
from weightport.detector.tf32 import full_precision

# As `torch.cpu.get_capabilities` names them, for x86 and then Arm. oneDNN's own test counts emulation.
_INSTRUCTIONS = {
    "bfloat16": ("avx512_bf16", "amx_bf16", "bf16"),
    "float16": ("avx512_fp16", "amx_fp16", "fp16_arith"),
}
_WIDTH, _SIDE, _ROUNDS = 256, 48, 4


def has_native(precision: str) -> bool | None:
    """None if this torch is too old to tell."""
    if not hasattr(torch.cpu, "get_capabilities"):
        return None
    return any(torch.cpu.get_capabilities().get(name) for name in _INSTRUCTIONS[precision])


@cache
@full_precision()
@torch.enable_grad()
def bfloat16_gain() -> float:
    """The time in float32 over that in bfloat16, of a 3x3 convolution and two linear layers, both ways.

    Each format computes as the detector would, so float32 has Winograd's convolution.
    """
    shapes = (1, _SIDE, _SIDE, _WIDTH), (_WIDTH, 3, 3, _WIDTH), (4 * _WIDTH, _WIDTH), (_WIDTH, 4 * _WIDTH)
    generator = torch.Generator().manual_seed(0)
    tensors = [torch.randn(shape, generator=generator, requires_grad=True) for shape in shapes]

    def seconds(is_mixed: bool) -> float:
        began = time.perf_counter()
        x, kernel = (tensor.permute(0, 3, 1, 2) for tensor in tensors[:2])
        with torch.autocast("cpu", torch.bfloat16, enabled=is_mixed):
            if is_mixed:
                x = F.conv2d(x, kernel, padding=1)
            else:
                x = winograd.convolve(
                    x, winograd.transform_kernels(kernel, winograd.SMALL), None, winograd.SMALL
                )
            x = F.linear(F.linear(x.permute(0, 2, 3, 1).relu(), tensors[2]).relu(), tensors[3])
        torch.autograd.grad(x, tensors, torch.ones_like(x))
        return time.perf_counter() - began

    exact, mixed = zip(*((seconds(False), seconds(True)) for _ in range(_ROUNDS)), strict=True)
    return min(exact) / min(mixed)
