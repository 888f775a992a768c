"""3x3 convolution at stride 1 with a quarter of the multiplications, for the CPU.

This is Winograd's F(4x4, 3x3) (Lavin and Gray, Fast Algorithms for Convolutional Neural Networks). Tiles of
6x6 cells and the kernels are both taken to a basis in which convolving is 36 matrix products. GPU libraries
do this themselves; PyTorch's CPU library does not.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

_OUT, _IN = 4, 6  # the sides of an output tile and an input tile
_TILES_AT_ONCE = 256  # keeps the intermediate values in the cache
FEWEST_CHANNELS = 128  # below this, the transforms cost more than they save


def _transforms() -> tuple[Tensor, Tensor, Tensor]:
    """For inputs (36, 36), kernels (36, 9) and outputs (16, 36).

    Each evaluates a polynomial at five points and at infinity, or interpolates from them. These points
    lose less to rounding than the customary 0, 1, -1, 2, -2.
    """
    points = np.array([0, 2 / 3, -2 / 3, 3 / 2, -3 / 2])

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    one_axis = np.linalg.inv(evaluation(_IN)).T, evaluation(3), evaluation(_OUT).T
    inputs, kernels, outputs = (torch.from_numpy(np.kron(m, m).round(14)).float() for m in one_axis)
    return inputs, kernels, outputs


_INPUTS, _KERNELS, _OUTPUTS = _transforms()


def pays(x: Tensor, weight: Tensor, *, kernels_kept: bool) -> bool:
    """Whether this is faster than the direct way. The limits are measured break-even points."""
    if not x.is_cpu or torch.is_autocast_enabled("cpu") or weight.shape[1:] != (x.shape[1], 3, 3):
        return False
    cells = len(x) * x.shape[2] * x.shape[3]
    return min(weight.shape[:2]) >= FEWEST_CHANNELS and cells >= (256 if kernels_kept else 1024)


def transform_kernels(weight: Tensor) -> Tensor:
    """(out, in, 3, 3) to (36, out, in)."""
    return (_KERNELS @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(-1, *weight.shape[:2])


def convolve(x: Tensor, kernels: Tensor, bias: Tensor | None) -> Tensor:
    """As `conv2d` with padding 1, given transformed kernels. The result is channels-last."""
    y = _Convolution.apply(x.permute(0, 2, 3, 1), kernels, bias)
    return y.permute(0, 3, 1, 2)


class _Convolution(torch.autograd.Function):
    """On (N, H, W, C). The backward pass is each step's transpose, and transforms the tiles again."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, kernels: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, kernels)
        y = x.new_empty(*x.shape[:3], kernels.shape[1])
        for images, rows in _parts(x):
            products = torch.bmm(_transformed_tiles(x[images], rows), kernels.mT)
            tiles = _OUTPUTS @ products.flatten(1)
            part = y[images, rows]
            count, height, width, channels = part.shape
            tiles = tiles.view(_OUT, _OUT, count, -(-height // _OUT), -1, channels).permute(2, 3, 0, 4, 1, 5)
            if height % _OUT or width % _OUT:
                cells = tiles.reshape(count, -1, tiles.shape[3] * _OUT, channels)[:, :height, :width]
            else:  # whole tiles go straight to their places
                cells, part = tiles, part.view(tiles.shape)
            if bias is None:
                part.copy_(cells)
            else:
                torch.add(cells, bias, out=part)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        x, kernels = ctx.saved_tensors
        count, height, width, channels = x.shape
        wants_x, wants_kernels, wants_bias = ctx.needs_input_grad
        # One tile more each way, which holds the margin.
        shape = count, -(-height // _OUT) + 1, _OUT, -(-width // _OUT) + 1, _OUT, channels
        of_x = x.new_zeros(shape) if wants_x else None
        of_kernels = torch.zeros_like(kernels) if wants_kernels else None
        for images, rows in _parts(x):
            part = gradient[images, rows]
            part = F.pad(part, (0, 0, 0, -part.shape[2] % _OUT, 0, -part.shape[1] % _OUT))
            tiles = part.unflatten(2, (-1, _OUT)).unflatten(1, (-1, _OUT)).permute(2, 4, 0, 1, 3, 5)
            of_products = (_OUTPUTS.T @ tiles.reshape(_OUT**2, -1)).view(_IN**2, -1, part.shape[3])
            if of_kernels is not None:
                of_kernels.baddbmm_(of_products.mT, _transformed_tiles(x[images], rows))
            if of_x is not None:
                of_tiles = _INPUTS.T @ torch.bmm(of_products, kernels).flatten(1)
                of_tiles = of_tiles.view(_IN, _IN, *tiles.shape[2:5], channels).permute(2, 3, 0, 4, 1, 5)
                _add_overlapping(of_x[images, rows.start // _OUT :], of_tiles)
        if of_x is not None:
            of_x = of_x.flatten(3, 4).flatten(1, 2)[:, 1 : height + 1, 1 : width + 1]
        return of_x, of_kernels, gradient.sum((0, 1, 2)) if wants_bias else None


def _parts(x: Tensor) -> Iterator[tuple[slice, slice]]:
    """Slices of images and of rows: several small images at once, or a band of a large one."""
    count, height, width, _ = x.shape
    tile_rows = max(_TILES_AT_ONCE // -(-width // _OUT), 1)
    images = max(tile_rows // -(-height // _OUT), 1)
    bands = -(-height // (tile_rows * _OUT))
    band = -(-height // (bands * _OUT)) * _OUT
    for first in range(0, count, images):
        for top in range(0, height, band):
            yield slice(first, first + images), slice(top, min(top + band, height))


def _transformed_tiles(x: Tensor, rows: slice) -> Tensor:
    """(36, tiles, C) for the tiles that give those rows of the output."""
    height, width, channels = x.shape[1:]
    top, bottom = rows.start - 1, rows.stop + -rows.stop % _OUT + 1
    margins = (0, 0, 1, -width % _OUT + 1, max(-top, 0), max(bottom - height, 0))
    band = F.pad(x[:, max(top, 0) : bottom], margins)
    tiles = band.unfold(1, _IN, _OUT).unfold(2, _IN, _OUT).permute(4, 5, 0, 1, 2, 3)
    return (_INPUTS @ tiles.reshape(_IN**2, -1)).view(_IN**2, -1, channels)


def _add_overlapping(grid: Tensor, tiles: Tensor) -> None:
    """Add (N, rows, 6, columns, 6, C) tiles to (N, more rows, 4, columns + 1, 4, C), 4 cells apart."""
    for down, ys in enumerate((slice(_OUT), slice(_OUT, _IN))):
        for across, xs in enumerate((slice(_OUT), slice(_OUT, _IN))):
            corner = tiles[:, :, ys, :, xs]
            _, rows, height, columns, width, _ = corner.shape
            grid[:, down : down + rows, :height, across : across + columns, :width] += corner
