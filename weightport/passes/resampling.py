"""Bicubic resampling of a ViT's positions, as a matrix for each axis. It takes NumPy and torch arrays alike.

Nothing here branches on a size, so an exported graph holds for every size.
"""

from typing import Any

MARGIN = 2  # cells that the cubic kernel reaches beyond each end
_OFFSET = 0.1  # DINO adds it to the new side before it works out the scale


def resampled(grid: Any, rows: Any, columns: Any, taps: Any, rule: str) -> Any:
    """The grid of position embeddings at another size.

    Args:
        grid: (side, side, width).
        rows, columns: 0, 1, 2... as floats, as many as the result has.
        taps: from -MARGIN to side + MARGIN - 1, as floats.
        rule: a value of the convention `position_resampling`.

    Returns:
        (rows, columns, width).
    """
    side = len(grid)
    is_other_size = (abs(rows[-1] + 1 - side) + abs(columns[-1] + 1 - side)).clip(0, 1)
    offset = is_other_size * (_OFFSET if rule == "offset" else 0.0)
    down, across = (_weights(cells, taps, side / (cells[-1] + 1 + offset), rule) for cells in (rows, columns))
    return across @ (down @ grid.reshape(side, -1)).reshape(-1, side, grid.shape[2])


def _weights(cells: Any, taps: Any, scale: Any, rule: str) -> Any:
    """(new side, old side), as torch's `interpolate` computes them without aligned corners."""
    centres, inside = ((cells + 0.5) * scale - 0.5)[:, None], taps[MARGIN:-MARGIN]
    if rule == "antialiased":
        weights = _cubic(abs(centres - inside) / scale.clip(1, None), -0.5)
        return weights / weights.sum(1)[:, None]
    nearest_inside = 1 - abs(taps.clip(0, len(inside) - 1)[:, None] - inside).clip(0, 1)
    return _cubic(abs(centres - taps), -0.75) @ nearest_inside


def _cubic(distance: Any, a: float) -> Any:
    """Keys' kernel. Each of its two pieces is zero at the ends of its range, where it is cut off."""
    near, far = distance.clip(0, 1), distance.clip(1, 2)
    return ((a + 2) * near - (a + 3)) * near**2 + 1 + a * (far - 1) * (far - 2) ** 2
