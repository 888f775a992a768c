"""Attention over a whole map or within windows of it, as ViT and Swin compute it.

N is the batch, L the tokens, and C the width. Sizes only ever enter arithmetic, so that an exported graph
holds for every size of image. `unflatten` would fix them at the size that was traced.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from weightport.detector.bodies.groups import Residual, activate

_APART = -100.0  # as every framework masks, in place of minus infinity


class _Axis(NamedTuple):
    """
    Attributes:
        sources: (windows, side), the cell at each place; from the map's length on, padding.
        places: where each cell went.
        parts: (windows, side). Cells of one window attend to each other only within one part.
    """

    sources: Tensor
    places: Tensor
    parts: Tensor


def _axis(length: int, side: int, shift: Tensor, pads_first: bool) -> _Axis:
    padded = (length + side - 1) // side * side
    places, cycle = torch.arange(padded, device=shift.device), padded if pads_first else length
    moved = places + shift
    sources = torch.where(places < cycle, torch.where(moved < cycle, moved, moved - cycle), places)
    back = torch.arange(length, device=shift.device) - shift
    parts = (places >= padded - shift).long()
    return _Axis(
        sources.reshape(-1, side), torch.where(back < 0, back + cycle, back), parts.reshape(-1, side)
    )


class Windows:
    """Cuts a map into square windows, after a cyclic shift up and to the left.

    Args:
        shifts: two integers, for the rows and the columns. None for no shift, and no mask.
        pads_first: the map is padded to whole windows before the shift, and not after it.
    """

    def __init__(
        self,
        size: tuple[int, int],
        side: int,
        device: torch.device,
        shifts: Tensor | None = None,
        pads_first: bool = True,
    ) -> None:
        (height, width), self.side = size, side
        steps = torch.zeros(2, dtype=torch.long, device=device) if shifts is None else shifts
        down, across = _axis(height, side, steps[0], pads_first), _axis(width, side, steps[1], pads_first)
        rows, columns = down.sources[:, None, :, None], across.sources[None, :, None, :]
        self._sources = torch.where(
            (rows < height) & (columns < width), rows * width + columns + 1, 0
        ).flatten()
        rows, columns = down.places[:, None], across.places[None, :]
        window = rows // side * across.sources.shape[0] + columns // side
        self._places = ((window * side + rows % side) * side + columns % side).flatten()
        self.mask: Tensor | None = None  # (windows, 1, side², side²)
        if shifts is not None:
            parts = (2 * down.parts[:, None, :, None] + across.parts[None, :, None, :]).reshape(
                -1, 1, side**2
            )
            self.mask = _APART * (parts[..., None] != parts[:, :, None]).float()

    def split(self, tokens: Tensor, padding: Tensor) -> Tensor:
        """(N, L, C) and the (C,) value of padded cells, to (N * windows, side², C)."""
        tokens = torch.cat([padding.to(tokens.dtype).expand(tokens.shape[0], 1, -1), tokens], 1)
        return tokens.index_select(1, self._sources).reshape(-1, self.side**2, tokens.shape[2])

    def join(self, windows: Tensor, images: int) -> Tensor:
        return windows.reshape(images, -1, windows.shape[2]).index_select(1, self._places)


class Block(Residual):
    """Takes and gives (N, L, C)."""

    heads: int
    activation: str

    def attend(self, x: Tensor, windows: Windows | None, bias: Callable[[Tensor], Tensor | None]) -> Tensor:
        """`bias` gives what is added to the logits, from queries of (N * windows, heads, L, C / heads)."""
        layer = self["attn.qkv"]
        qkv = layer(self["norm1"](x))
        if windows:  # the frameworks pad with zeros after the norm, of which the layer makes its bias
            qkv = windows.split(qkv, qkv.new_zeros(qkv.shape[2]) if layer.bias is None else layer.bias)
        queries, keys, values = qkv.reshape(*qkv.shape[:2], 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        added = bias(queries)
        mixed = F.scaled_dot_product_attention(
            queries, keys, values, None if added is None else added.to(qkv.dtype)
        )
        mixed = mixed.transpose(1, 2).reshape(*qkv.shape[:2], -1)
        return self.added(
            x, self["attn.proj"](windows.join(mixed, x.shape[0]) if windows else mixed), "ls1.gamma"
        )

    def mix_channels(self, x: Tensor) -> Tensor:
        hidden = self["mlp.fc1"](self["norm2"](x))
        if self.activation == "swiglu":
            gate, hidden = hidden.chunk(2, 2)
            hidden = F.silu(gate) * hidden
        else:
            hidden = activate(hidden, self.activation)
        return self.added(x, self["mlp.fc2"](hidden), "ls2.gamma")
