"""A checkpoint's body, with its preprocessing and its classifier."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from weightport.detector.families import MODULES
from weightport.detector.layers import Conv, Stored
from weightport.detector.parts import Body
from weightport.detector.preprocessing import ImageSize, input_shape, normalised_batch, resize
from weightport.detector.structures import Batch, Size
from weightport.model.checkpoint import Checkpoint
from weightport.model.conventions import Conventions
from weightport.model.errors import WeightportError

_MOST_PIXELS = 50_000_000  # the feature maps of this many already take over 20 GB
SMALLEST_CANVAS = 32  # below this, a body's last map would have no cells


def checked_input_size(original: Size, size: ImageSize, conventions: Conventions) -> Size:
    """The size of an image after resizing. One that would be too large is refused."""
    height, width = input_shape(original, size, conventions)
    if height * width > _MOST_PIXELS:
        raise WeightportError(
            f"An image of {width}x{height} is over the {_MOST_PIXELS // 10**6} megapixels "
            "that the network may be given.",
            "Use a smaller --image-size, or --tile.",
        )
    return height, width


class Backbone(nn.Module):
    """The body of any checkpoint, in eval mode on the CPU. Its modules have the canonical names.

    Args:
        fast: fold norms and use faster kernels. The result is the same, but layers' hooks are skipped.
    """

    def __init__(self, checkpoint: Checkpoint, *, fast: bool = False) -> None:
        super().__init__()
        self.conventions = checkpoint.conventions
        self.architecture = checkpoint.architecture
        self.class_names = checkpoint.class_names
        self.fast = fast
        neck = self.architecture.neck
        self.size_multiple = math.lcm(neck.size_multiple, checkpoint.conventions.pad_to) if neck else 1
        self._without_modules = replace(checkpoint, modules={})
        self.body_part: Body = self._adopted(MODULES[self.architecture.body.NAME](checkpoint))
        self.last_stage = ""  # the last that `stages` computes; "" for all
        self.eval()

    def _adopted(self, part: Any) -> Any:
        for name, layer in part.layers.items():
            self.add_module(name, layer)
            for module in layer.modules():
                if self.fast and isinstance(module, Conv):
                    module.speed_up()
        return part

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def prepare(self, images: Sequence[Tensor], size: ImageSize = None, canvas: Size | None = None) -> Batch:
        """
        Args:
            images: each (bands, H, W) from 0 to 255, with three bands as RGB.
            canvas: pad to this size at least.
        """
        originals = tuple((image.shape[1], image.shape[2]) for image in images)
        sizes = tuple(self.input_size(original, size) for original in originals)
        resized = [
            resize(image.to(self.device), shape, self.conventions.resize)
            for image, shape in zip(images, sizes, strict=True)
        ]
        padded = self.padded_size(*sizes, canvas or sizes[0])
        return Batch(normalised_batch(resized, padded, self.conventions), sizes, originals)

    def input_size(self, original: Size, size: ImageSize = None) -> Size:
        return checked_input_size(original, size, self.conventions)

    def padded_size(self, *sizes: Size) -> Size:
        """The size of a batch that holds images of these sizes."""
        height, width = (
            -(-max(SMALLEST_CANVAS, *lengths) // self.size_multiple) * self.size_multiple
            for lengths in zip(*sizes, strict=True)
        )
        return height, width

    def stages(self, pixels: Tensor) -> dict[str, Tensor]:
        """The output of each stage, by its name."""
        if self.fast and not pixels.is_mps:
            pixels = pixels.contiguous(memory_format=torch.channels_last)
        return self.body_part.stages(pixels, self.last_stage)

    def logits(self, pixels: Tensor) -> Tensor:
        """(N, classes), from the classifier."""
        return self.body_part.logits(self.stages(pixels))

    def to_checkpoint(self) -> Checkpoint:
        stored = {name: m.stored() for name, m in self.named_modules() if isinstance(m, Stored)}
        return replace(self._without_modules, modules=stored, conventions=self.conventions)
