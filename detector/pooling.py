"""Features of a fixed size for each region."""

from collections.abc import Sequence
from functools import cached_property, reduce

import torch
import torchvision
from torch import Tensor
from torch.torch_version import TorchVersion
from torchvision.ops import roi_align, roi_pool

from weightport.detector import boxes as box_ops
from weightport.detector.cells import Cells
from weightport.detector.structures import constant
from weightport.model.conventions import Conventions

# A box of 224 x 224 pixels is read from p4, the third level (Lin et al., Feature Pyramid Networks, eq. 1).
CANONICAL_SIDE, CANONICAL_LEVEL = 224, 2
_OFF_THE_MAP = (0, -1e4, -1e4, -1e4, -1e4)  # a RoI for which the kernels read nothing, and give zeros


class Pooler:
    """Pools from one batch's feature maps: from the first of them, as many as there are strides."""

    def __init__(
        self, maps: Sequence[Tensor], strides: Sequence[int], conventions: Conventions, fast: bool
    ) -> None:
        self.maps, self.strides, self.conventions = maps, strides, conventions
        self.level_count = len(strides)
        self.by_table = fast and maps[0].is_cpu and conventions.pooling != "max"
        self._on_the_cpu = maps[0].is_mps and maps[0].requires_grad and _is_wrong_on_mps(conventions.pooling)
        self._never_waits = fast and not maps[0].is_cpu and not self._on_the_cpu

    @cached_property
    def cells(self) -> Cells:
        return Cells(self.maps)

    @cached_property
    def _plain_maps(self) -> list[Tensor]:
        """As torchvision's kernels read them. Otherwise each head's call would copy every map twice."""
        pooled = [level.cpu() if self._on_the_cpu else level for level in self.maps[: self.level_count]]
        return [level.to(torch.float32, memory_format=torch.contiguous_format) for level in pooled]

    def __call__(self, boxes: Tensor, images: Tensor, side: int) -> Tensor:
        """(R, 4) in resized pixels and (R,) places in the batch, to (R, C, side, side)."""
        rois = torch.cat([images[:, None].float(), box_ops.as_written(boxes, self.conventions)], 1)
        levels = self.level_of(boxes)
        if self.by_table and len(boxes):
            in_cells = rois[:, 1:] / constant(self.strides, boxes)[levels, None]
            samples, aligned = self.conventions.pooling_samples, self.conventions.pooling == "aligned"
            return self.cells.roi_align(in_cells, levels, images, side, samples, aligned)
        if self.level_count == 1:
            return self._from_level(0, rois, side)
        if self._never_waits:  # to learn how many a level has. Each takes all, with the others' off its map.
            nowhere = constant(_OFF_THE_MAP, rois)
            own = (rois.where((levels == level)[:, None], nowhere) for level in range(self.level_count))
            parts = (self._from_level(level, its_rois, side) for level, its_rois in enumerate(own))
            return reduce(Tensor.add_, parts).to(self.maps[0].dtype)
        pooled = self.maps[0].new_zeros(len(rois), self.maps[0].shape[1], side, side)
        for level in range(self.level_count):
            rows = (levels == level).nonzero()[:, 0]
            pooled[rows] = self._from_level(level, rois[rows], side).to(pooled.dtype)
        return pooled

    def level_of(self, boxes: Tensor) -> Tensor:
        """(R,), from 0."""
        relative = box_ops.areas(boxes).clamp(min=0).sqrt() / CANONICAL_SIDE
        return (CANONICAL_LEVEL + (relative + 1e-6).log2()).floor().clamp(0, self.level_count - 1).long()

    def _from_level(self, level: int, rois: Tensor, side: int) -> Tensor:
        features, scale = self._plain_maps[level], 1 / self.strides[level]
        kind, samples = self.conventions.pooling, self.conventions.pooling_samples
        placed = rois.to(features.device)
        if kind == "max":
            return roi_pool(features, placed, side, scale).to(rois.device)
        return roi_align(features, placed, side, scale, samples, kind == "aligned").to(rois.device)


def _is_wrong_on_mps(pooling: str) -> bool:
    """torchvision's Metal kernels add each gradient many times over. It mended `roi_align` in 0.29."""
    return pooling == "max" or TorchVersion(torchvision.__version__) < "0.29"
