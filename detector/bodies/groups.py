"""Building blocks of ViT, Swin and ConvNeXt: nested layers, residual branches and activations."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from weightport.detector.layers import build
from weightport.model.checkpoint import Checkpoint


class Group(nn.Module):
    """The layers under one prefix, nested as their names are. `group["mlp.fc1"]` gives one."""

    def __init__(
        self, checkpoint: Checkpoint, prefix: str, blocks: dict[str, nn.Module] | None = None
    ) -> None:
        """`blocks` are groups of their own, by their full names."""
        super().__init__()
        blocks, self._layers = blocks or {}, dict[str, Any]()
        for name, slot in checkpoint.architecture.slots.items():
            if name.startswith(f"{prefix}.") and name in checkpoint.modules:
                if slot.block in blocks:
                    self._put(slot.block.removeprefix(f"{prefix}."), blocks[slot.block])
                else:
                    padding = "valid" if slot.stride > 1 else "symmetric"
                    self._put(name.removeprefix(f"{prefix}."), build(checkpoint, name, slot.stride, padding))

    def _put(self, name: str, layer: nn.Module) -> None:
        *path, last = name.split(".")
        parent: nn.Module = self
        for step in path:
            if not hasattr(parent, step):
                parent.add_module(step, nn.Module())
            parent = parent.get_submodule(step)
        parent.add_module(last, layer)
        self._layers[name] = layer

    def __getitem__(self, name: str) -> Any:
        return self._layers[name]

    def __contains__(self, name: str) -> bool:
        return name in self._layers

    def apply_any(self, name: str, x: Tensor) -> Tensor:
        """`x` through that layer, if there is one."""
        return self[name](x) if name in self else x


class Residual(Group):
    """A block whose branches are left out at random in training, for each image (stochastic depth)."""

    drop_prob = 0.0

    def added(self, x: Tensor, branch: Tensor, scale: str = "") -> Tensor:
        """`scale` names the branch's layer scale, which it may lack."""
        if self.training and self.drop_prob:
            kept = torch.rand(len(x), *(1,) * (x.ndim - 1), device=x.device) >= self.drop_prob
            branch = branch * (kept.to(branch.dtype) / (1 - self.drop_prob))
        return torch.addcmul(x, branch, self[scale](x)) if scale in self else x + branch


def activate(x: Tensor, activation: str) -> Tensor:
    if activation == "quick-gelu":
        return x * torch.sigmoid(1.702 * x)
    return F.gelu(x, approximate="tanh" if activation == "gelu-tanh" else "none")


def in_whole_patches(pixels: Tensor, patch: int, partial_patches: str) -> Tensor:
    """The convolution itself drops what is left over."""
    if partial_patches == "dropped":
        return pixels
    height, width = ((side + patch - 1) // patch * patch - side for side in pixels.shape[2:])
    return F.pad(pixels, (0, width, 0, height))


def channels_last(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1)


def channels_first(x: Tensor) -> Tensor:
    return x.permute(0, 3, 1, 2)
