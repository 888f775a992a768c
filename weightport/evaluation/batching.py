"""Run a detector on many images at a time, without changing what it finds in any.

Padding reaches into a network's maps. So images share a batch only if each alone gets the same padded size.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

import torch
from torch import Tensor

from weightport.detector.preprocessing import ImageSize
from weightport.detector.structures import Detections, Size
from weightport.detector.tiling import from_tiles, tiles_of
from weightport.model.conventions import Conventions
from weightport.model.memory import OutOfMemory

_Key = TypeVar("_Key")
# An accelerator's batch, unless one is given. A CPU gains nothing from batches.
_MOST_IMAGES, _MOST_PADDED_PIXELS = 16, 4_500_000
# How far ahead to read in search of images of one size.
_BATCHES_HELD, _MOST_PIXELS_HELD = 4, 100_000_000


class Detecting(Protocol):
    """A `Detector`, or an exported one."""

    conventions: Conventions

    @property
    def device(self) -> torch.device: ...
    def input_size(self, original: Size, size: ImageSize = None) -> Size: ...
    def padded_size(self, *sizes: Size) -> Size: ...
    def detect(
        self, images: Sequence[Tensor], size: ImageSize = None, min_score: float | None = None
    ) -> list[Detections]: ...


def detect_all(
    detector: Detecting,
    images: Iterable[tuple[_Key, Tensor]],
    size: ImageSize,
    min_score: float,
    batch_size: int | None = None,
    skip: Callable[[_Key, OutOfMemory], object] | None = None,
) -> Iterator[tuple[_Key, Detections]]:
    """In order, on the CPU, each with the key that it came with. An image's tiles are batched too.

    Args:
        skip: is told of each image that does not fit in memory even alone. Without it, that is an error.
    """
    conventions = detector.conventions
    most = batch_size or (1 if detector.device.type == "cpu" else _MOST_IMAGES)
    if conventions.tile and size is None:
        for key, image in images:
            tiles = enumerate(tiles_of(image, conventions))
            try:
                parts = [found for _, found in detect_all(detector, tiles, "native", min_score, batch_size)]
            except OutOfMemory as error:
                _skipped([key], error, skip)
            else:
                yield key, from_tiles(parts, (image.shape[1], image.shape[2]), conventions)
        return
    for held in _windows(images, 1 if most == 1 else _BATCHES_HELD * most):
        by_canvas: dict[Size, list[int]] = {}
        for number, (_, image) in enumerate(held):
            resized = detector.input_size((image.shape[1], image.shape[2]), size)
            by_canvas.setdefault(detector.padded_size(resized), []).append(number)
        found: dict[int, Detections] = {}
        for (height, width), numbers in by_canvas.items():
            step = batch_size or max(min(most, _MOST_PADDED_PIXELS // (height * width)), 1)
            for start in range(0, len(numbers), step):
                batch = numbers[start : start + step]
                try:
                    answers = detector.detect([held[number][1] for number in batch], size, min_score)
                except OutOfMemory as error:
                    _skipped([held[number][0] for number in batch], error, skip)
                else:
                    found.update(zip(batch, (answer.cpu() for answer in answers), strict=True))
        yield from ((key, found[number]) for number, (key, _) in enumerate(held) if number in found)


def _skipped(
    keys: list[_Key], error: OutOfMemory, skip: Callable[[_Key, OutOfMemory], object] | None
) -> None:
    if skip is None:
        raise error
    for key in keys:
        skip(key, error)


def _windows(images: Iterable[tuple[_Key, Tensor]], most: int) -> Iterator[list[tuple[_Key, Tensor]]]:
    held, pixels = [], 0
    for key, image in images:
        held.append((key, image))
        pixels += image[0].numel()
        if len(held) == most or pixels >= _MOST_PIXELS_HELD:
            yield held
            held, pixels = [], 0
    if held:
        yield held
