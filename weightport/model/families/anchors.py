"""How the conventions' anchors are shared out among a neck's levels, for any head that has anchors."""

from collections.abc import Iterator
from typing import Any

from weightport.model.conventions import Conventions
from weightport.model.family import Neck


def anchors_per_cell(neck: Neck, conventions: Conventions) -> int:
    return len(conventions.anchor_ratios) * (len(conventions.anchor_sizes) // len(neck.levels()))


def sizes_in_full(anchors: int, neck: Neck, conventions: Conventions) -> dict[str, Any]:
    """Sizes that alone make up a cell's anchors are those of every level."""
    sizes = conventions.anchor_sizes
    is_shared = anchors == len(sizes) * len(conventions.anchor_ratios)
    return {"anchor_sizes": sizes * len(neck.levels())} if is_shared else {}


def anchor_misfit(
    layer: str, anchors: int, neck: Neck, conventions: Conventions
) -> Iterator[tuple[str, str, str]]:
    """As `Family.misfits`, for a layer that has rows for that many anchors."""
    sizes, ratios = len(conventions.anchor_sizes), len(conventions.anchor_ratios)
    levels, expected = len(neck.levels()), anchors_per_cell(neck, conventions)
    if anchors != expected or sizes % levels:
        made = "do not share out evenly" if sizes % levels else f"make {expected}"
        spread = f" over {levels} levels" * (levels > 1)
        yield (
            layer,
            f"{anchors} anchors per cell, but {sizes} sizes{spread} and {ratios} ratios {made}",
            "Give the model's --config, or --set anchor_sizes=... and --set anchor_ratios=..., so that "
            f"a level's sizes times the ratios make {anchors}."
            + " List the sizes level by level, or once if all levels have the same."
            * (levels > 1),
        )
