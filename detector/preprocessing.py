"""Resize, normalise and pad images as the first layer expects."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from weightport.detector.structures import Size, constant
from weightport.model.checkpoint import Checkpoint
from weightport.model.conventions import Conventions
from weightport.model.errors import WeightportError

# The short side in pixels, "native" for no resizing, or None for the checkpoint's own.
ImageSize = int | str | None
SHORT_SIDES = range(32, 8193)
_PIXELS_AT_ONCE = 2**23  # as floats


def as_image(pixels: np.ndarray) -> Tensor:
    """(H, W, bands) to (bands, H, W)."""
    is_usable = pixels.flags.writeable and pixels.flags.c_contiguous  # then a large image is not copied
    return torch.from_numpy(pixels if is_usable else np.array(pixels)).permute(2, 0, 1)


def checked_size(size: ImageSize) -> ImageSize:
    """A size as the user gave it, which may be a number in text."""
    if size is None or size == "native":
        return size
    if not (str(size).isdecimal() and int(size) in SHORT_SIDES):
        raise WeightportError(
            f"{size!r} is not an image size.",
            f"Give the short side in pixels, from {SHORT_SIDES[0]} to {SHORT_SIDES[-1]}, or `native`.",
        )
    return int(size)


def resized_shape(height: int, width: int, short: int, max_size: int, rounding: str = "nearest") -> Size:
    scale = min(short / min(height, width), max_size / max(height, width))
    half = 0.5 if rounding == "nearest" else 0
    return max(int(height * scale + half), 1), max(int(width * scale + half), 1)


def usual_side(conventions: Conventions) -> int:
    """The short side for work that needs one, also with a detector that does not resize."""
    return conventions.min_size or Conventions.min_size


def longest_side(short: int, conventions: Conventions) -> int:
    """The cap on the long side grows with a short side above the checkpoint's own."""
    return max(conventions.max_size, round(conventions.max_size * short / usual_side(conventions)))


def at_size(checkpoint: Checkpoint, short: int) -> Checkpoint:
    """With this short side as its own. It is saved with trained weights, for evaluate and predict."""
    sizes = {"min_size": short, "max_size": longest_side(short, checkpoint.conventions)}
    sizes |= {"tile": 0} if checkpoint.conventions.tile else {}
    return replace(checkpoint, conventions=checkpoint.conventions.updated(sizes, "flag"))


def input_shape(original: Size, size: ImageSize, conventions: Conventions) -> Size:
    if size == "native" or (size is None and not conventions.min_size):
        return original
    short = conventions.min_size if size is None else int(size)
    return resized_shape(*original, short, longest_side(short, conventions), conventions.size_rounding)


def resize(image: Tensor, shape: Size, method: str) -> Tensor:
    """(bands, H, W) of any dtype to float32 (bands, *shape). Nothing is rounded."""
    if tuple(image.shape[1:]) == shape:
        return image.float()
    if image[0].numel() > _PIXELS_AT_ONCE and image.shape[2] != shape[1]:  # rows first, a strip at a time
        strips = image.split(max(_PIXELS_AT_ONCE // image.shape[2], 1), dim=1)
        image = torch.cat([resize(strip, (strip.shape[1], shape[1]), method) for strip in strips], 1)
    antialias = method == "antialiased"
    return F.interpolate(image[None].float(), shape, mode="bilinear", antialias=antialias)[0]


def normalised_batch(images: Sequence[Tensor], canvas: Size, conventions: Conventions) -> Tensor:
    """Images of 0-255 to (N, bands, *canvas). The padding is zero after normalising."""
    mean = constant(conventions.input.pixel_mean, images[0])[:, None, None]
    std = constant(conventions.input.pixel_std, images[0])[:, None, None]
    pixels = mean.new_zeros(len(images), conventions.bands, *canvas)
    for image, slot in zip(images, pixels, strict=True):
        ordered = image if conventions.order == "RGB" else image.flip(0)
        slot[:, : image.shape[1], : image.shape[2]] = (ordered - mean) / std
    return pixels
