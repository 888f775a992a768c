"""Change an example's colours, and turn it with its labels.

These are the functions of torchvision's `transforms.v2`, and not its random classes. Those draw from torch's
global generator, which loader threads share, so that a resumed run would not see what an unbroken one does.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torchvision.transforms.v2 import functional as F

from weightport.batches.presets import Colour
from weightport.detector.structures import Target


def recoloured(image: Tensor, colour: Colour) -> Tensor:
    """(bands, H, W), 0-255. Other than three bands have no saturation or hue, and each has its own mean."""
    planes = F.adjust_brightness(image[:, None] / 255, colour.brightness)
    if len(image) != 3:
        return F.adjust_contrast(planes, colour.contrast)[:, 0] * 255
    rgb = F.adjust_saturation(F.adjust_contrast(planes[:, 0], colour.contrast), colour.saturation)
    return F.adjust_hue(rgb, colour.hue) * 255


def turned(image: Tensor, target: Target, turns: int) -> tuple[Tensor, Target]:
    """By quarter turns anticlockwise."""
    for _ in range(turns):
        width = image.shape[2]
        image = _turned_planes(image)
        target = replace(
            target,
            boxes=_turned_boxes(target.boxes, width),
            ignored=None if target.ignored is None else _turned_boxes(target.ignored, width),
            masks=None if target.masks is None else _turned_planes(target.masks),
            mask_windows=None if target.mask_windows is None else _turned_boxes(target.mask_windows, width),
            keypoints=None if target.keypoints is None else _turned_keypoints(target.keypoints, width),
        )
    return image, target


def _turned_planes(planes: Tensor) -> Tensor:
    return F.vertical_flip(planes.transpose(-2, -1)).contiguous()


def _turned_boxes(boxes: Tensor, width: int) -> Tensor:
    x1, y1, x2, y2 = boxes.unbind(-1)
    return torch.stack([y1, width - x2, y2, width - x1], -1)


def _turned_keypoints(points: Tensor, width: int) -> Tensor:
    x, y, visibility = points.unbind(-1)
    return torch.stack([y, width - x, visibility], -1) * (visibility > 0)[..., None]
