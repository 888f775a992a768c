"""ResNet with deformable convolutions, through torchvision's operator."""

import torch
from torch import Tensor
from torchvision.ops import deform_conv2d

from weightport.detector.bodies.resnet import Block, ResNetBody
from weightport.detector.layers import Affine, BatchNorm, Conv, build, padded
from weightport.model.checkpoint import Checkpoint
from weightport.model.families.deformable_resnet import OFFSETS, SHIFTS, DeformableResNet


class DeformableConv(Conv):
    """Takes the place of a plain convolution, with its tensors and its norm."""

    def __init__(self, checkpoint: Checkpoint, name: str, plain: Conv) -> None:
        super().__init__(checkpoint.modules[name], plain.stride, plain.padding, plain.groups)
        family = checkpoint.architecture.body
        assert isinstance(family, DeformableResNet)
        self.offset_groups, self.modulated = family.offset_groups, family.modulated
        self.offsets: Conv = build(checkpoint, f"{name}.{OFFSETS}", plain.stride, plain.padding)
        self.norm = plain.norm
        self.dilation = self.offsets.dilation = plain.dilation

    def _convolve(self, x: Tensor, folded: BatchNorm | Affine | None) -> Tensor:
        # The operator has no bfloat16, and on a CPU autocast does not know that.
        outputs, shifts = self.offsets(x).float(), SHIFTS * self.offset_groups
        weights = outputs[:, shifts:].sigmoid() if self.modulated else None
        x, margin = padded(x, self.padding, 3, self.stride)
        window = ((number, number) for number in (self.stride, margin * self.dilation, self.dilation))
        with torch.autocast(x.device.type, enabled=False):
            kernel = self._kernel(folded)
            return deform_conv2d(x.float(), outputs[:, :shifts], *kernel, *window, mask=weights).to(x.dtype)


class DeformableBlock(Block):
    def _conv(self, checkpoint: Checkpoint, name: str, stride: int, padding: str) -> Conv:
        plain = super()._conv(checkpoint, name, stride, padding)
        is_deformed = f"{name}.{OFFSETS}" in checkpoint.architecture.slots
        return DeformableConv(checkpoint, name, plain) if is_deformed else plain


class DeformableResNetBody(ResNetBody):
    block = DeformableBlock
