"""A detector's losses on one batch."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from weightport.detector.network import Detector
from weightport.detector.structures import LossOptions, LossTerm, Size, Target


class Trainable(nn.Module):
    """The module to wrap for training on several processes."""

    def __init__(self, detector: Detector, options: LossOptions | None = None) -> None:
        super().__init__()
        self.detector = detector
        self.options = options or LossOptions()
        self.train()

    def forward(
        self,
        images: Sequence[Tensor],
        targets: Sequence[Target],
        seeds: Sequence[int],
        canvas: Size | None = None,
    ) -> dict[str, LossTerm]:
        """
        Args:
            images: each (bands, H, W) from 0 to 255, already at the size to train on.
            seeds: one per image. They alone decide what is sampled.
            canvas: the size to pad to. Padding changes the features at an image's edge, so processes that
                share a step must share this too.
        """
        detector = self.detector
        batch = detector.prepare(images, "native", canvas)
        # The blocks that are left out follow from the seeds, so that a resumed run draws the same.
        has_own_generator = batch.pixels.is_cuda and torch.cuda.is_initialized()
        with torch.random.fork_rng([batch.pixels.device] * has_own_generator):
            torch.manual_seed(seeds[0])
            levels = detector.levels(detector.stages(batch.pixels))
        return detector.head_part.losses(levels, batch, targets, seeds, self.options)
