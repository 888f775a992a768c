"""Whether a ViT's or a Swin's positions were loaded, and whether a Swin merges patches in order."""

import math
from collections.abc import Iterator

import numpy as np

from weightport.model.checkpoint import Checkpoint
from weightport.model.families.swin import BIAS_TABLE
from weightport.model.families.vit import POSITIONS
from weightport.model.findings import Finding, rule
from weightport.model.words import CONVERT_AGAIN, counted

# Neighbours in trained grids and tables correlate at 0.4 or more, and in fresh ones within 0.05 of nothing.
_UNRELATED, _RELATED = 0.15, 0.3
_SMALLEST_GRID = 6
# The four quarters of a trained merging correlate at 0.9 or more, and within 0.1 of nothing in another order.
_APART, _ALIKE = 0.3, 0.7
_FEWEST_CHANNELS = 48


def _whole(checkpoint: Checkpoint, ending: str) -> dict[str, np.ndarray]:
    slots = checkpoint.architecture.slots
    return {
        name: module.weight.load().astype(np.float32)
        for name, module in checkpoint.modules.items()
        if name.startswith("body.") and name.endswith(ending) and name in slots
        if module.weight.shape == slots[name].shape
    }


def _smoothness(rows: np.ndarray) -> float:
    """The correlation between neighbours in the square grid that the last rows make. 0 if it is constant."""
    side = math.isqrt(len(rows))
    grid = rows[-(side**2) :].reshape(side, side, -1)
    grid = grid - grid.mean((0, 1))
    products = (grid[1:] * grid[:-1]).mean() + (grid[:, 1:] * grid[:, :-1]).mean()
    return float(products / max(2 * (grid**2).mean(), 1e-30))


@rule("lost-positions")
def lost_positions(checkpoint: Checkpoint) -> Iterator[Finding]:
    """A ViT's positions, or a Swin's relative position tables, are fresh noise, zeros, or in the wrong order.

    A script that renames only weights and biases leaves them behind, and so does a loader that skips a table
    made for another image size. In trained ones, neighbours resemble each other.
    """
    tables = {name: table[0] for name, table in _whole(checkpoint, POSITIONS).items()} | _whole(
        checkpoint, BIAS_TABLE
    )
    scores = {name: _smoothness(rows) for name, rows in tables.items() if len(rows) >= _SMALLEST_GRID**2}
    if not scores or not (typical := float(np.median(list(scores.values())))) < _UNRELATED:
        return
    keys, rows = [checkpoint.key_of(name) for name in scores], tables[next(iter(scores))]
    turned = max(_smoothness(rows.reshape(rows.shape[::-1]).T), _smoothness(rows.T.reshape(rows.shape)))
    cause = "were reshaped where they had to be transposed" if turned > _RELATED else "were never loaded"
    yield Finding.error(
        "lost-positions",
        where=keys[0],
        message=f"The positions in {counted(len(keys), 'table') if keys[1:] else keys[0]} {cause}.",
        evidence=(f"Neighbours correlate at {typical:.2f}, where trained ones have 0.4 or more.",),
        remedy=f"{CONVERT_AGAIN} For another size of image, add --image-size.",
    )


def _likeness(quarters: np.ndarray) -> float:
    """The mean correlation between four rows."""
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.corrcoef(quarters)[np.triu_indices(4, 1)].mean()))


@rule("merging-order")
def merging_order(checkpoint: Checkpoint) -> Iterator[Finding]:
    """A Swin's patch merging has its inputs in another framework's order.

    MMDetection and mmpretrain take four pixels channel by channel, and all others pixel by pixel. A file that
    was only renamed from one to the other loads cleanly, and its features are off by their whole size. The
    four pixels get nearly the same weights in training, which shows the order that the values are in.
    """
    sizes = _whole(checkpoint, "downsample.norm") | {
        name: np.linalg.norm(weight, axis=0)
        for name, weight in _whole(checkpoint, "downsample.reduction").items()
    }
    wrong: dict[str, tuple[float, float]] = {}
    for name, values in sizes.items():
        if len(values) >= 4 * _FEWEST_CHANNELS and (given := _likeness(values.reshape(4, -1))) < _APART:
            # Unfolded where it should not be, or folded once too often.
            other = max(_likeness(values.reshape(-1, 4).T), _likeness(values.reshape(4, -1).T.reshape(4, -1)))
            wrong |= {checkpoint.key_of(name): (given, other)} if other > _ALIKE else {}
    if wrong:
        given, other = np.median(list(wrong.values()), axis=0)
        yield Finding.error(
            "merging-order",
            where=next(iter(wrong)),
            message="Patch merging takes its inputs in another order than this layout's: the file was "
            "renamed to or from MMDetection's Swin, and not reordered.",
            evidence=(
                f"The four pixels' weights correlate at {given:.2f} as stored, and {other:.2f} reordered.",
            ),
            items=tuple(wrong),
            remedy=CONVERT_AGAIN,
        )
