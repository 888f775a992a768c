"""3x3 convolution at stride 1 with a quarter or a fifth of the multiplications, for the CPU.

This is Winograd's F(4x4, 3x3), and F(6x6, 3x3) on large maps without a gradient (Lavin and Gray, Fast
Algorithms for Convolutional Neural Networks). Tiles of the input and the kernels are both taken to a basis in
which convolving is one matrix product for each cell of a tile. GPU libraries do this themselves; PyTorch's
CPU library does not.

A tile's side is that of the output. Its input is two cells longer, and has T cells in all.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

_TILES_AT_ONCE = 256  # keeps the intermediate values in the cache
FEWEST_CHANNELS = 128  # below this, the transforms cost more than they save
_FEWEST_CELLS_FOR_SIX = 3000  # of one map


class Tiles(NamedTuple):
    """A side and its transforms: (T, T), (T, 9) and (side², T). The first and last may be for one axis."""

    side: int
    inputs: Tensor
    kernels: Tensor
    outputs: Tensor

    @classmethod
    def at(cls, *points: float, by_axis: bool = True) -> "Tiles":
        """Each evaluates a polynomial at 0, plus and minus these points, and infinity; or interpolates."""
        places = np.array([0, *(sign * point for point in points for sign in (1, -1))])

        def evaluation(terms: int) -> np.ndarray:
            return np.vstack([np.vander(places, terms, increasing=True), np.eye(terms)[-1]])

        side = len(places) - 1
        one_axis = np.linalg.inv(evaluation(side + 2)).T, evaluation(3), evaluation(side).T
        inputs, kernels, outputs = (np.kron(matrix, matrix) for matrix in one_axis)
        chosen = (one_axis[0], kernels, one_axis[2]) if by_axis else (inputs, kernels, outputs)
        return cls(side, *(torch.from_numpy(matrix.round(14)).float() for matrix in chosen))


# For a side of 4, these points lose less to rounding than the customary 1 and 2.
SMALL, LARGE = Tiles.at(2 / 3, 3 / 2), Tiles.at(1 / 2, 1, 2)
RELEASED = Tiles.at(2 / 3, 3 / 2, by_axis=False)  # slower, and rounds as version 0.1.0 did


def tiles_for(x: Tensor, weight: Tensor, *, kernels_kept: bool, as_released: bool) -> Tiles | None:
    """The fastest, or None if the direct way is. The limits are measured break-even points."""
    if not x.is_cpu or torch.is_autocast_enabled("cpu") or weight.shape[1:] != (x.shape[1], 3, 3):
        return None
    cells, channels = x.shape[2] * x.shape[3], min(weight.shape[:2])
    # Large tiles round four times as much, which would flip more ReLUs and so show in the gradients.
    if not (as_released or torch.is_grad_enabled()) and cells >= _FEWEST_CELLS_FOR_SIX:
        return LARGE if 2 * channels >= FEWEST_CHANNELS else None
    if channels < FEWEST_CHANNELS or len(x) * cells < (256 if kernels_kept else 1024):
        return None
    return RELEASED if as_released else SMALL


def transform_kernels(weight: Tensor, tiles: Tiles) -> Tensor:
    """(out, in, 3, 3) to (T, out, in)."""
    return (tiles.kernels @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(-1, *weight.shape[:2])


@torch.compiler.disable  # its loops and reused buffers would be traced anew for every size of image
def convolve(x: Tensor, kernels: Tensor, bias: Tensor | None, tiles: Tiles) -> Tensor:
    """As `conv2d` with padding 1, given transformed kernels. The result is channels-last."""
    return _Convolution.apply(x.permute(0, 2, 3, 1), kernels, bias, tiles).permute(0, 3, 1, 2)


class _Scratch:
    """Two buffers in turn, for a chain of steps. Fresh memory for each would cost more than some steps do."""

    def __init__(self, x: Tensor, kernels: Tensor, side: int) -> None:
        images, rows = next(_parts(x, side))
        count, height, width, _ = x[images, rows].shape
        size = len(kernels) * count * -(-height // side) * -(-width // side) * max(kernels.shape[1:])
        self._buffers = [x.new_empty(size), x.new_empty(size)]

    def __call__(self, *shape: int) -> Tensor:
        self._buffers.reverse()
        return self._buffers[0][: math.prod(shape)].view(shape)

    def copy(self, values: Tensor) -> Tensor:
        return self(*values.shape).copy_(values)

    def product(self, first: Tensor, second: Tensor) -> Tensor:
        multiply = torch.mm if first.ndim == 2 else torch.bmm
        return multiply(first, second, out=self(*first.shape[:-1], second.shape[-1]))

    def transform(self, matrix: Tensor, tiles: Tensor) -> Tensor:
        """Of tiles whose first axis is their cells. A matrix for one axis is applied along both."""
        new, old = matrix.shape
        once = self.product(matrix, tiles.view(old, -1))
        return once if old == len(tiles) else self.product(matrix.repeat(new, 1, 1), once.view(new, old, -1))


class _Convolution(torch.autograd.Function):
    """On (N, H, W, C). The backward pass is each step's transpose, and transforms the tiles again."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, kernels: Tensor, bias: Tensor | None, transforms: Tiles) -> Tensor:
        ctx.save_for_backward(x, kernels)
        ctx.transforms, side = transforms, transforms.side
        y = x.new_empty(*x.shape[:3], kernels.shape[1])
        scratch = _Scratch(x, kernels, side)
        for images, rows in _parts(x, side):
            products = scratch.product(_transformed_tiles(x[images], rows, transforms, scratch), kernels.mT)
            tiles = scratch.transform(transforms.outputs, products)
            part = y[images, rows]
            count, height, width, channels = part.shape
            tiles = tiles.view(side, side, count, -(-height // side), -1, channels).permute(2, 3, 0, 4, 1, 5)
            if height % side or width % side:
                cells = scratch.copy(tiles).flatten(3, 4).flatten(1, 2)[:, :height, :width]
            else:  # whole tiles go straight to their places
                cells, part = tiles, part.view(tiles.shape)
            if bias is None:
                part.copy_(cells)
            else:
                torch.add(cells, bias, out=part)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor | None, None]:
        (x, kernels), transforms, side = ctx.saved_tensors, ctx.transforms, ctx.transforms.side
        count, height, width, channels = x.shape
        wants_x, wants_kernels, wants_bias, _ = ctx.needs_input_grad
        # One tile more each way, which holds the margin.
        shape = count, -(-height // side) + 1, side, -(-width // side) + 1, side, channels
        of_x = x.new_zeros(shape) if wants_x else None
        of_kernels, scratch, for_inputs = None, _Scratch(x, kernels, side), _Scratch(x, kernels, side)
        for images, rows in _parts(x, side):
            part = gradient[images, rows]
            if part.shape[1] % side or part.shape[2] % side:
                part = F.pad(part, (0, 0, 0, -part.shape[2] % side, 0, -part.shape[1] % side))
            tiles = part.unflatten(2, (-1, side)).unflatten(1, (-1, side)).permute(2, 4, 0, 1, 3, 5)
            of_products = scratch.transform(transforms.outputs.T, scratch.copy(tiles).flatten(0, 1))
            of_products = of_products.view(len(kernels), -1, part.shape[3])
            if wants_kernels:
                factors = of_products.mT, _transformed_tiles(x[images], rows, transforms, for_inputs)
                of_kernels = torch.bmm(*factors) if of_kernels is None else of_kernels.baddbmm_(*factors)
            if of_x is not None:
                of_tiles = scratch.transform(transforms.inputs.T, scratch.product(of_products, kernels))
                of_tiles = of_tiles.view(side + 2, side + 2, *tiles.shape[2:5], channels)
                _add_overlapping(of_x[images, rows.start // side :], of_tiles.permute(2, 3, 0, 4, 1, 5))
        if of_x is not None:
            of_x = of_x.flatten(3, 4).flatten(1, 2)[:, 1 : height + 1, 1 : width + 1]
        return of_x, of_kernels, gradient.sum((0, 1, 2)) if wants_bias else None, None


def _parts(x: Tensor, side: int) -> Iterator[tuple[slice, slice]]:
    """Slices of images and of rows: several small images at once, or a band of a large one."""
    count, height, width, _ = x.shape
    tile_rows = max(_TILES_AT_ONCE // -(-width // side), 1)
    images = max(tile_rows // -(-height // side), 1)
    bands = -(-height // (tile_rows * side))
    band = -(-height // (bands * side)) * side
    for first in range(0, count, images):
        for top in range(0, height, band):
            yield slice(first, first + images), slice(top, min(top + band, height))


def _transformed_tiles(x: Tensor, rows: slice, transforms: Tiles, scratch: _Scratch) -> Tensor:
    """(T, tiles, C) for the tiles that give those rows of the output."""
    (height, width, channels), side = x.shape[1:], transforms.side
    top, bottom = rows.start - 1, rows.stop + -rows.stop % side + 1
    margins = (0, 0, 1, -width % side + 1, max(-top, 0), max(bottom - height, 0))
    band = F.pad(x[:, max(top, 0) : bottom], margins)
    tiles = band.unfold(1, side + 2, side).unfold(2, side + 2, side).permute(4, 5, 0, 1, 2, 3)
    transformed = scratch.transform(transforms.inputs, scratch.copy(tiles).flatten(0, 1))
    return transformed.view((side + 2) ** 2, -1, channels)


def _add_overlapping(grid: Tensor, tiles: Tensor) -> None:
    """Add (N, rows, side + 2, columns, side + 2, C) tiles to (N, more rows, side, columns + 1, side, C)."""
    halves = slice(grid.shape[2]), slice(grid.shape[2], None)
    for down, ys in enumerate(halves):
        for across, xs in enumerate(halves):
            corner = tiles[:, :, ys, :, xs]
            _, rows, height, columns, width, _ = corner.shape
            grid[:, down : down + rows, :height, across : across + columns, :width] += corner
