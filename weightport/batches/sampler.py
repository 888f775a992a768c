"""`Sampler`: which images each step trains on, at what size, and how augmented.

All of it is a function of the seed and the step. There is no state to save, so a resumed run sees what an
unbroken one would, and every process knows what the others hold.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from weightport.batches.presets import Colour, draw_colour, draw_zoom
from weightport.detector.preprocessing import resized_shape
from weightport.detector.structures import Size
from weightport.model.tiles import tile_count

_EPOCH_STREAM, _STEP_STREAM, _AUGMENT_STREAM = 0, 1, 2


@dataclass(frozen=True)
class Pick:
    """One image of a step.

    Attributes:
        index: of the sample in its split.
        shape: (height, width) after resizing, and before any turn.
        seed: for sampling its anchors and RoIs.
        crop: (height, width) of the part that is cut from it before resizing, if one is.
        turns: quarter turns anticlockwise, after mirroring. A vertical flip is a mirroring and two turns.
    """

    index: int
    shape: tuple[int, int]
    flipped: bool
    seed: int
    crop: tuple[int, int] | None = None
    turns: int = 0
    colour: Colour | None = None

    @property
    def turned_shape(self) -> tuple[int, int]:
        return (self.shape[1], self.shape[0]) if self.turns % 2 else self.shape


@dataclass(frozen=True, eq=False)
class Sampler:
    """Chooses the images of each step, as `Pick`s.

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
    presets: tuple[str, ...] = ()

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
        varying = np.random.default_rng((self.seed, _AUGMENT_STREAM, step))
        sideways = int(varying.integers(2))  # for the whole step, or its images would be padded to a square
        picks = []
        for index in indices.tolist():
            zoom, turns, colour = draw_zoom(varying), 2 * int(varying.integers(2)), draw_colour(varying)
            shape, crop = self._sizes(index, scale, zoom if "scale" in self.presets else 1)
            flipped = bool(rng.random() < 0.5) and self.flips
            picks.append(
                Pick(
                    index,
                    shape,
                    flipped,
                    int(rng.integers(1 << 62)),
                    crop,
                    turns + sideways if "overhead" in self.presets else 0,
                    colour if "colour" in self.presets else None,
                )
            )
        return picks

    def _sizes(self, index: int, scale: float, zoom: float) -> tuple[Size, Size | None]:
        """A pick's shape and crop. Zooming in crops, so that no step is larger than it would be without."""
        height, width = stored = self.shapes[index]
        if self.tile:
            side = round(self.tile / zoom)
            crop = min(height, side), min(width, side)
            return _times(crop, min(zoom, self.tile / max(crop)) * scale), crop
        shape = resized_shape(height, width, round(self.short_side * scale), self.long_side)
        return (shape, _times(stored, 1 / zoom)) if zoom > 1 else (_times(shape, zoom), None)


def _times(size: Size, factor: float) -> Size:
    return max(round(size[0] * factor), 1), max(round(size[1] * factor), 1)


def canvas_of(picks: Sequence[Pick]) -> tuple[int, int]:
    """The (height, width) that holds any of them."""
    heights, widths = zip(*(pick.turned_shape for pick in picks), strict=True)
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
