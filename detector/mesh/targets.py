"""What the depth, voxel and mesh heads should output for a box. The frames are those of `model.meshes`."""

from collections.abc import Sequence

import torch
from torch import Tensor


def to_roi_frame(points: Tensor, boxes: Tensor) -> Tensor:
    """An object's points in the RoI frame of each box.

    Args:
        points: (P, 3), one object in the view frame. Its nearest point goes to z = -1, its farthest to 1.
        boxes: (R, 4) as (x1, y1, x2, y2).

    Returns:
        (R, P, 3).
    """
    across = (points[:, :2] - boxes[:, None, :2]) / (boxes[:, None, 2:] - boxes[:, None, :2])
    return torch.cat([across, _depth_share(points).expand(len(boxes), -1)[..., None]], dim=2) * 2 - 1


def _depth_share(points: Tensor) -> Tensor:
    """(P,) from 0 at the nearest point to 1 at the farthest, linear in 1 / Z."""
    inverse = 1 / points[:, 2]
    farthest, nearest = inverse.aminmax()
    return (nearest - inverse) / (nearest - farthest).clamp(min=torch.finfo(points.dtype).tiny)


def depth_target(thickness: Tensor, boxes: Tensor) -> Tensor:
    """(R,) the logarithm of each object's thickness, in pixels, over the height of its box."""
    return torch.log(thickness / (boxes[:, 3] - boxes[:, 1]))


def voxel_target(points: Tensor, boxes: Sequence[Sequence[float]], depth: int, side: int) -> Tensor:
    """The cells of each box's frustum that hold a point.

    Mesh R-CNN counts cells from the right and from the bottom, scales by one less than their number, and
    rounds towards zero. Its trained heads expect all three.

    Args:
        points: (P, 3), the centres of one object's occupied cells in the view frame.
        boxes: (R, 4) as plain numbers.

    Returns:
        (R, depth, side, side) booleans, with y down and x right.
    """
    # Points outside the box fall into a border of one cell, which is then cut off.
    bordered = side + 2
    slices = (_depth_share(points) * (depth - 1)).int() * bordered**2
    us, vs = points[:, 0].contiguous(), points[:, 1].contiguous()

    def cells(values: Tensor, low: float, high: float) -> Tensor:
        return side - ((high - values) * ((side - 1) / (high - low))).clamp(-1, side).int()

    grids = torch.zeros(len(boxes), depth * bordered**2, dtype=torch.bool, device=points.device)
    for grid, (x1, y1, x2, y2) in zip(grids, boxes, strict=True):
        grid.index_fill_(0, (slices + cells(vs, y1, y2) * bordered + cells(us, x1, x2)).long(), True)
    return grids.view(-1, depth, bordered, bordered)[:, :, 1:-1, 1:-1]
