"""Parse and check `--device`."""

import re

import torch

from weightport.model.errors import WeightportError


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` is the first of CUDA, MPS and the CPU that is there."""
    name = str(name).strip().lower()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    if not re.fullmatch(r"cpu|mps|cuda(:(0|[1-9][0-9]{0,3}))?", name):
        raise WeightportError(f"{name!r} is not a device.", "Give --device auto, cpu, cuda, cuda:N or mps.")
    if name == "mps" and not torch.backends.mps.is_available():
        raise WeightportError("--device mps was asked for, and there is no Apple GPU.", "Use --device cpu.")
    if name.startswith("cuda"):
        _check_cuda(name)
    return torch.device(name)


def _check_cuda(name: str) -> None:
    if not torch.cuda.is_available():
        built = torch.backends.cuda.is_built()
        cause = "no CUDA device is visible" if built else "this PyTorch was built without CUDA"
        cure = "check the driver and CUDA_VISIBLE_DEVICES" if built else "install a CUDA build of PyTorch"
        raise WeightportError(f"--device {name} was asked for, and {cause}.", f"Use --device cpu, or {cure}.")
    last = torch.cuda.device_count() - 1
    if int(name.partition(":")[2] or 0) > last:
        raise WeightportError(
            f"--device {name} was asked for, and the last CUDA device is cuda:{last}.",
            f"Use --device cuda:{last} or lower.",
        )
