"""When an image does not fit in memory, find by trial the size and the tile that do."""

from collections.abc import Callable, Iterator
from functools import partial

from torch import Tensor

from weightport.detector.preprocessing import SHORT_SIDES, ImageSize
from weightport.model.conventions import TILE_SIDES
from weightport.model.memory import OutOfMemory, if_it_fits

_SHRINK = 0.7  # of a side, which halves the pixels
_Detect = Callable[[Tensor, ImageSize], object]


def sides_below(side: int, least: int) -> Iterator[int]:
    """In multiples of 32, each with about half the pixels of the last."""
    side = min(side, SHORT_SIDES[-1])
    while (side := int(side * _SHRINK) // 32 * 32) >= least:
        yield side


def too_large(
    detect: _Detect, image: Tensor, shape: tuple[int, int], device: str, is_tile: bool
) -> OutOfMemory:
    """The error for an image that did not fit when it was resized to `shape`."""

    def in_tile(side: int) -> object:
        return detect(image[:, :side, :side], "native")

    def first(trial: Callable[[int], object], sides: Iterator[int]) -> int | None:
        return next((side for side in sides if if_it_fits(partial(trial, side)) is not None), None)

    size = None if is_tile else first(partial(detect, image), sides_below(min(shape), SHORT_SIDES[0]))
    tile = first(in_tile, sides_below(max(shape), TILE_SIDES[0]))
    flags = [f"--image-size {size}"] * bool(size) + [f"--tile {tile}"] * bool(tile)
    remedy = f"Use {' or '.join(flags)}, which fitted when tried."
    if not flags:
        elsewhere = ", or use --device cpu" * (device != "cpu")
        remedy = f"No smaller size fits either. Close other programs{elsewhere}."
    what = "a tile" if is_tile else "an image"
    return OutOfMemory(f"Out of memory on {device}, with {what} of {shape[1]}x{shape[0]}.", remedy)
