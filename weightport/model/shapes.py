"""The weights' shapes, by canonical name, and the questions that a family asks of them.

Modules may be absent or misshapen, so no question fails: a size that is not known is 0.
"""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from typing import Any

NORM_SUFFIXES = (".norm", ".prenorm")


class Shapes:
    """
    Args:
        is_whole: nothing is missing, so an unusual network is taken as it is. Otherwise the families
            describe the network that the file was meant to hold.
    """

    def __init__(self, weights: Mapping[str, tuple[int, ...]], *, is_whole: bool = True) -> None:
        self.weights, self.is_whole = weights, is_whole
        self._layers = dict.fromkeys(map(layer_of, weights))

    def __contains__(self, layer: str) -> bool:
        """Whether there is any trace of it, if only its norm."""
        return layer in self._layers

    def has(self, start: str, end: str = "") -> bool:
        return any(name.startswith(start) and name.endswith(end) for name in self.weights)

    def numbers(self, pattern: str) -> list[tuple[int, ...]]:
        """Those of each layer whose name starts as the pattern does: [(2, 0), ...] for "res{s}.{b}."."""
        found = map(name_regex(pattern).match, self._layers)
        return [tuple(map(int, match.groups())) for match in found if match]

    def size(self, name: str, axis: int) -> int:
        shape = self.weights.get(name, ())
        return shape[axis] if axis < len(shape) else 0

    def width(self, layer: str, *witnesses: int) -> int:
        """The layer's outputs, by a vote with its norm and `witnesses`: one bad tensor is one misfit."""
        return majority([self.size(layer, 0), self.size(f"{layer}.norm", 0), *witnesses])

    def bands(self, layer: str) -> int:
        """What a first convolution takes. A kernel whose axes are out of order says nothing, so that is 3."""
        shape = self.weights.get(layer, ())
        is_kernel = (
            len(shape) == 4 and shape[2] == shape[3] and self.size(f"{layer}.norm", 0) in (0, shape[0])
        )
        return (is_kernel and shape[1]) or 3

    def run(self, run: str, fewest: int = 0) -> tuple[int, ...]:
        """The widths of numbered layers, such as mask.conv1 to mask.conv4 for "mask.conv"."""
        length = max([fewest, *(number for (number,) in self.numbers(run + "{i}"))])
        return tuple(self.width(f"{run}{i}", self.size(f"{run}{i + 1}", 1)) for i in range(1, length + 1))

    def blocks_meant(
        self, seen: tuple[int, ...], stated: Collection[tuple[str, Any]], known: Iterable[tuple[int, ...]]
    ) -> tuple[int, ...]:
        """A stage that stops short of a known depth has lost its last blocks, unless that depth is stated."""
        known = list(known)
        if not self.is_whole and seen not in known and ("blocks", seen) not in stated:
            for depths in known:
                differences = [
                    whole - have for have, whole in zip(seen, depths, strict=True) if have != whole
                ]
                if len(differences) == 1 and differences[0] > 0:
                    return depths
        return tuple(max(count, 1) for count in seen)

    def side(self, linear: str, channels: int) -> int:
        """Of the square map that best fits a linear layer."""
        return max(1, round(math.sqrt(self.size(linear, 1) / max(channels, 1))))


def majority(sizes: Iterable[int]) -> int:
    """The commonest of the known sizes; of equals, the first."""
    known = [size for size in sizes if size]
    return max(known, key=known.count, default=0)


def layer_of(name: str) -> str:
    """The layer that a norm belongs to; any other module's own name."""
    return name.rpartition(".")[0] if name.endswith(NORM_SUFFIXES) else name


@cache
def name_regex(pattern: str) -> re.Pattern[str]:
    return re.compile(re.sub(r"\{(\w)\}", r"(?P<\1>\\d+)", pattern.replace(".", r"\.")))
