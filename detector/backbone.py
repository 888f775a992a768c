"""A checkpoint's body, with its preprocessing and its classifier."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from weightport.detector.bodies import build_stages, conv_padding, stem_pool
from weightport.detector.layers import Conv, Linear, Stack, Stored, build, build_norm
from weightport.detector.preprocessing import ImageSize, input_shape, normalised_batch, resize
from weightport.detector.structures import Batch, Size
from weightport.model import names
from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import WeightportError

_MOST_PIXELS = 50_000_000  # the feature maps of this many already take over 20 GB
VGG_SIDE = 7  # of the map that VGG's first hidden layer reads
SMALLEST_CANVAS = 32  # below this, a body's last map would have no cells


class Backbone(nn.Module):
    """The body of any checkpoint, in eval mode on the CPU. Its modules have the canonical names.

    Args:
        fast: compute the same by faster means, which pass by the hooks of single layers.
    """

    def __init__(self, checkpoint: Checkpoint, *, fast: bool = False) -> None:
        super().__init__()
        self.conventions = checkpoint.conventions
        self.architecture = checkpoint.architecture
        self.class_names = checkpoint.class_names
        self.fast = fast
        self.size_multiple = 32 if self.architecture.neck == "fpn" else 1
        self._without_modules = replace(checkpoint, modules={})
        self._build(checkpoint)
        for module in self.modules():
            if fast and isinstance(module, Conv):
                module.speed_up()
        self.eval()

    def _build(self, checkpoint: Checkpoint) -> None:
        padding = conv_padding(self.conventions.padding)
        is_vgg = self.architecture.body == "vgg"
        self.stem: Conv | None = None if is_vgg else build(checkpoint, "stem", 2, padding)
        stages = build_stages(checkpoint)
        for name, stage in stages.items():
            self.add_module(name, stage)
        self.stage_names = tuple(stages)
        final = checkpoint.modules.get(names.FINAL_NORM)
        self.final = nn.ModuleDict({"norm": build_norm(final, self.conventions)}) if final else None
        self.top = Stack(checkpoint, "top") if "top.fc1" in checkpoint.modules else None
        self.classifier: Linear | None = (
            build(checkpoint, "classifier") if "classifier" in checkpoint.modules else None
        )

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def prepare(self, images: Sequence[Tensor], size: ImageSize = None, canvas: Size | None = None) -> Batch:
        """
        Args:
            images: each (3, H, W), RGB from 0 to 255.
            canvas: pad to this size at least.
        """
        originals = tuple((image.shape[1], image.shape[2]) for image in images)
        sizes = tuple(input_shape(original, size, self.conventions) for original in originals)
        if large := [shape for shape in sizes if shape[0] * shape[1] > _MOST_PIXELS]:
            raise WeightportError(
                f"An image of {large[0][1]}x{large[0][0]} is over the {_MOST_PIXELS // 10**6} megapixels "
                "that the network may be given.",
                "Use a smaller --image-size, or cut the image into tiles.",
            )
        resized = [
            resize(image.to(self.device), shape, self.conventions.resize)
            for image, shape in zip(images, sizes, strict=True)
        ]
        height, width = (
            -(-max(SMALLEST_CANVAS, *lengths) // self.size_multiple) * self.size_multiple
            for lengths in zip(*sizes, canvas or sizes[0], strict=True)
        )
        return Batch(normalised_batch(resized, (height, width), self.conventions), sizes, originals)

    def stages(self, pixels: Tensor) -> dict[str, Tensor]:
        """The output of each stage, by its name."""
        x = pixels
        if self.fast and not x.is_mps:
            x = x.contiguous(memory_format=torch.channels_last)
        if self.stem is not None:
            x = stem_pool(self.stem.normed(x).relu_(), self.conventions.padding)
        outputs = {}
        for name in self.stage_names:
            x = outputs[name] = self.get_submodule(name)(x)
        return outputs

    def logits(self, pixels: Tensor) -> Tensor:
        """(N, classes), from the classifier."""
        assert self.classifier is not None
        *_, x = self.stages(pixels).values()
        if self.top is not None:
            return self.classifier(self.top(F.adaptive_avg_pool2d(F.max_pool2d(x, 2), VGG_SIDE)))
        return self.classifier(self.closed(x).mean((2, 3)))

    def closed(self, x: Tensor) -> Tensor:
        """The last stage's output, after the norm and ReLU that end a pre-activation body."""
        return x if self.final is None else self.final["norm"](x).relu_()

    def to_checkpoint(self) -> Checkpoint:
        stored = {name: m.stored() for name, m in self.named_modules() if isinstance(m, Stored)}
        return replace(self._without_modules, modules=stored, conventions=self.conventions)
