"""Tiles: their allowed sizes, and where they lie in an image."""

import math
from dataclasses import replace

from weightport.model.checkpoint import Checkpoint
from weightport.model.conventions import MOST_OVERLAP, TILE_SIDES
from weightport.model.errors import WeightportError


def check_tiles(tile: object, overlap: object, image_size: object) -> None:
    """The flags, each of which may be None."""
    if tile is not None and not (isinstance(tile, int) and (tile == 0 or tile in TILE_SIDES)):
        sides = f"{TILE_SIDES[0]} to {TILE_SIDES[-1]:,}"
        raise WeightportError(
            f"--tile cannot be {tile!r}.", f"Give a side from {sides} pixels, or 0 for no tiles.", "--tile"
        )
    if overlap is not None and not (isinstance(overlap, int | float) and 0 <= overlap <= MOST_OVERLAP):
        remedy = f"Give the share of a tile that neighbours have in common, from 0 to {MOST_OVERLAP}."
        raise WeightportError(f"--overlap cannot be {overlap!r}.", remedy, "--overlap")
    if tile and image_size not in (None, "native"):
        message = "Tiles are cut at full resolution, so --tile and --image-size do not go together."
        raise WeightportError(message, "Leave out one of them.", "--tile")


def check_overlap(overlap: float | None, tile: int) -> None:
    if overlap is not None and not tile:
        raise WeightportError("--overlap is for tiles, and tiling is off.", "Add --tile N.", "--overlap")


def tile_side(checkpoint: Checkpoint, tile: int | None, overlap: float | None, image_size: object) -> int:
    """0 for no tiles. Weights that were trained on tiles keep them, unless they are given an image size."""
    if tile is None:
        tile = checkpoint.conventions.tile if image_size is None else 0
    check_overlap(overlap, tile)
    if tile and "voxel" in checkpoint.architecture.heads:
        message = "A Mesh R-CNN cannot run on tiles: its meshes depend on the whole image's camera."
        raise WeightportError(message, "Leave out --tile.", "--tile")
    return tile


def with_tiles(checkpoint: Checkpoint, tile: int, overlap: float | None = None) -> Checkpoint:
    """The network sees a tile as it is, without resizing."""
    values: dict[str, float] = {"tile": tile} if tile != checkpoint.conventions.tile else {}
    values |= {"min_size": 0} if tile else {}
    values |= {} if overlap is None else {"tile_overlap": overlap}
    return replace(checkpoint, conventions=checkpoint.conventions.updated(values, "flag"))


def tile_starts(length: int, tile: int, overlap: float) -> list[int]:
    """Along one axis: evenly spread from edge to edge, and sharing `overlap` of a tile at least."""
    if length <= tile:
        return [0]
    gaps = math.ceil((length - tile) / max(int(tile * (1 - overlap)), 1))
    return [number * (length - tile) // gaps for number in range(gaps + 1)]


def tile_count(height: int, width: int, tile: int, overlap: float = 0) -> int:
    return len(tile_starts(height, tile, overlap)) * len(tile_starts(width, tile, overlap))
