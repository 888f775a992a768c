"""The stages of ResNet, pre-activation ResNet and VGG."""

from torch import Tensor, nn
from torch.nn import functional as F

from weightport.detector.layers import Conv, build, padded
from weightport.model import names
from weightport.model.checkpoint import Checkpoint
from weightport.model.modules import output_width


class Block(nn.Module):
    """A residual block of two or three convolutions."""

    def __init__(self, checkpoint: Checkpoint, name: str, stride: int) -> None:
        super().__init__()
        conventions = checkpoint.conventions
        length = 3 if checkpoint.architecture.block == "bottleneck" else 2
        strided = 2 if length == 3 and conventions.stride_in == "3x3" else 1
        padding = conv_padding(conventions.padding)
        self.convs: tuple[Conv, ...] = tuple(
            build(checkpoint, f"{name}.conv{i}", stride if i == strided else 1, padding)
            for i in range(1, length + 1)
        )
        for i, conv in enumerate(self.convs, 1):
            self.add_module(f"conv{i}", conv)
        projects = stride > 1 or f"{name}.shortcut" in checkpoint.modules
        self.shortcut: Conv | None = (
            build(checkpoint, f"{name}.shortcut", stride, padding) if projects else None
        )

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for conv in self.convs[:-1]:
            y = conv.normed(y).relu_()
        y = self.convs[-1].normed(y)
        return y.add_(self.shortcut.normed(x) if self.shortcut else x).relu_()


class PreActivationBlock(Block):
    """Norm and ReLU come before each convolution, and nothing follows the sum."""

    def forward(self, x: Tensor) -> Tensor:
        y = activated = _activated(self.convs[0], x)
        for conv, following in zip(self.convs, self.convs[1:], strict=False):
            y = _activated(following, conv.normed(y))
        y = self.convs[-1].normed(y)
        return y.add_(self.shortcut.normed(activated) if self.shortcut else x)


def _activated(conv: Conv, x: Tensor) -> Tensor:
    return conv.prenorm(x).relu_() if conv.prenorm else x.relu()


class VggStage(nn.Sequential):
    """Its output is taken before the pooling that follows it."""

    def __init__(self, checkpoint: Checkpoint, stage: int, length: int) -> None:
        convs: tuple[Conv, ...] = tuple(build(checkpoint, f"vgg{stage}.{b}") for b in range(length))
        super().__init__(*convs)
        self.convs = convs
        self.pools_first = stage > 1

    def forward(self, x: Tensor) -> Tensor:
        if self.pools_first:
            x = F.max_pool2d(x, 2)
        for conv in self.convs:
            x = conv.normed(x).relu_()
        return x


def build_stages(checkpoint: Checkpoint) -> dict[str, nn.Sequential]:
    architecture = checkpoint.architecture
    if architecture.body == "vgg":
        return {f"vgg{s}": VggStage(checkpoint, s, n) for s, n in enumerate(architecture.blocks, 1)}
    block = PreActivationBlock if architecture.body == "preact" else Block
    return {
        f"res{s}": nn.Sequential(
            *(block(checkpoint, f"res{s}.{b}", 2 if b == 0 and s > 2 else 1) for b in range(length))
        )
        for s, length in enumerate(architecture.blocks, 2)
    }


def stage_widths(checkpoint: Checkpoint) -> dict[str, int]:
    stages = ((n, m) for n, m in checkpoint.modules.items() if n.startswith(("res", "vgg")))
    return {name.partition(".")[0]: output_width(m) for name, m in stages if not names.is_norm(name)}


def conv_padding(padding: str) -> str:
    return "symmetric" if padding == "same-pool" else padding


def stem_pool(x: Tensor, padding: str) -> Tensor:
    x, margin = padded(x, padding, 3, 2, -float("inf"))
    return F.max_pool2d(x, 3, 2, margin)
