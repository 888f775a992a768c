"""The values that go into a detector and come out of it.

Shape letters, here and in the rest of the package:
    N images, C channels, H and W rows and columns, A anchors per cell, K classes, P keypoints,
    G true objects, R regions, D detections, M the side of a mask.
Boxes are (x1, y1, x2, y2) in pixels and continuous, so that the width is x2 - x1, whatever the conventions.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

import torch
from torch import Tensor

Size = tuple[int, int]  # height, width
_Value = TypeVar("_Value", "Target", "Detections")
_MOST_BYTES_PINNED = 16 << 20


@dataclass(frozen=True)
class Batch:
    """Images that go through the network together.

    Attributes:
        pixels: (N, bands, H, W), as the network sees them: resized, normalised, and padded right and below.
        sizes: of each image after resizing.
    """

    pixels: Tensor
    sizes: tuple[Size, ...]
    original_sizes: tuple[Size, ...]


@dataclass(frozen=True)
class Target:
    """The truth about one training image, in that image's pixels.

    Attributes:
        boxes: (G, 4).
        classes: (G,), int64 from 0.
        masks: (G, H, W), 0 or 1; or (G, M, M), if each is only of its window.
        mask_windows: (G, 4), where whole planes would take too much memory.
        keypoints: (G, P, 3): x, y, and above 0 where it is labelled.
        ignored: (any, 4): crowds and the like, inside which nothing is taught as background.
        extras: what further heads need, by name, with one entry per object.
    """

    boxes: Tensor
    classes: Tensor
    masks: Tensor | None = None
    keypoints: Tensor | None = None
    ignored: Tensor | None = None
    extras: Mapping[str, Any] = field(default_factory=dict)
    mask_windows: Tensor | None = None

    def to(self, device: torch.device | str) -> "Target":
        return _with_tensors(self, lambda tensor: sent(tensor, device))

    def pin_memory(self) -> "Target":
        return _with_tensors(self, Tensor.pin_memory)


@dataclass(frozen=True)
class Detections:
    """What was found in one image, best first, in the pixels of the image as it was given.

    Attributes:
        boxes: (D, 4).
        classes: (D,), from 0, with no background.
        mask_probabilities: (D, M, M) over each box; see `masks.paste_masks`.
        keypoints: (D, P, 3): x, y and the peak's share of its heatmap.
        extras: what further heads give, by name, with one entry per detection.
        overflowed: the network gave NaN or infinity, so detections may be missing.
        is_truncated: a tile had more sure detections than the limit allows.
    """

    boxes: Tensor
    scores: Tensor
    classes: Tensor
    image_size: Size
    mask_probabilities: Tensor | None = None
    keypoints: Tensor | None = None
    extras: Mapping[str, Any] = field(default_factory=dict)
    overflowed: bool = False
    is_truncated: bool = False

    def __len__(self) -> int:
        return len(self.boxes)

    def cpu(self) -> "Detections":
        extras = {name: v.cpu() if isinstance(v, Tensor) else v for name, v in self.extras.items()}
        if not self.boxes.is_cuda:
            return replace(_with_tensors(self, Tensor.cpu), extras=extras)
        queued = _with_tensors(self, lambda tensor: tensor.to("cpu", non_blocking=True))
        torch.cuda.synchronize(self.boxes.device)  # one wait for all the copies
        return replace(_with_tensors(queued, Tensor.clone), extras=extras)  # out of scarce pinned memory

    def select(self, index: Tensor | slice) -> "Detections":
        rows = torch.arange(len(self), device=self.boxes.device)[index].tolist() if self.extras else []
        extras = {
            name: values[rows] if isinstance(values, Tensor) else [values[row] for row in rows]
            for name, values in self.extras.items()
        }
        return replace(_with_tensors(self, lambda tensor: tensor[index]), extras=extras)


@dataclass(frozen=True)
class Regions:
    """What the heads after the box head work on: foreground samples in training, else the detections.

    Attributes:
        boxes: (R, 4) in resized pixels, image after image. R may be 0.
        images: (R,), the place of each one's image in the batch.
        objects: (R,), the row of the matched object in that image's `Target`; zeros outside training.
        pooler: (boxes, images, side) -> (R, C, side, side).
    """

    boxes: Tensor
    classes: Tensor
    images: Tensor
    objects: Tensor
    pooler: Callable[[Tensor, Tensor, int], Tensor]

    def __len__(self) -> int:
        return len(self.boxes)

    def pool(self, side: int) -> Tensor:
        return self.pooler(self.boxes, self.images, side)

    def select(self, index: Tensor | slice) -> "Regions":
        return Regions(
            self.boxes[index], self.classes[index], self.images[index], self.objects[index], self.pooler
        )


@dataclass(frozen=True)
class LossTerm:
    """A sum and what to divide it by. They are kept apart so that processes can add up their counts."""

    total: Tensor
    count: Tensor

    @property
    def mean(self) -> Tensor:
        return self.total / self.count.clamp(min=1)


@dataclass(frozen=True)
class LossOptions:
    """How an R-CNN samples anchors and regions in training, and its box losses.

    Attributes:
        rpn_beta, box_beta: of the smooth L1 losses; 0 is L1.
    """

    anchors_per_image: int = 256
    proposals_after_nms: int = 1000
    rois_per_image: int = 512
    roi_foreground: float = 0.25
    rpn_beta: float = 0
    box_beta: float = 0


def constant(values: Any, like: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Plain numbers on the device of `like`, sent without waiting for that device."""
    tensor = torch.as_tensor(values, dtype=dtype)
    return sent(tensor.pin_memory() if like.is_cuda else tensor, like.device)


def queued(image: Tensor, like: Tensor) -> Tensor:
    """Start copying an image to the GPU of `like`. A huge one stays, as torch never frees pinned memory."""
    if not (like.is_cuda and image.is_cpu and image.nbytes <= _MOST_BYTES_PINNED):
        return image
    return sent(torch.empty_like(image, pin_memory=True).copy_(image), like.device)


def sent(tensor: Tensor, device: torch.device | str) -> Tensor:
    """The tensor on `device`. A copy from pinned memory does not wait for the device."""
    return tensor.to(device, non_blocking=tensor.is_pinned())


def _with_tensors(value: _Value, change: Callable[[Tensor], Tensor]) -> _Value:
    held = {item.name: getattr(value, item.name) for item in fields(value)}
    changed: dict[str, Any] = {name: change(v) for name, v in held.items() if isinstance(v, Tensor)}
    return replace(value, **changed)
