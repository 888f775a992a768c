"""`Sampler`: which images each step trains on, at what size, and whether mirrored.

All of it is a function of the seed and the step. There is no state to save, so a resumed run sees what an
unbroken one would, and every process knows what the others hold.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from weightport.detector.preprocessing import resized_shape
from weightport.model.tiles import tile_count

_EPOCH_STREAM, _STEP_STREAM = 0, 1


@dataclass(frozen=True)
class Pick:
    """One image of a step.

    Attributes:
        index: of the sample in its split.
        shape: (height, width) after resizing.
        seed: for sampling its anchors and RoIs.
        crop: (height, width) of the tile that is cut from it before resizing, if one is.
    """

    index: int
    shape: tuple[int, int]
    flipped: bool
    seed: int
    crop: tuple[int, int] | None = None


@dataclass(frozen=True, eq=False)
class Sampler:
    """
    Attributes:
        shapes: (height, width) of each image as stored.
        smallest_scale: each step's short side is drawn between this share of `short_side` and all of it.
        tile: if not 0, an epoch has as many crops of this side from each image as would cover it.
    """

    shapes: tuple[tuple[int, int], ...]
    batch_size: int
    short_side: int
    long_side: int
    seed: int = 0
    smallest_scale: float = 1
    flips: bool = True
    tile: int = 0

    @cached_property
    def epoch(self) -> np.ndarray:
        """The image of each of an epoch's picks."""
        counts = [tile_count(*shape, self.tile) if self.tile else 1 for shape in self.shapes]
        return np.repeat(np.arange(len(counts)), counts)

    def picks(self, step: int) -> list[Pick]:
        epoch, position = divmod(step, math.ceil(len(self.epoch) / self.batch_size))
        indices = _epoch_batches(self, epoch)[position]
        rng = np.random.default_rng((self.seed, _STEP_STREAM, step))
        # One size for the whole step, since a smaller image would only be padded up to the largest.
        scale = rng.uniform(self.smallest_scale, 1)
        picks = []
        for index in indices.tolist():
            height, width = self.shapes[index]
            crop = (min(height, self.tile), min(width, self.tile)) if self.tile else None
            if crop:
                shape = max(round(crop[0] * scale), 1), max(round(crop[1] * scale), 1)
            else:
                shape = resized_shape(height, width, round(self.short_side * scale), self.long_side)
            flipped = bool(rng.random() < 0.5) and self.flips
            picks.append(Pick(index, shape, flipped, int(rng.integers(1 << 62)), crop))
        return picks


def canvas_of(picks: Sequence[Pick]) -> tuple[int, int]:
    """The (height, width) that holds any of them."""
    heights, widths = zip(*(pick.shape for pick in picks), strict=True)
    return max(heights), max(widths)


def part_of(picks: Sequence[Pick], number: int, parts: int) -> list[Pick]:
    """One of `parts` shares, whose sizes differ by one at most."""
    return list(picks[number::parts])


@lru_cache(maxsize=2)
def _epoch_batches(sampler: Sampler, epoch: int) -> np.ndarray:
    """(steps, batch) indices: every image once, and a few twice to fill the last batch.

    Upright images are batched apart from wide ones, as padding both to a square wastes a third of the work.
    """
    rng = np.random.default_rng((sampler.seed, _EPOCH_STREAM, epoch))
    count = len(sampler.epoch)
    filled = np.resize(
        rng.permutation(sampler.epoch), math.ceil(count / sampler.batch_size) * sampler.batch_size
    )
    heights, widths = np.array(sampler.shapes)[filled].T
    grouped = filled[np.argsort(heights > widths, kind="stable")]
    return rng.permutation(grouped.reshape(-1, sampler.batch_size))
