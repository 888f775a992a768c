"""Box arithmetic. All boxes are continuous; where +1 boxes differ from that, it is dealt with here."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.ops import batched_nms, nms

from weightport.detector.structures import Size, constant
from weightport.model.conventions import Conventions

_TINY = 1e-6  # stands in for the side of an empty box
BOXES_IN_ONE_NMS = 20_000  # on a GPU, where the alternative is to wait for several calls


def corner_shift(conventions: Conventions) -> tuple[int, int, int, int]:
    """A continuous box minus the same box as the conventions write it."""
    return (0, 0, 1, 1) if conventions.boxes == "inclusive" else (0, 0, 0, 0)


def as_written(boxes: Tensor, conventions: Conventions) -> Tensor:
    """Boxes in the conventions' own coordinates, where x2 may be the last pixel inside."""
    return boxes - constant(corner_shift(conventions), boxes)


def rescale(boxes: Tensor, old: Size, new: Size, conventions: Conventions) -> Tensor:
    factors = constant((new[1] / old[1], new[0] / old[0]) * 2, boxes)
    return as_written(boxes, conventions) * factors + constant(corner_shift(conventions), boxes)


def clip(boxes: Tensor, sizes: Sequence[Size], conventions: Conventions) -> Tensor:
    """(N, any, 4), each row to its own image. An inclusive box always keeps one pixel."""
    shift = constant(corner_shift(conventions), boxes)
    far = constant([(width, height) * 2 for height, width in sizes], boxes)[:, None]
    return boxes.clamp(shift, far - shift.flip(0))


def sides(boxes: Tensor) -> Tensor:
    """(..., 2): width and height."""
    return boxes[..., 2:] - boxes[..., :2]


def encode(boxes: Tensor, references: Tensor, weights: Sequence[float]) -> Tensor:
    """(..., 4): the (dx, dy, dw, dh) that take each reference to its box."""
    size, reference_size = sides(boxes).clamp(min=_TINY), sides(references).clamp(min=_TINY)
    offset = (boxes[..., :2] + size / 2) - (references[..., :2] + reference_size / 2)
    return torch.cat([offset / reference_size, (size / reference_size).log()], -1) * constant(weights, boxes)


def decode(deltas: Tensor, references: Tensor, weights: Sequence[float], cap: float) -> Tensor:
    """The inverse of `encode`. No side grows more than `cap` times, unless that is 0."""
    deltas = deltas.float() / constant(weights, deltas)
    size = sides(references)
    centre = deltas[..., :2] * size + (references[..., :2] + size / 2)
    half = deltas[..., 2:].clamp(max=math.log(cap) if cap else math.inf).exp() * size / 2
    return torch.cat([centre - half, centre + half], -1)


def intersections(first: Tensor, second: Tensor) -> Tensor:
    """(len(first), len(second)) areas."""
    x1, y1, x2, y2 = first.T[:, :, None]
    left, top, right, bottom = second.T.contiguous()
    width = (torch.minimum(x2, right) - torch.maximum(x1, left)).clamp_(min=0)
    return width.mul_((torch.minimum(y2, bottom) - torch.maximum(y1, top)).clamp_(min=0))


def areas(boxes: Tensor) -> Tensor:
    width, height = sides(boxes).unbind(-1)
    return width * height


def iou(first: Tensor, second: Tensor) -> Tensor:
    """(len(first), len(second)); 0 between empty boxes."""
    shared = intersections(first, second)
    return shared / (areas(first)[:, None] + areas(second) - shared).clamp_(min=_TINY)


def nms_by_class(boxes: Tensor, scores: Tensor, classes: Tensor, threshold: float) -> Tensor:
    """The rows that are kept, best first."""
    # Classes are set apart by offsets, which would cost float32 its fractions of a pixel.
    exact = torch.float32 if boxes.is_mps else torch.float64
    boxes, scores = boxes.to(exact), scores.to(exact)
    if boxes.is_cpu or not 0 < len(boxes) <= BOXES_IN_ONE_NMS:
        return batched_nms(boxes, scores, classes, threshold)
    low, high = boxes.aminmax()  # `batched_nms` would wait for the device once more
    return nms(boxes + classes[:, None] * (high - low + 1), scores, threshold)
