"""A batch's feature maps as one table, with a row for each cell.

Reading a few places of several maps is then one look-up, and its gradient one accumulation.
"""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn import functional as F

from weightport.detector.structures import constant


class Cells:
    """The maps of all levels, flattened into one table.

    Attributes:
        table: (cells, C), by level, image, row and column.
        heights, widths: (levels,).
    """

    def __init__(self, maps: Sequence[Tensor]) -> None:
        parts = [level.permute(0, 2, 3, 1).flatten(0, 2) for level in maps]
        self.table = torch.cat(parts)
        self.heights, self.widths = constant([level.shape[2:] for level in maps], self.table, torch.long).T
        self._starts = constant([0, *accumulate(map(len, parts))], self.table, torch.long)

    def first_row(self, levels: Tensor, images: Tensor) -> Tensor:
        return self._starts[levels] + images * (self.heights * self.widths)[levels]

    def neighbourhoods(self, places: Tensor) -> Tensor:
        """(N, S) places among one image's cells of all levels, to (N, S, C, 3, 3) with zeros off the map."""
        areas = self.heights * self.widths
        levels = torch.bucketize(places, areas.cumsum(0), right=True)
        places = places - (areas.cumsum(0) - areas)[levels]
        first = self.first_row(levels, torch.arange(len(places), device=places.device)[:, None])
        places, first, height, width = (
            value[..., None, None] for value in (places, first, self.heights[levels], self.widths[levels])
        )
        steps = torch.arange(-1, 2, device=places.device)
        y, x = places // width + steps[:, None], places % width + steps
        inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        cells = F.embedding((first + y * width + x).where(inside, 0), self.table)
        return cells.where(inside[..., None], 0).movedim(-1, 2)

    def roi_align(
        self, boxes: Tensor, levels: Tensor, images: Tensor, side: int, samples: int, aligned: bool
    ) -> Tensor:
        """As torchvision's `roi_align`, for (R, 4) boxes in cells of their level. Gives channels-last.

        Each bin is a weighted sum of a small rectangle of cells, with a weight for its row times one for
        its column.
        """
        boxes, widths = boxes - 0.5 * aligned, self.widths[levels]
        extents = boxes[:, 2:] - boxes[:, :2]
        extents = extents if aligned else extents.clamp(min=1)
        top, tall, y_weights = _axis(boxes[:, 1], extents[:, 1], self.heights[levels], side, samples)
        left, wide, x_weights = _axis(boxes[:, 0], extents[:, 0], widths, side, samples)

        # One run of neighbouring cells for each row of each bin's rectangle, and then the runs' cells.
        rows_per_bin = tall[:, :, None].expand(-1, -1, side).flatten()
        bins, down = _members(rows_per_bin)
        region = bins // side**2
        y_bin, x_bin = bins // side, region * side + bins % side
        run_starts = self.first_row(levels, images)[region] + left.flatten()[x_bin]
        run_starts += (top.flatten()[y_bin] + down) * widths[region]
        runs, across = _members(wide.flatten()[x_bin])
        weights = y_weights.flatten(0, 1)[y_bin, down].index_select(0, runs)
        weights *= x_weights.take((x_bin * x_weights.shape[2]).index_select(0, runs) + across)

        counts = (tall[:, :, None] * wide[:, None]).flatten()
        rows, offsets = run_starts.index_select(0, runs) + across, counts.cumsum(0) - counts
        pooled = F.embedding_bag(rows, self.table.float(), offsets, mode="sum", per_sample_weights=weights)
        return pooled.view(len(boxes), side, side, -1).permute(0, 3, 1, 2)


def _members(sizes: Tensor) -> tuple[Tensor, Tensor]:
    """For groups of these sizes in a row: each member's group, and its place in that group."""
    groups = torch.repeat_interleave(sizes)
    return groups, torch.arange(len(groups)) - (sizes.cumsum(0) - sizes).index_select(0, groups)


def _axis(
    low: Tensor, extent: Tensor, cells: Tensor, side: int, samples: int
) -> tuple[Tensor, Tensor, Tensor]:
    """For each of (R, side) bins: its first cell, how many it reads, and (R, side, most) their weights."""
    low, size, cells = low[:, None, None], (extent / side)[:, None, None], cells[:, None, None]
    count = torch.full_like(size, samples) if samples else size.ceil()
    steps = torch.arange(max(int(count.max()), 1))
    places = (
        low
        + torch.arange(side)[:, None] * size
        + (steps.minimum(count - 1) + 0.5) * size / count.clamp(min=1)
    )
    shares = ((steps < count) & (places >= -1) & (places <= cells)) / count.clamp(min=1)
    places = places.clamp(min=0).minimum(cells - 1)
    before = places.long()
    after, fraction = (before + 1).minimum(cells - 1), places - before
    first = before.amin(2, keepdim=True)
    lengths = (after - first).amax(2) + 1
    weights = places.new_zeros(len(places), side, int(lengths.max()))
    weights.scatter_add_(2, before - first, shares * (1 - fraction))
    return first[..., 0], lengths, weights.scatter_add_(2, after - first, shares * fraction)
