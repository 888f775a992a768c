"""One nn.Module for each kind of module in a checkpoint.

A convolution owns its norm, so that the names are canonical, but `forward` is the convolution alone:
a hook on it, and a hook on its norm, each see one step.
"""

from collections.abc import Callable
from dataclasses import fields
from itertools import count, takewhile
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from weightport.detector import winograd
from weightport.model import modules, tensors
from weightport.model.checkpoint import Checkpoint
from weightport.model.conventions import Conventions
from weightport.model.errors import WeightportError

_STATISTICS = ("mean", "var")
_Kernel = tuple[Tensor, Tensor | None]  # a weight and a bias


class Stored(nn.Module):
    """Holds float32 copies of a checkpoint module's tensors, under the same field names."""

    kind: ClassVar[type]
    weight: nn.Parameter
    bias: nn.Parameter

    def __init__(self, source: modules.Module) -> None:
        super().__init__()
        self._keys: dict[str, str] = {}
        self._plain_fields: dict[str, Any] = {}
        for item in fields(source):
            value = getattr(source, item.name)
            if not isinstance(value, tensors.Tensor):
                self._plain_fields[item.name] = value
                setattr(self, item.name, value)
                continue
            self._keys[item.name] = value.key
            copy = torch.empty(value.shape)
            if not copy.is_meta:  # under `torch.device("meta")`, nothing is read
                copy = torch.from_numpy(np.array(value.load(), np.float32, order="C"))
            if item.name in _STATISTICS:
                self.register_buffer(item.name, copy)
            else:
                self.register_parameter(item.name, nn.Parameter(copy))

    def stored(self) -> modules.Module:
        """A copy of the present values, which further training leaves alone."""
        copies = {
            name: tensors.Tensor.of(np.array(getattr(self, name).detach().cpu().numpy(), order="C"), key)
            for name, key in self._keys.items()
        }
        return self.kind(**copies, **self._plain_fields)


class BatchNorm(Stored):
    """Uses its stored statistics, in training too, unless `measures` is set."""

    kind = modules.BatchNorm
    mean: Tensor
    var: Tensor

    def __init__(self, source: modules.Module, eps: float) -> None:
        super().__init__(source)
        self.eps = eps
        self.measures = False

    @property
    def is_measuring(self) -> bool:
        return self.training and self.measures

    def forward(self, x: Tensor) -> Tensor:
        # One value per channel has no variance, and a head may be given no regions at all.
        if self.is_measuring and x.numel() > x.shape[1]:
            x = x.contiguous() if x.is_cpu else x  # the CPU's channels-last sums are ten times less exact
            return F.batch_norm(x, self.mean, self.var, self.weight, self.bias, True, eps=self.eps)
        return _per_channel(x, *self.scale_and_shift())

    def scale_and_shift(self) -> tuple[Tensor, Tensor]:
        scale = self.weight * (self.var + self.eps).rsqrt()
        return scale, self.bias - self.mean * scale


class Affine(Stored):
    kind = modules.Affine

    def forward(self, x: Tensor) -> Tensor:
        return _per_channel(x, self.weight, self.bias)

    def scale_and_shift(self) -> tuple[Tensor, Tensor]:
        return self.weight, self.bias


class GroupNorm(Stored):
    kind = modules.GroupNorm

    def __init__(self, source: modules.Module, groups: int, eps: float) -> None:
        super().__init__(source)
        self.groups, self.eps = groups, eps
        if groups < 1 or len(self.weight) % groups:
            raise WeightportError(
                f"{source.weight.key} has {len(self.weight)} channels, which do not make {groups} groups.",
                "State the group count with --set norm_groups=N.",
                source.weight.key,
            )

    def forward(self, x: Tensor) -> Tensor:
        return F.group_norm(x, self.groups, self.weight, self.bias, self.eps)


class ChannelNorm(Stored):
    kind: ClassVar[type] = modules.ChannelNorm

    def forward(self, x: Tensor) -> Tensor:
        cells = x.permute(0, 2, 3, 1)
        return F.layer_norm(
            cells, self.weight.shape, self.weight, self.bias, modules.ChannelNorm.EPS
        ).permute(0, 3, 1, 2)


class ChannelLayerNorm(ChannelNorm):
    """One that follows no convolution, and so is stored as a layer of its own."""

    kind = modules.LayerNorm


class LayerNorm(Stored):
    kind = modules.LayerNorm

    def __init__(self, source: modules.Module, eps: float) -> None:
        super().__init__(source)
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, self.weight.shape, self.weight, self.bias, self.eps)


Norm = BatchNorm | Affine | GroupNorm | ChannelNorm


def _per_channel(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return torch.addcmul(shift.to(x.dtype)[:, None, None], x, scale.to(x.dtype)[:, None, None])


def margins(padding: str, length: int, kernel: int, stride: int) -> tuple[int, int]:
    """The cells added before and after one axis. A negative number takes a cell away."""
    half = 0 if padding == "valid" else kernel // 2
    if stride == 1 or padding in ("symmetric", "valid"):
        return half, half
    if padding == "leading":
        return half, half - 1
    total = max(kernel - (length % stride or stride), 0)
    return total // 2, total - total // 2


def padded(x: Tensor, padding: str, kernel: int, stride: int, value: float = 0) -> tuple[Tensor, int]:
    """`x` with its margins, and the equal margin that is still to be left to the operator."""
    (top, bottom), (left, right) = (margins(padding, length, kernel, stride) for length in x.shape[2:])
    if top == bottom == left == right:
        return x, top
    return F.pad(x, (left, right, top, bottom), value=value), 0


class Pool(nn.Module):
    """Halves both sides. `padding` is a convention's, or "down" or "up" to round an odd side."""

    def __init__(self, side: int, padding: str, averages: bool = False) -> None:
        super().__init__()
        self.side, self.padding, self.averages = side, padding, averages

    def forward(self, x: Tensor) -> Tensor:
        if self.averages:
            return F.avg_pool2d(x, self.side, 2, ceil_mode=self.padding == "up", count_include_pad=False)
        if self.side == 1:
            return x[:, :, ::2, ::2]
        x, margin = (x, 0) if self.padding == "down" else padded(x, self.padding, self.side, 2, -float("inf"))
        return F.max_pool2d(x, self.side, 2, margin)


class Conv(Stored):
    """Keeps the size of its input at stride 1."""

    kind = modules.Conv

    def __init__(self, source: modules.Module, stride: int, padding: str, groups: int) -> None:
        super().__init__(source)
        self.stride, self.padding, self.groups = stride, padding, groups
        self.dilation = 1  # only at stride 1
        self.prenorm: Norm | None = None
        self.norm: Norm | None = None
        self.fast = False
        self.rounds_as_released = False
        self._kept: dict[object, tuple[object, Any]] = {}

    def forward(self, x: Tensor) -> Tensor:
        return self._convolve(x, None)

    def normed(self, x: Tensor) -> Tensor:
        """The convolution, then its norm if it has one."""
        norm = self.norm
        if self.fast and (
            isinstance(norm, Affine) or (isinstance(norm, BatchNorm) and not norm.is_measuring)
        ):
            return self._convolve(x, norm)
        return self(x) if norm is None else norm(self(x))

    def speed_up(self) -> None:
        """From now on, compute by faster means where there are any."""
        self.fast = True
        self.weight.data = self.weight.data.contiguous(memory_format=torch.channels_last)

    def _apply(self, *arguments: Any, **options: Any) -> Self:
        super()._apply(*arguments, **options)
        self._kept.clear()
        if self.weight.is_mps:  # its channels-last kernels have a history of wrong results
            self.weight.data = self.weight.data.contiguous()
        return self

    def train(self, mode: bool = True) -> Self:
        self._kept.clear()
        return super().train(mode)

    def _convolve(self, x: Tensor, folded: BatchNorm | Affine | None) -> Tensor:
        keeps = self.fast and self._is_constant(folded)
        tiles = None
        if self.fast and self.stride == self.dilation == 1:
            tiles = winograd.tiles_for(
                x, self.weight, kernels_kept=keeps, as_released=self.rounds_as_released
            )
        weight, bias = (self._kept_kernel if keeps else self._kernel)(folded, tiles)
        if tiles:
            return winograd.convolve(x, weight, bias, tiles)
        x, margin = padded(x, self.padding, weight.shape[2], self.stride)
        return F.conv2d(x, weight, bias, self.stride, margin * self.dilation, self.dilation, self.groups)

    def _kernel(self, folded: BatchNorm | Affine | None, tiles: winograd.Tiles | None = None) -> _Kernel:
        """Transformed for Winograd's tiles, if there are any.

        Folding is part of the graph, so the gradients are those of the separate layers.
        """
        weight: Tensor = self.weight
        bias: Tensor | None = self.bias
        if folded is not None:
            learns = folded.weight.requires_grad
            scale, shift = (
                folded.scale_and_shift() if learns else self._keep("norm", folded.scale_and_shift, folded)
            )
            weight, bias = (
                weight * scale[:, None, None, None],
                shift if bias is None else bias * scale + shift,
            )
        return winograd.transform_kernels(weight, tiles) if tiles else weight, bias

    def _is_constant(self, folded: BatchNorm | Affine | None) -> bool:
        if not self.training and not torch.is_grad_enabled():
            return True
        return not self.weight.requires_grad and not (folded is not None and folded.weight.requires_grad)

    def _kept_kernel(self, folded: BatchNorm | Affine | None, tiles: winograd.Tiles | None) -> _Kernel:
        def kernel() -> _Kernel:
            weight, bias = self._kernel(folded, tiles)
            if tiles and not self.rounds_as_released:
                weight = weight.mT.contiguous().mT  # as the products read it fastest
            return weight, bias

        return self._keep((folded is not None, tiles and tiles.side), kernel, self, folded or self)

    def _keep(self, key: object, compute: Callable[[], Any], *sources: nn.Module) -> Any:
        """Computed again only when a tensor of these layers has changed."""
        if torch.compiler.is_compiling():
            return compute()
        held = (t for layer in sources for t in (*layer._parameters.values(), *layer._buffers.values()))
        stamp = [(t.data_ptr(), t._version) for t in held if t is not None]
        if key not in self._kept or self._kept[key][0] != stamp:
            with torch.inference_mode(False), torch.no_grad():
                self._kept[key] = stamp, compute()
        return self._kept[key][1]


class Deconv(Stored):
    """Doubles the height and the width."""

    kind = modules.Deconv

    def forward(self, x: Tensor) -> Tensor:
        return F.conv_transpose2d(x, self.weight, self.bias, 2, self.weight.shape[2] // 2 - 1)


class Linear(Stored):
    kind = modules.Linear

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias)


class Parameter(Stored):
    kind = modules.Parameter

    def forward(self, x: Tensor) -> Tensor:
        """Its value, to be combined with `x`."""
        return self.weight.to(x.dtype)


def build(checkpoint: Checkpoint, name: str, stride: int = 1, padding: str = "symmetric") -> Any:
    """The layer of that name, with its norms."""
    source = checkpoint.modules.get(name)
    if source is None:
        raise WeightportError(
            f"The network cannot be built: it has no {name}.",
            "To see what was read: weightport inspect",
            name,
        )
    if isinstance(source, modules.LayerNorm):
        return LayerNorm(source, checkpoint.conventions.layer_norm_eps)
    if not isinstance(source, modules.Conv):
        return {"deconv": Deconv, "linear": Linear, "parameter": Parameter}[source.kind](source)
    conv = Conv(source, stride, padding, checkpoint.architecture.slots[name].groups)
    for side in ("prenorm", "norm"):
        if norm := checkpoint.modules.get(f"{name}.{side}"):
            setattr(conv, side, build_norm(norm, checkpoint.conventions))
    return conv


def build_norm(source: modules.Module, conventions: Conventions) -> Norm:
    if isinstance(source, modules.BatchNorm):
        return BatchNorm(source, conventions.norm_eps)
    if isinstance(source, modules.GroupNorm):
        return GroupNorm(source, conventions.norm_groups, conventions.norm_eps)
    return ChannelNorm(source) if isinstance(source, modules.ChannelNorm) else Affine(source)


def numbered(checkpoint: Checkpoint, prefix: str) -> dict[str, Any]:
    """For "mask.conv": {"conv1": ..., "conv2": ...}, as many as there are."""
    present = takewhile(checkpoint.modules.__contains__, (f"{prefix}{i}" for i in count(1)))
    return {name.rpartition(".")[2]: build(checkpoint, name) for name in present}


class Stack(nn.Module):
    """Runs of numbered layers, as every head has."""

    def __init__(self, checkpoint: Checkpoint, component: str, relu_first: bool = False) -> None:
        super().__init__()
        self.relu_first = relu_first
        convs, fcs = numbered(checkpoint, f"{component}.conv"), numbered(checkpoint, f"{component}.fc")
        for name, layer in (convs | fcs).items():
            self.add_module(name, layer)
        self.convs: tuple[Conv, ...] = tuple(convs.values())
        self.fcs: tuple[Linear, ...] = tuple(fcs.values())

    def forward(self, x: Tensor) -> Any:
        """Each layer and a ReLU. The map is flattened before the first fully connected one."""
        for conv in self.convs:
            x = conv.norm(conv(x).relu_()) if self.relu_first and conv.norm else conv.normed(x).relu_()
        for fc in self.fcs:
            x = fc(x.flatten(1)).relu_()
        return x
